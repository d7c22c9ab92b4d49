#include "tests/fuzz/protobuf.hpp"

#include <protozero/pbf_reader.hpp>

#include <array>
#include <cstring>
#include <vector>

#include "tests/onnx/writer.hpp"

namespace convolt::test {
namespace {

std::int64_t awkward_integer(std::mt19937& random) {
  constexpr std::array<std::int64_t, 6> large{INT64_MAX, INT64_MIN, INT32_MAX,
                                              1LL << 62, 1LL << 32, -(1LL << 40)};
  return random() % 3 == 0 ? large.at(random() % large.size()) : static_cast<std::int64_t>(random() % 12) - 3;
}

/// Empty if the bytes are not a message.
std::vector<std::string> split_fields(const std::string& message) {
  std::vector<std::string> fields;
  try {
    protozero::pbf_reader reader(message);
    for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
      reader.skip();
      fields.emplace_back(start, reader.data().data());
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return fields;
}

std::string mutate_bytes(std::string bytes, std::mt19937& random) {
  if (!bytes.empty() && bytes.size() % 8 == 0 && random() % 2 == 0) {
    const std::int64_t element = awkward_integer(random);
    std::memcpy(&bytes[random() % bytes.size() / 8 * 8], &element, 8);
    return bytes;
  }
  const std::size_t size = bytes.size();
  bytes.resize(size + 16);
  bytes.resize(LLVMFuzzerMutate(bytes.data(), size, bytes.size()));
  return bytes;
}

std::string mutate_field(const std::string& field, std::mt19937& random) {
  if (random() % 12 == 0) return random() % 2 == 0 ? "" : field + field;
  protozero::pbf_reader reader(field);
  reader.next();
  const auto number = static_cast<int>(reader.tag());
  if (reader.wire_type() == protozero::pbf_wire_type::varint)
    return onnx::field(number, awkward_integer(random));
  if (reader.wire_type() != protozero::pbf_wire_type::length_delimited) return mutate_bytes(field, random);
  return onnx::field(number, mutate_message(reader.get_string(), random));
}

}  // namespace

std::string mutate_message(std::string message, std::mt19937& random) {
  std::vector<std::string> fields = split_fields(message);
  if (fields.empty()) return mutate_bytes(std::move(message), random);
  // The longer of two, since a model's substance is in its long fields.
  std::string& one = fields[random() % fields.size()];
  std::string& other = fields[random() % fields.size()];
  std::string& chosen = one.size() > other.size() ? one : other;
  chosen = mutate_field(chosen, random);
  message.clear();
  for (const std::string& field : fields) message += field;
  return message;
}

}  // namespace convolt::test

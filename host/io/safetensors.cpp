#include "host/io/safetensors.hpp"

#include <nlohmann/json.hpp>

#include "host/base/error.hpp"
#include "host/io/scalar.hpp"

namespace convolt {
namespace {

// Room for some 40,000 tensors. Parsed JSON can take a hundred times the size of its text.
constexpr std::int64_t max_header_bytes = 4 << 20;

Scalar parse_scalar(const std::string& name) {
  static const std::map<std::string, Scalar> scalars{
      {"BOOL", Scalar::u8},         {"U8", Scalar::u8},           {"U16", Scalar::u16},
      {"U32", Scalar::u32},         {"U64", Scalar::u64},         {"I8", Scalar::i8},
      {"I16", Scalar::i16},         {"I32", Scalar::i32},         {"I64", Scalar::i64},
      {"F8_E4M3", Scalar::f8_e4m3}, {"F8_E5M2", Scalar::f8_e5m2}, {"F16", Scalar::f16},
      {"BF16", Scalar::bf16},       {"F32", Scalar::f32},         {"F64", Scalar::f64}};
  const auto found = scalars.find(name);
  if (found == scalars.end()) throw input_error("the type {} is not supported; save it as F32", name);
  return found->second;
}

nlohmann::json take_json_header(std::string_view& bytes) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\x89HDF")) {
    throw input_error(
        "this is a PyTorch or Keras checkpoint; save its tensors with the safetensors package's save_file");
  }
  if (bytes.size() < 9 || bytes[8] != '{') throw input_error("this is not a safetensors file");
  std::int64_t length = 0;
  convert(bytes, Scalar::i64, {&length, 1});
  bytes.remove_prefix(8);
  if (length < 0 || length > std::ssize(bytes)) throw input_error("the file ends inside its header");
  if (length > max_header_bytes)
    throw input_error("the header has {} bytes, and the limit is {}", length, max_header_bytes);
  auto header = nlohmann::json::parse(bytes.substr(0, length), nullptr, false);
  if (!header.is_object()) throw input_error("the header is not valid JSON");
  bytes.remove_prefix(length);
  return header;
}

Shape integers(const nlohmann::json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::ranges::all_of(*list, [](const auto& item) { return item.is_number_unsigned(); })) {
    throw input_error("'{}' must be a list of whole numbers", key);
  }
  return list->get<Shape>();
}

/// `unclaimed` keeps tensors that overlap from making a small file take any amount of memory.
HostTensor read_tensor(const nlohmann::json& entry, std::string_view data, std::int64_t& unclaimed) {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) throw input_error("it has no 'dtype'");
  const Scalar scalar = parse_scalar(type->get<std::string>());
  const Shape range = integers(entry, "data_offsets");
  if (range.size() != 2 || range[0] < 0 || range[0] > range[1])
    throw input_error("'data_offsets' must be [begin, end]");
  if (range[1] > std::ssize(data)) {
    throw input_error("it ends at byte {} of {}; the file may be cut short", range[1], data.size());
  }
  unclaimed -= range[1] - range[0];
  if (unclaimed < 0) throw input_error("the tensors overlap");
  HostTensor tensor{integers(entry, "shape"), {}};
  require_bytes(tensor.shape, scalar, range[1] - range[0]);
  tensor.values.resize(element_count(tensor.shape));
  convert(data.substr(range[0]), scalar, tensor.values);
  return tensor;
}

}  // namespace

Weights parse_safetensors(std::string_view bytes) {
  const nlohmann::json header = take_json_header(bytes);
  std::int64_t unclaimed = std::ssize(bytes);
  Weights weights;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    try {
      weights.emplace(name, read_tensor(entry, bytes, unclaimed));
    } catch (const InputError& error) {
      throw input_error("tensor '{}': {}", name, error.what());
    }
  }
  return weights;
}

}  // namespace convolt

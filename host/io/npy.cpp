#include "host/io/npy.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "convolt/files.hpp"
#include "host/base/error.hpp"
#include "host/io/strided.hpp"

namespace convolt {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t max_rank = 64;  // NumPy's own limit.

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// The header, a Python dictionary, is taken off the front of `bytes`.
std::string_view take_header(std::string_view& bytes) {
  if (bytes.starts_with("PK"))
    throw input_error("this is a zip archive, such as .npz; save one array with numpy.save");
  if (!bytes.starts_with(magic)) throw input_error("this is not a .npy file; write one with numpy.save");
  if (bytes.size() < 12) throw input_error("the file ends inside its header");
  const int version = static_cast<unsigned char>(bytes[6]);
  if (version < 1 || version > 3) throw input_error("version {} of the .npy format is unknown", version);
  const Scalar length_type = version == 1 ? Scalar::u16 : Scalar::u32;
  std::int64_t length = 0;
  convert(bytes.substr(8), length_type, {&length, 1});
  bytes.remove_prefix(8 + scalar_bytes(length_type));
  if (length > std::ssize(bytes)) throw input_error("the file ends inside its header");
  const std::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return header;
}

/// The header from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) throw input_error("the header has no '{}'", key);
  return skip(header.substr(at + key.size()), "'\": ");
}

/// From a code such as "<f4".
Scalar parse_scalar(std::string_view code) {
  constexpr std::array<std::pair<std::string_view, Scalar>, 13> codes{{{"b1", Scalar::u8},
                                                                       {"u1", Scalar::u8},
                                                                       {"u2", Scalar::u16},
                                                                       {"u4", Scalar::u32},
                                                                       {"u8", Scalar::u64},
                                                                       {"i1", Scalar::i8},
                                                                       {"i2", Scalar::i16},
                                                                       {"i4", Scalar::i32},
                                                                       {"i8", Scalar::i64},
                                                                       {"f2", Scalar::f16},
                                                                       {"f4", Scalar::f32},
                                                                       {"f8", Scalar::f64},
                                                                       {"f16", Scalar::long_double}}};
  for (const auto& [name, scalar] : codes) {
    if (name == skip(code, "<>|=")) return scalar;
  }
  throw input_error("the element type '{}' is not a real number; convert the array with astype('float32')",
                    code.starts_with('[') ? "record" : code.substr(0, 16));
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(')) throw input_error("the header's shape is not a tuple");
  Shape shape;
  // Python 2 wrote an L after each size.
  for (text = skip(text, "( "); !text.starts_with(')'); text = skip(text, "L, ")) {
    if (shape.size() == max_rank) throw input_error("the array has more than {} axes", max_rank);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc{}) throw input_error("the header's shape is not a tuple of 64-bit integers");
    text.remove_prefix(end - text.data());
  }
  return shape;
}

std::string float32_header(const Shape& shape) {
  if (shape.size() > max_rank)
    throw input_error("a .npy file has at most {} axes, not {}", max_rank, shape.size());
  std::string sizes;
  for (const std::int64_t size : shape) sizes += fmt::format("{},", size);
  std::string text = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}), }}", sizes);
  // The data starts at a multiple of 64 bytes.
  text.append(63 - (10 + text.size()) % 64, ' ').push_back('\n');
  const auto byte = [](std::size_t value) { return static_cast<char>(value); };
  return std::string(magic) + byte(1) + byte(0) + byte(text.size()) + byte(text.size() >> 8) + text;
}

}  // namespace

NpyArray::NpyArray(std::string_view bytes) : data_(bytes) {
  const std::string_view header = take_header(data_);
  const std::string_view type = value_of(header, "descr");
  scalar_ = parse_scalar(type.substr(0, type.find_first_of("'\"")));
  big_endian_ = type.starts_with('>');
  shape_ = parse_shape(value_of(header, "shape"));
  column_major_ = value_of(header, "fortran_order").starts_with("True") && shape_.size() > 1;
  require_bytes(shape_, scalar_, data_.size());
}

void NpyArray::read_elements(std::int64_t first, std::span<float> values) const {
  const int width = scalar_bytes(scalar_);
  const std::string_view in = data_.substr(first * width, values.size() * width);
  if (!big_endian_) return convert(in, scalar_, values);
  std::string swapped(in);
  for (auto element = swapped.begin(); element != swapped.end(); element += width) {
    std::reverse(element, element + width);
  }
  convert(swapped, scalar_, values);
}

HostTensor NpyArray::read() const {
  if (!shape_.empty()) return read(0, shape_[0]);
  HostTensor scalar{{}, {0}};
  read_elements(0, scalar.values);
  return scalar;
}

HostTensor NpyArray::read(std::int64_t first, std::int64_t count) const {
  if (shape_.empty() || first < 0 || count < 0 || count > shape_[0] - first) {
    throw input_error("an array of shape {} has no {} rows from row {} on", to_string(shape_), count, first);
  }
  HostTensor piece{shape_, {}};
  piece.shape[0] = count;
  piece.values.resize(element_count(piece.shape));
  if (piece.values.empty()) return piece;
  const std::int64_t row = std::ssize(piece.values) / count;
  if (!column_major_) {
    read_elements(first * row, piece.values);
    return piece;
  }
  std::vector<float> columns(piece.values.size());
  for (std::int64_t i = 0; i < row; ++i) {
    read_elements(i * shape_[0] + first, std::span(columns).subspan(i * count, count));
  }
  Shape strides = strides_of({piece.shape.rbegin(), piece.shape.rend()});
  std::ranges::reverse(strides);
  Walk(piece.shape, strides).read_all(columns.data(), piece.values.data());
  return piece;
}

NpyReader::NpyReader(const std::filesystem::path& path)
    : MappedFile(path), NpyArray(naming_file(path, [this] { return NpyArray(bytes()); })) {}

NpyWriter::NpyWriter(const std::filesystem::path& path, const Shape& shape) : shape_(shape), file_(path) {
  file_.write(float32_header(shape));
}

void NpyWriter::append(std::span<const float> values) {
  file_.write({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  written_ += std::ssize(values);
}

void NpyWriter::commit() {
  if (written_ != element_count(shape_)) {
    throw input_error("shape {} has {} elements, but {} were given", to_string(shape_), element_count(shape_),
                      written_);
  }
  file_.commit();
}

HostTensor load_npy(const std::filesystem::path& path) { return NpyReader(path).read(); }

void save_npy(const std::filesystem::path& path, const HostTensor& tensor) {
  NpyWriter writer(path, tensor.shape);
  writer.append(tensor.values);
  writer.commit();
}

}  // namespace convolt

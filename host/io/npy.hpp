// NumPy's .npy files, in pieces of the first axis, so that a file may be larger than memory.
#pragma once

#include "host/io/file.hpp"
#include "host/io/scalar.hpp"

namespace convolt {

/// An array in the bytes of a file, which must outlive it.
class NpyArray {
 public:
  explicit NpyArray(std::string_view bytes);

  const Shape& shape() const { return shape_; }
  HostTensor read() const;

  /// Indices `first` to `first + count` of the first axis.
  HostTensor read(std::int64_t first, std::int64_t count) const;

 private:
  void read_elements(std::int64_t first, std::span<float> values) const;

  Shape shape_;
  Scalar scalar_ = Scalar::f32;
  bool big_endian_ = false;
  bool column_major_ = false;
  std::string_view data_;
};

class NpyReader : private MappedFile, public NpyArray {
 public:
  explicit NpyReader(const std::filesystem::path& path);
};

/// Writes float32. The file appears on `commit`, once all of `shape` has been appended.
class NpyWriter {
 public:
  NpyWriter(const std::filesystem::path& path, const Shape& shape);

  void append(std::span<const float> values);
  void commit();

 private:
  Shape shape_;
  std::int64_t written_ = 0;
  OutputFile file_;
};

}  // namespace convolt

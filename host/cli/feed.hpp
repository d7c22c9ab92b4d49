// The input files of `run`, read a stretch of samples at a time.
#pragma once

#include "host/cli/arguments.hpp"
#include "host/io/npy.hpp"

namespace convolt::cli {

class Feed {
 public:
  Feed(const Arguments& arguments, const Network& network);

  /// Of all the data, for each input.
  const std::vector<Shape>& shapes() const { return shapes_; }
  std::vector<HostTensor> read_all() const;
  /// Samples past the last are zero.
  std::vector<HostTensor> read(std::int64_t first, std::int64_t count) const;
  /// An image's path if the output has a row for each, else the row's number.
  std::string name_of(std::int64_t row, std::int64_t rows) const;

 private:
  void open_images(const Arguments& arguments, const Network& network);
  HostTensor read_images(std::int64_t first, std::int64_t count) const;

  std::vector<NpyReader> arrays_;
  Words images_;
  ImageOptions image_options_;
  std::vector<Shape> shapes_;
};

}  // namespace convolt::cli

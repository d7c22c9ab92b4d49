#include "host/cli/feed.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/definition.hpp"
#include "host/io/extension.hpp"
#include "host/reference/parallel.hpp"

namespace convolt::cli {
namespace {

bool is_image(const std::string& path) { return has_extension(path, {".png", ".jpg", ".jpeg"}); }

}  // namespace

Feed::Feed(const Arguments& arguments, const Network& network) {
  if (std::ranges::any_of(arguments.inputs, is_image)) {
    open_images(arguments, network);
    return;
  }
  const ImageOptions& image = arguments.image;
  if (image.shorter_side != 0 || image.bicubic || image.mean != ImageOptions{}.mean ||
      image.deviation != ImageOptions{}.deviation) {
    throw input_error(
        "--resize, --bicubic, --mean and --std are for PNG and JPEG files; an array is taken as it is");
  }
  const Words paths = in_order(arguments.inputs, names_of(network.inputs()), "--input");
  const std::vector<Shape> stated = arguments.input_shapes(network);
  for (std::size_t i = 0; i < paths.size(); ++i) {
    shapes_.push_back(arrays_.emplace_back(paths[i]).shape());
    if (!stated.empty() && stated[i] != shapes_[i])
      throw input_error("{} is {}, and --shape says {}", paths[i], to_string(shapes_[i]),
                        to_string(stated[i]));
  }
}

void Feed::open_images(const Arguments& arguments, const Network& network) {
  if (network.inputs().size() != 1)
    throw input_error("images are for a model with one input, and this one has {}", network.inputs().size());
  images_ = arguments.inputs;
  image_options_ = arguments.image;
  image_options_.axis_order = network.definition().axis_order();
  const std::vector<Sizes> stated = arguments.input_sizes(network);
  if (const std::optional<Sizes> sizes = stated.empty() ? network.inputs()[0].shape : stated[0]) {
    if (sizes->size() != 4)
      throw input_error("images need an input of rank 4, and the model's is {}", to_string(*sizes));
    const auto size = [&](int axis, std::int64_t otherwise) {
      return (*sizes)[axis].known() ? (*sizes)[axis].number() : otherwise;
    };
    // An ONNX file does not say where its channels are, but an image has one or three.
    const auto is_colour = [&](int axis) { return size(axis, 0) == 1 || size(axis, 0) == 3; };
    if (is_colour(3) && !is_colour(1)) image_options_.axis_order = nhwc;
    const bool last = image_options_.axis_order == nhwc;
    image_options_.channels = size(last ? 3 : 1, 3);
    image_options_.height = size(last ? 1 : 2, 0);
    image_options_.width = size(last ? 2 : 3, 0);
  }
  shapes_ = {load_image(images_[0], image_options_).shape};
  shapes_[0][0] = std::ssize(images_);
}

HostTensor Feed::read_images(std::int64_t first, std::int64_t count) const {
  HostTensor batch{shapes_[0], {}};
  batch.shape[0] = count;
  batch.values.resize(element_count(batch.shape));
  // Decoding a photograph takes hundreds of times as long as a GPU needs to classify it.
  constexpr std::int64_t decoding_cost = 1 << 24;
  parallel_ranges(count, decoding_cost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const std::string& path = images_[first + i];
      const HostTensor image = load_image(path, image_options_);
      if (!std::equal(image.shape.begin() + 1, image.shape.end(), batch.shape.begin() + 1)) {
        throw input_error("{} is {}, unlike {}; give --shape to bring them to one size", path,
                          to_string(image.shape), images_[0]);
      }
      std::ranges::copy(image.values, batch.values.begin() + i * std::ssize(image.values));
    }
  });
  return batch;
}

std::vector<HostTensor> Feed::read_all() const {
  std::vector<HostTensor> tensors;
  if (!images_.empty()) tensors.push_back(read_images(0, std::ssize(images_)));
  for (const NpyReader& array : arrays_) tensors.push_back(array.read());
  return tensors;
}

std::vector<HostTensor> Feed::read(std::int64_t first, std::int64_t count) const {
  const std::int64_t there = std::min(count, shapes_[0][0] - first);
  std::vector<HostTensor> tensors;
  if (!images_.empty()) tensors.push_back(read_images(first, there));
  for (const NpyReader& array : arrays_) tensors.push_back(array.read(first, there));
  for (HostTensor& tensor : tensors) {
    tensor.shape[0] = count;
    tensor.values.resize(element_count(tensor.shape));
  }
  return tensors;
}

std::string Feed::name_of(std::int64_t row, std::int64_t rows) const {
  return rows == std::ssize(images_) ? images_[row] : std::to_string(row);
}

}  // namespace convolt::cli

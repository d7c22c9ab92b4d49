#include <algorithm>
#include <cmath>
#include <memory>

#include "convolt/files.hpp"
#include "host/base/error.hpp"
#include "host/io/file.hpp"
#include "host/io/orientation.hpp"

// Compiled in and kept private, so that it cannot clash with a copy in the user's program. The linter
// would otherwise analyse all of it.
#ifndef __clang_analyzer__
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_STATIC
#endif
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_NO_STDIO
#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>

namespace convolt {
namespace {

constexpr std::int64_t max_pixels = 1 << 26;

/// Rows of pixels, with 16 bits a channel.
struct Image {
  int height = 0;
  int width = 0;
  std::vector<std::uint16_t> samples;
};

void check_pixels(std::int64_t height, std::int64_t width) {
  if (element_count({height, width}) > max_pixels) {
    throw input_error("an image of {}x{} passes the limit of {} pixels", height, width, max_pixels);
  }
}

void check_options(const ImageOptions& options) {
  if (options.channels != 1 && options.channels != 3)
    throw input_error("an image has 1 or 3 channels, not {}", options.channels);
  if ((options.height == 0) != (options.width == 0))
    throw input_error("give both the height and the width, or neither");
  check_pixels(options.height, options.width);
  check_pixels(options.shorter_side, options.shorter_side);
  for (const auto& [name, values] : {std::pair{"mean", &options.mean}, {"deviation", &options.deviation}}) {
    if (values->size() != 1 && std::ssize(*values) != options.channels) {
      throw input_error("the {} has {} values; give one, or one for each of the {} channels", name,
                        values->size(), options.channels);
    }
  }
  if (std::ranges::count(options.deviation, 0.F) > 0) throw input_error("the deviation must not be zero");
}

/// The stored pixels as they are meant to be seen.
Image upright(const stbi_us* stored, int height, int width, int channels, Orientation orientation) {
  Image image{orientation.transposed ? width : height, orientation.transposed ? height : width};
  image.samples.resize(element_count({height, width, channels}));
  auto sample = image.samples.begin();
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const auto [row, column] = orientation.transposed ? std::pair(x, y) : std::pair(y, x);
      const int pixel = (orientation.rows_reversed ? height - 1 - row : row) * width +
                        (orientation.columns_reversed ? width - 1 - column : column);
      sample = std::copy_n(stored + std::ptrdiff_t{pixel} * channels, channels, sample);
    }
  }
  return image;
}

Image decode_image(std::string_view bytes, int channels) {
  const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
  const auto size = static_cast<int>(bytes.size());
  int width = 0;
  int height = 0;
  if (!stbi_info_from_memory(data, size, &width, &height, nullptr)) {
    throw input_error("this is not a PNG or JPEG image, or it is damaged");
  }
  check_pixels(height, width);
  const std::unique_ptr<stbi_us, void (*)(void*)> samples(
      stbi_load_16_from_memory(data, size, &width, &height, nullptr, channels), stbi_image_free);
  if (!samples) throw input_error("the image is damaged or cut short");
  return upright(samples.get(), height, width, channels, orientation_of(bytes));
}

/// Along one axis: the length to resize to, and how much of its middle to keep.
struct Fit {
  Fit(int length, std::int64_t wanted, const Image& image, std::int64_t shorter_side)
      : resized(shorter_side > 0 ? shorter_side * length / std::min(image.height, image.width)
                : wanted > 0     ? wanted
                                 : length),
        kept(wanted > 0 ? wanted : resized),
        scale(static_cast<float>(resized) / static_cast<float>(length)),
        // Halves go to even, as in torchvision's centre crop.
        start(std::nearbyint(static_cast<float>(resized - kept) / 2)) {}

  std::int64_t resized;
  std::int64_t kept;
  float scale;
  float start;
};

Image resize(Image image, const ImageOptions& options) {
  const Fit rows(image.height, options.height, image, options.shorter_side);
  const Fit columns(image.width, options.width, image, options.shorter_side);
  if (rows.kept > rows.resized || columns.kept > columns.resized) {
    throw input_error("{}x{} cannot be cut from the image resized to {}x{}; make the shorter side longer",
                      rows.kept, columns.kept, rows.resized, columns.resized);
  }
  check_pixels(rows.kept, columns.kept);
  if (rows.resized == image.height && rows.kept == image.height && columns.resized == image.width &&
      columns.kept == image.width)
    return image;
  Image result{static_cast<int>(rows.kept), static_cast<int>(columns.kept),
               std::vector<std::uint16_t>(rows.kept * columns.kept * options.channels)};
  const stbir_filter filter = options.bicubic ? STBIR_FILTER_CATMULLROM : STBIR_FILTER_TRIANGLE;
  if (!stbir_resize_subpixel(image.samples.data(), image.width, image.height, 0, result.samples.data(),
                             result.width, result.height, 0, STBIR_TYPE_UINT16,
                             static_cast<int>(options.channels), STBIR_ALPHA_CHANNEL_NONE, 0,
                             STBIR_EDGE_CLAMP, STBIR_EDGE_CLAMP, filter, filter, STBIR_COLORSPACE_LINEAR,
                             nullptr, columns.scale, rows.scale, columns.start, rows.start)) {
    throw std::bad_alloc();
  }
  return result;
}

HostTensor normalise(const Image& image, const ImageOptions& options) {
  const std::int64_t channels = options.channels;
  const std::int64_t pixels = std::ssize(image.samples) / channels;
  const bool last = options.axis_order == nhwc;
  HostTensor tensor{
      last ? Shape{1, image.height, image.width, channels} : Shape{1, channels, image.height, image.width},
      std::vector<float>(image.samples.size())};
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    const float mean = options.mean[channel % std::ssize(options.mean)];
    const float deviation = options.deviation[channel % std::ssize(options.deviation)];
    for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
      const std::int64_t at = pixel * channels + channel;
      tensor.values[last ? at : channel * pixels + pixel] =
          (static_cast<float>(image.samples[at]) / 65535 - mean) / deviation;
    }
  }
  return tensor;
}

}  // namespace

HostTensor load_image(const std::filesystem::path& path, const ImageOptions& options) {
  check_options(options);
  const std::string bytes = read_file(path, 1 << 29);
  return naming_file(path, [&] {
    return normalise(resize(decode_image(bytes, static_cast<int>(options.channels)), options), options);
  });
}

}  // namespace convolt

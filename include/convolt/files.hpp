// Tensors and weights in files. Every function throws InputError, naming the file and the cause.
#pragma once

#include <filesystem>

#include "convolt/types.hpp"

namespace convolt {

/// A NumPy array of any real type, in either memory order and either byte order.
CONVOLT_API HostTensor load_npy(const std::filesystem::path& path);

/// Writes float32. The file appears whole or not at all.
CONVOLT_API void save_npy(const std::filesystem::path& path, const HostTensor& tensor);

/// The tensors of a safetensors file, or the weights of an `.onnx` model under the names that its network
/// uses.
CONVOLT_API Weights load_weights(const std::filesystem::path& path);

struct ImageOptions {
  std::int64_t height = 0;  ///< With `width`, the result's size. Left out, it is the image's own.
  std::int64_t width = 0;

  /// Resize in proportion so that the shorter side is this long, then cut `height` by `width` from the
  /// middle. Left out, the whole image is stretched to that size.
  std::int64_t shorter_side = 0;
  bool bicubic = false;       ///< Else bilinear. Both average over the pixels when shrinking, as Pillow does.
  std::int64_t channels = 3;  ///< 3 for RGB or 1 for grey, whatever the file has. Alpha is dropped.

  /// A pixel from 0 to 1 becomes `(pixel - mean) / deviation`. Each has one value, or one for each channel.
  std::vector<float> mean{0};
  std::vector<float> deviation{1};
  Layout axis_order = nchw;
};

/// A PNG or JPEG file as a batch of one image.
CONVOLT_API HostTensor load_image(const std::filesystem::path& path, const ImageOptions& options = {});

}  // namespace convolt

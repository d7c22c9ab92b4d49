// Tensors and weights in files. Every function throws InputError, naming the file and the cause.
#pragma once

#include <filesystem>

#include "convolt/types.hpp"

namespace convolt {

/// A NumPy array of any real type, in either memory order and either byte order.
CONVOLT_API HostTensor load_npy(const std::filesystem::path& path);

/// Writes float32. The file appears whole or not at all.
CONVOLT_API void save_npy(const std::filesystem::path& path, const HostTensor& tensor);

/// The tensors of a safetensors file.
CONVOLT_API Weights load_weights(const std::filesystem::path& path);

}  // namespace convolt

// ONNX models as networks. See docs/onnx.md.
#pragma once

#include <filesystem>

#include "convolt/network.hpp"

namespace convolt {

namespace onnx {
struct Model;
}

bool is_onnx_path(const std::filesystem::path& path);

/// Reads no weights. Throws one InputError that lists every node that cannot run.
Network import_onnx(const std::filesystem::path& path);
Network import_onnx(onnx::Model model);

/// The model's float tensors, under the names that its Weight nodes have.
Weights onnx_weights(const onnx::Model& model);

}  // namespace convolt

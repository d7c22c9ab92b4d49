// ONNX models as networks. See docs/onnx.md.
#pragma once

#include <filesystem>
#include <span>

#include "convolt/network.hpp"

namespace convolt {

namespace onnx {
struct Model;
}

bool is_onnx_path(const std::filesystem::path& path);

/// Reads no weights. Throws one InputError that lists every node that cannot run. `outputs`, if any, name the
/// values to compute in place of the model's own.
Network import_onnx(const std::filesystem::path& path, std::span<const std::string> outputs = {});
Network import_onnx(onnx::Model model, std::span<const std::string> outputs = {});

/// For any other kind of model, which cannot be cut.
void require_no_cut(std::span<const std::string> outputs);

/// The model's float tensors, under the names that its Weight nodes have.
Weights onnx_weights(const onnx::Model& model);

}  // namespace convolt

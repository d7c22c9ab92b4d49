#include "convolt/files.hpp"
#include "host/import/onnx/model.hpp"
#include "host/import/onnx/onnx.hpp"
#include "host/io/file.hpp"
#include "host/io/safetensors.hpp"

namespace convolt {

Weights load_weights(const std::filesystem::path& path) {
  if (is_onnx_path(path)) {
    const onnx::Model model = onnx::load_model(path);
    return naming_file(path, [&] { return onnx_weights(model); });
  }
  const MappedFile file(path);
  return naming_file(path, [&] { return parse_safetensors(file.bytes()); });
}

}  // namespace convolt

#include "convolt/network.hpp"
#include "host/import/onnx/onnx.hpp"
#include "host/import/source/tokens.hpp"
#include "host/io/file.hpp"

namespace convolt {

Network load_network(const std::filesystem::path& path, std::optional<Dialect> dialect,
                     const std::vector<std::string>& outputs) {
  if (is_onnx_path(path)) return import_onnx(path, outputs);
  require_no_cut(outputs);
  const std::string text = read_file(path, source::max_text_bytes);
  return naming_file(path, [&] { return parse_layers(text, dialect); });
}

}  // namespace convolt

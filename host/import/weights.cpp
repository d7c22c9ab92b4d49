#include "convolt/files.hpp"
#include "host/io/file.hpp"
#include "host/io/safetensors.hpp"

namespace convolt {

Weights load_weights(const std::filesystem::path& path) {
  const MappedFile file(path);
  return naming_file(path, [&] { return parse_safetensors(file.bytes()); });
}

}  // namespace convolt

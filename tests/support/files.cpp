#include "tests/support/files.hpp"

#include <cstdlib>
#include <system_error>

namespace convolt::test {

std::filesystem::path source_path(const std::string& relative) {
  const char* moved = std::getenv("CONVOLT_SOURCE_DIR");
  return std::filesystem::path(moved ? moved : CONVOLT_SOURCE_DIR) / relative;
}

std::filesystem::path shared_path(const std::string& relative) {
  return source_path("../shared/" + relative);
}

ScratchFolder::ScratchFolder() {
  std::string name = std::filesystem::temp_directory_path() / "convolt-XXXXXX";
  if (!mkdtemp(name.data())) throw std::system_error(errno, std::generic_category(), name);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace convolt::test

#pragma once

#include <strings.h>

#include <algorithm>
#include <filesystem>

namespace convolt {

/// In any case, since cameras and Windows programs write capitals. Each of `extensions` has its dot.
inline bool has_extension(const std::filesystem::path& path, std::initializer_list<const char*> extensions) {
  return std::ranges::any_of(
      extensions, [&](const char* each) { return strcasecmp(path.extension().c_str(), each) == 0; });
}

}  // namespace convolt

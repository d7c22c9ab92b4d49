#include "host/runtime/sources.hpp"

#include <map>
#include <mutex>
#include <vector>

#include "host/base/error.hpp"
#include "host/base/settings.hpp"
#include "host/io/file.hpp"
#include "host/runtime/cache.hpp"

namespace convolt {
namespace {

namespace fs = std::filesystem;

using Texts = std::map<std::string, std::string>;

Texts read_folder(const fs::path& root) {
  if (!fs::is_directory(root / "cuda"))
    throw input_error("CONVOLT_KERNEL_DIR is '{}', which holds no folder named cuda", root.string());
  Texts texts;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root / "cuda")) {
    if (entry.path().extension() == ".cuh" || entry.path().extension() == ".hpp")
      texts[entry.path().lexically_relative(root)] = read_file(entry.path());
  }
  // These fix the layout of arguments and the size of shared memory, on both sides of a launch.
  for (const auto& [path, text] : embedded_sources()) {
    if (fs::path(path).extension() == ".hpp" && texts[path] != text) {
      throw input_error(
          "{} in CONVOLT_KERNEL_DIR is not the one that the library was built with; only .cuh files may "
          "differ",
          path);
    }
  }
  return texts;
}

/// What a KernelSources points into.
struct Folder {
  explicit Folder(const std::string& root) {
    if (root.empty()) {
      files.assign(embedded_sources().begin(), embedded_sources().end());
    } else {
      texts = read_folder(root);
      for (const auto& [path, text] : texts) files.push_back({path.c_str(), text.c_str()});
    }
    std::string digests;
    for (const KernelSource& file : files) digests += digest(file.text);
    sources = {files, digest(digests)};
  }

  Texts texts;
  std::vector<KernelSource> files;
  KernelSources sources;
};

}  // namespace

const KernelSources& kernel_sources() {
  static std::mutex mutex;
  static std::map<std::string, Folder> folders;
  const std::string root = setting("CONVOLT_KERNEL_DIR");
  const std::lock_guard lock(mutex);
  return folders.try_emplace(root, root).first->second.sources;
}

}  // namespace convolt

#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>

namespace convolt::test {

/// A file of the repository: under CONVOLT_SOURCE_DIR if that is set, else where the tests were built from.
std::filesystem::path source_path(const std::string& relative);

/// A file of the public test data, which lies beside the repository and may be absent.
std::filesystem::path shared_path(const std::string& relative);

/// An empty folder that is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace convolt::test

#define SKIP_WITHOUT_SHARED(relative)                                   \
  if (!std::filesystem::exists(::convolt::test::shared_path(relative))) \
  GTEST_SKIP() << "the public test data ../shared/" << (relative) << " is absent"

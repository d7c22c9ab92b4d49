// Reading and writing files. Every error is an InputError that names the path and the cause.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "convolt/types.hpp"

namespace convolt {

/// All of a file or a pipe, which is refused once it passes `max_bytes`.
std::string read_file(const std::filesystem::path& path, std::size_t max_bytes = std::size_t{1} << 31);

/// A UTF-8 file, less the byte-order mark that Windows programs put first.
std::string read_text(const std::filesystem::path& path, std::size_t max_bytes = std::size_t{1} << 26);

/// The file appears whole or not at all.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// A file in memory, of which only the pages that are touched are read. Copies share the mapping.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  std::string_view bytes() const { return {data_.get(), size_}; }

 private:
  std::shared_ptr<char> data_;
  std::size_t size_ = 0;
};

/// A file written in pieces. Whatever `path` holds stays as it is until `commit`.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(OutputFile&&) = default;
  ~OutputFile();

  void write(std::string_view bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;  ///< Empty if `path_` is a device or a pipe, which is written in place.
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

/// Calls `read`, and puts the path before the message of any InputError.
template <class Read>
auto naming_file(const std::filesystem::path& path, Read&& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw InputError(path.string() + ": " + error.what());
  }
}

}  // namespace convolt

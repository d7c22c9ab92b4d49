#include "host/io/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>
#include <system_error>

#include "host/base/error.hpp"
#include "host/io/drafts.hpp"

namespace convolt {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::string_view verb, const fs::path& path, int cause = errno) {
  throw input_error("cannot {} {}: {}", verb, path.string(), std::generic_category().message(cause));
}

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : number_(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags)) {
    if (number_ < 0) fail("read", path);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int number() const { return number_; }

 private:
  int number_;
};

}  // namespace

std::string read_file(const fs::path& path, std::size_t max_bytes) {
  const Descriptor file(path, 0);
  const auto admit = [&](std::size_t size) {
    if (size > max_bytes)
      throw input_error("{} is larger than the limit of {} bytes", path.string(), max_bytes);
    return size;
  };
  std::string bytes;
  // A file tells its size, and is refused unread. A pipe tells none.
  if (struct stat status{}; fstat(file.number(), &status) == 0 && S_ISREG(status.st_mode))
    bytes.reserve(admit(status.st_size));
  std::array<char, 1 << 16> piece;
  while (const ssize_t count = read(file.number(), piece.data(), piece.size())) {
    if (count < 0 && errno != EINTR) fail("read", path);
    if (count > 0) bytes.append(piece.data(), count);
    admit(bytes.size());
  }
  return bytes;
}

std::string read_text(const fs::path& path, std::size_t max_bytes) {
  const std::string text = read_file(path, max_bytes);
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

void write_file(const fs::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

MappedFile::MappedFile(const fs::path& path) {
  // Opening a pipe would otherwise wait for a writer.
  const Descriptor file(path, O_NONBLOCK);
  struct stat status{};
  if (fstat(file.number(), &status) != 0) fail("read", path);
  if (S_ISDIR(status.st_mode)) fail("read", path, EISDIR);
  if (!S_ISREG(status.st_mode))
    throw input_error("cannot read {}: it must be a file, not a pipe or a device", path.string());
  size_ = status.st_size;
  if (size_ == 0) return;
  void* data = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (data == MAP_FAILED) fail("read", path);
  data_.reset(static_cast<char*>(data), [size = size_](char* mapped) { munmap(mapped, size); });
}

OutputFile::OutputFile(const fs::path& path) : path_(path) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail("write", path);
  if (exists && !S_ISREG(old.st_mode)) {
    file_.reset(std::fopen(path.c_str(), "we"));
    if (!file_) fail("write", path);
    return;
  }
  // Renaming would not ask whether the file is read-only, and would replace a link, dangling or not.
  if (exists && access(path.c_str(), W_OK) != 0) fail("write", path);
  std::error_code error;
  if (exists) path_ = fs::canonical(path, error);
  if (error) fail("write", path, error.value());
  while (fs::is_symlink(path_, error)) path_ = path_.parent_path() / fs::read_symlink(path_, error);
  draft_ = path_.parent_path() / fmt::format(".convolt-{}-{:08x}.part", getpid(), std::random_device{}());
  file_.reset(create_draft(draft_));
  if (!file_) fail("write", path);
  if (exists) fchmod(fileno(file_.get()), old.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (draft_.empty()) return;
  if (file_) unlink(draft_.c_str());
  forget_draft(draft_);
}

void OutputFile::write(std::string_view bytes) {
  if (bytes.empty()) return;
  // A full disk must show now: by `commit`, another output of the same job may have replaced its file.
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() ||
      std::fflush(file_.get()) != 0)
    fail("write", path_);
}

void OutputFile::commit() {
  const bool closed = std::fclose(file_.release()) == 0;
  if (closed && (draft_.empty() || std::rename(draft_.c_str(), path_.c_str()) == 0)) return;
  const int cause = errno;
  if (!draft_.empty()) unlink(draft_.c_str());
  fail("write", path_, cause);
}

}  // namespace convolt

#include "host/runtime/cache.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "host/base/settings.hpp"
#include "host/io/file.hpp"

namespace convolt {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t digest_length = 32;

fs::path section_folder(CacheSection section) {
  const fs::path root = cache_folder();
  return root.empty() ? root : root / (section == CacheSection::kernels ? "kernels" : "tuning");
}

/// With the key in it, an entry under another's name counts as damaged too.
std::string checksum(std::string_view key, std::string_view value) {
  return digest(digest(key) + digest(value));
}

/// Also true for the draft that a writer leaves if it dies.
bool is_entry_name(const std::string& name) {
  const bool is_digest =
      name.size() == digest_length && name.find_first_not_of("0123456789abcdef") == std::string::npos;
  return is_digest || name.starts_with(".convolt-");
}

void trim_section(CacheSection section, std::uintmax_t bytes) {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator entry(section_folder(section), error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    // Another process may remove an entry meanwhile, and a file of another name is not ours.
    std::error_code gone;
    const std::uintmax_t size = entry->file_size(gone);
    const bool ours = is_entry_name(entry->path().filename());
    if (!gone && ours) entries.emplace_back(entry->last_write_time(gone), size, entry->path());
  }
  std::ranges::sort(entries, std::greater{});
  std::uintmax_t total = 0;
  for (const auto& [time, size, path] : entries) {
    total += size;
    if (total > bytes) fs::remove(path, error);
  }
}

}  // namespace

fs::path cache_folder() {
  for (const auto& [variable, below] :
       {std::pair{"CONVOLT_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "convolt"}, {"HOME", ".cache/convolt"}}) {
    if (const fs::path value = setting(variable); !value.empty()) return value / below;
  }
  return {};
}

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<std::string> cache_read(CacheSection section, std::string_view key) {
  const fs::path folder = section_folder(section);
  if (folder.empty()) return std::nullopt;
  try {
    const MappedFile file(folder / digest(key));
    const std::string_view value = file.bytes().substr(std::min(digest_length, file.bytes().size()));
    if (file.bytes().starts_with(checksum(key, value))) return std::string(value);
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool cache_write(CacheSection section, std::string_view key, std::string_view value) {
  const fs::path folder = section_folder(section);
  if (folder.empty()) return false;
  // Entries are code that will run, so the shelves are private to their owner.
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  try {
    write_file(folder / digest(key), checksum(key, value).append(value));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void require_writable_cache() {
  if (!cache_write(CacheSection::tuning, "writable", "")) {
    throw MachineError("cannot write to the cache '" + cache_folder().string() +
                       "'; set CONVOLT_CACHE_DIR to a folder that can be written");
  }
}

void trim_cache(std::uintmax_t bytes) {
  trim_section(CacheSection::kernels, bytes);
  trim_section(CacheSection::tuning, 16 << 20);
}

}  // namespace convolt

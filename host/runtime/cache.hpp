// The user's cache of compiled kernels and tuned choices. It is disposable: a damaged entry is a miss, and a
// cache that cannot be written only costs time.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace convolt {

enum class CacheSection { kernels, tuning };

/// CONVOLT_CACHE_DIR, else convolt under XDG_CACHE_HOME or ~/.cache. Empty if none of these is set.
std::filesystem::path cache_folder();

/// 128 bits in hexadecimal.
std::string digest(std::string_view bytes);

std::optional<std::string> cache_read(CacheSection section, std::string_view key);

/// False if it could not be written.
bool cache_write(CacheSection section, std::string_view key, std::string_view value);

/// For work whose whole point is to fill the cache. Throws MachineError.
void require_writable_cache();

/// Removes the kernels that were written longest ago, until the rest take no more than `bytes`. Tuned
/// choices, which cost GPU time to make again, have 16 MiB of their own.
void trim_cache(std::uintmax_t bytes = std::uintmax_t{1} << 30);

}  // namespace convolt

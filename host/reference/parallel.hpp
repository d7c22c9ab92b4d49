#pragma once

#include <cstdint>
#include <functional>

namespace convolt {

/// Calls `body(begin, end)` on ranges that together cover 0 to `count`, in several threads if the work is
/// worth them. `cost` is about how many operations one index takes.
void parallel_ranges(std::int64_t count, std::int64_t cost,
                     const std::function<void(std::int64_t, std::int64_t)>& body);

}  // namespace convolt

#pragma once

#include <functional>

#include "convolt/engine.hpp"

namespace convolt {

using HostTensors = std::vector<HostTensor>;

/// Runs an engine on `read(0)` to `read(count - 1)`, and hands the results to `write` in that order. Two
/// batches are under way at a time, through pinned memory, so the host's work and the copies overlap the
/// kernels.
void run_batches(const Engine& engine, std::int64_t count,
                 const std::function<HostTensors(std::int64_t)>& read,
                 const std::function<void(HostTensors)>& write);

}  // namespace convolt

#pragma once

#include "tests/sim/instructions/address.hpp"

namespace convolt::sim {

/// Starts an asynchronous write of `size` bytes that the mbarrier at `barrier`, in the same block, counts.
void send(Warp& warp, SharedPlace to, const u8* data, u32 size, u32 barrier, u32 proxy = by_async_proxy);

}  // namespace convolt::sim

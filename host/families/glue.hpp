// The generic kernels between layers. Each has one way to run, so they are no families.
#pragma once

#include "convolt/device.hpp"
#include "host/families/call.hpp"
#include "host/families/region.hpp"

namespace convolt {

/// For a Map or Statistics.
Call map_call(const Region& region, const DeviceFacts& device);

/// Whether that call would read a row more than once, or leave multiprocessors idle while it reads long ones.
bool has_long_rows(const Region& region, const DeviceFacts& device);

/// The elements that one of its blocks can keep in registers.
constexpr int held_by_block = 16384;

Call resample_call(const Region& region);

/// These two read the source as the input, and coordinates or candidates as operands.
Call gather_call(const Region& region);
Call top_k_call(const Region& region);

/// Packs the weights `w`, which arrive in `Pointers::x`.
Call pack_call(const WeightLayout& packing, const op::Conv& conv, const View& w);

Offset packed_bytes(const WeightLayout& packing);

/// Whether `w` already lies in memory as the packing would leave it.
bool is_packed(const WeightLayout& packing, const op::Conv& conv, const View& w);

}  // namespace convolt

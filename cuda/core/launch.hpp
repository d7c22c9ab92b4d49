// What every kernel takes: its pointers, then a struct of its run-time sizes.
#pragma once

#include "cuda/core/arithmetic.hpp"
#include "cuda/core/fields.hpp"

namespace convolt {

constexpr int warp_size = 32;
constexpr int warpgroup_size = 4 * warp_size;

constexpr int registers_per_multiprocessor = 65536;

/// What each block costs in shared memory beyond its own.
constexpr int shared_bytes_reserved = 1024;

/// The widest access that a thread can make.
constexpr int chunk_bytes = 16;

/// The least that moves between the caches and memory.
constexpr int sector_bytes = 32;

/// How many tensors an expression may read.
constexpr int max_operands = 8;

struct Pointers {
  char* y;
  const char* x;
  const char* w;
  char* workspace;
  unsigned* counters;  ///< Zero before a launch, and the launch leaves them so.
  const char* operands[max_operands];
  const char* later_w[2];  ///< The weights of a chain's other layers,
  char* later_y;           ///< and its second output.
};

/// One of several small calls of a kernel that share a launch. Row `y` of the grid does job `y`.
template <class Args>
struct Job {
  Pointers pointers;
  Offset blocks;
  Args args;
};

template <class Args, int count>
struct Jobs {
  Job<Args> at[count];
};

/// How elements are stored.
CONVOLT_ENUM(Storage, f32, f16, bf16)

constexpr int bytes_of(Storage type) { return type == Storage::f32 ? 4 : 2; }
constexpr int chunk_elements(Storage type) { return chunk_bytes / bytes_of(type); }

/// A run-time size, with what it takes to divide a number below 2^31 by it in one multiplication.
struct FastDivisor {
  Offset value = 1;
  unsigned multiplier = 1U << 31;
  unsigned shift = 0;

  constexpr FastDivisor() = default;
  constexpr FastDivisor(Offset size) : value(size) {
    if (size < 1 || size >= Offset{1} << 31) return;
    while (Offset{1} << shift < size) ++shift;
    multiplier = static_cast<unsigned>(ceil_div(Offset{1} << (31 + shift), size));
  }
};

}  // namespace convolt

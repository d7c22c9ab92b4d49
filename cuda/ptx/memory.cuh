// Shared memory is named by 32-bit addresses. Its accesses are volatile, which keeps them in order with
// each other and with barriers and leaves the compiler free to move global loads across them.
#pragma once

namespace convolt::ptx {

/// `count` registers.
template <int count>
struct Words {
  unsigned at[count];
};

/// The address of the block's dynamic shared memory.
__forceinline__ unsigned shared_base() {
  extern __shared__ __align__(1024) char convolt_shared[];
  return static_cast<unsigned>(__cvta_generic_to_shared(convolt_shared));
}

template <int count>
__forceinline__ Words<count> load_shared(unsigned address) {
  Words<count> r;
  if constexpr (count == 1) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(r.at[0]) : "r"(address));
  } else if constexpr (count == 2) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(r.at[0]), "=r"(r.at[1]) : "r"(address));
  } else {
    static_assert(count == 4);
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r.at[0]), "=r"(r.at[1]), "=r"(r.at[2]), "=r"(r.at[3])
                 : "r"(address));
  }
  return r;
}

/// 16 bits, with zeros above them.
__forceinline__ unsigned load_shared_half(unsigned address) {
  unsigned bits;
  asm volatile("ld.shared.u16 %0, [%1];" : "=r"(bits) : "r"(address));
  return bits;
}

template <int count>
__forceinline__ void store_shared(unsigned address, const Words<count>& r) {
  if constexpr (count == 1) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(r.at[0]));
  } else if constexpr (count == 2) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(r.at[0]), "r"(r.at[1]));
  } else {
    static_assert(count == 4);
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(r.at[0]), "r"(r.at[1]),
                 "r"(r.at[2]), "r"(r.at[3]));
  }
}

__forceinline__ void store_shared_half(unsigned address, unsigned value) {
  asm volatile("st.shared.u16 [%0], %1;" ::"r"(address), "r"(value));
}

// Leaves `r` as it is unless `wanted`. Given an `if`, the compiler often branches around each load.
#define CONVOLT_LOAD_IF(space, Address, kind)                                                               \
  template <int bytes>                                                                                      \
  __forceinline__ void load_if(bool wanted, Address address, Words<(bytes + 3) / 4>& r) {                   \
    const int flag = wanted;                                                                                \
    if constexpr (bytes == 2) {                                                                             \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld." space ".u16 %0, [%1]; }"                  \
                   : "+r"(r.at[0])                                                                          \
                   : kind(address), "r"(flag));                                                             \
    } else if constexpr (bytes == 4) {                                                                      \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld." space ".b32 %0, [%1]; }"                  \
                   : "+r"(r.at[0])                                                                          \
                   : kind(address), "r"(flag));                                                             \
    } else if constexpr (bytes == 8) {                                                                      \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld." space ".v2.b32 {%0, %1}, [%2]; }"         \
                   : "+r"(r.at[0]), "+r"(r.at[1])                                                           \
                   : kind(address), "r"(flag));                                                             \
    } else {                                                                                                \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld." space ".v4.b32 {%0, %1, %2, %3}, [%4]; }" \
                   : "+r"(r.at[0]), "+r"(r.at[1]), "+r"(r.at[2]), "+r"(r.at[3])                             \
                   : kind(address), "r"(flag));                                                             \
    }                                                                                                       \
  }
// NOLINTBEGIN(bugprone-branch-clone): the branches differ in their assembly, which the check does not read.
CONVOLT_LOAD_IF("shared", unsigned, "r")
CONVOLT_LOAD_IF("global", const char*, "l")
// NOLINTEND(bugprone-branch-clone)
#undef CONVOLT_LOAD_IF

/// Starts a copy of `bytes` to shared memory, or of zeros if not `valid`; `source` is then not read.
template <int bytes>
__forceinline__ void copy_async(unsigned target, const void* source, bool valid) {
  const unsigned size = valid ? bytes : 0;
  if constexpr (bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(size));
  } else {
    static_assert(bytes == 4 || bytes == 8);
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(target), "l"(source), "r"(size),
                 "n"(bytes));
  }
}

// Weights and biases are read in whole cache lines, and these say so. Only they may come before the PDL wait.

__forceinline__ void copy_weights_async(unsigned target, const void* source, bool valid = true) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(valid ? 16U : 0U));
}

template <int count = 2>
__forceinline__ Words<count> load_weights(const void* source) {
  Words<count> r;
  if constexpr (count == 1) asm volatile("ld.global.L2::128B.b32 %0, [%1];" : "=r"(r.at[0]) : "l"(source));
  if constexpr (count == 2)
    asm volatile("ld.global.L2::128B.v2.b32 {%0, %1}, [%2];" : "=r"(r.at[0]), "=r"(r.at[1]) : "l"(source));
  if constexpr (count == 4) {
    asm volatile("ld.global.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r.at[0]), "=r"(r.at[1]), "=r"(r.at[2]), "=r"(r.at[3])
                 : "l"(source));
  }
  return r;
}

/// The L2 cache is coherent, so this is safe whoever is writing the sector.
__forceinline__ void prefetch_to_l2(const void* source) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(source));
}

__forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;"); }

/// Waits until at most `pending` of this thread's groups of copies are in flight.
template <int pending>
__forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending));
}

/// Reads through the L2 cache, where another block's stores are seen.
__forceinline__ Words<4> load_coherent(const void* source) {
  Words<4> r;
  asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(r.at[0]), "=r"(r.at[1]), "=r"(r.at[2]), "=r"(r.at[3])
               : "l"(source)
               : "memory");
  return r;
}

/// Adds one, or returns to zero from `last`. Gives the value before.
__forceinline__ unsigned count_around(unsigned* counter, unsigned last) {
  unsigned before;
  asm volatile("atom.global.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(last) : "memory");
  return before;
}

__forceinline__ void fence_device() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

}  // namespace convolt::ptx

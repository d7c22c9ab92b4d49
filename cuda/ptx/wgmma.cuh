// MMAs of a whole warpgroup (four warps, from a multiple of four), which run in the background:
//
//   pin(acc); fence_wgmma(); wgmma<form>(acc, a, b)...; commit_wgmma(); wait_for_wgmma<0>(); pin(acc);
//
// Until the wait, nothing else may touch the accumulators, A's registers or the tiles in shared memory.
#pragma once

#include "cuda/ptx/memory.cuh"

#ifndef __CUDA_ARCH_FEAT_SM90_ALL
#error "wgmma needs sm_90a"
#endif

namespace convolt::ptx {

enum class WgmmaType { f16, bf16, tf32 };

/// 64 rows by `n` columns by 32 bytes of K. A tile is K-major unless it is said to be MN-major.
struct WgmmaForm {
  int n;
  WgmmaType type = WgmmaType::f16;
  bool a_mn_major = false, b_mn_major = false;
};

/// How a tile lies in shared memory, in bytes. docs/simulator.md gives each element's address.
struct MatrixLayout {
  unsigned swizzle;  ///< The width of a swizzled row: 32, 64 or 128, or 0 for none.
  unsigned stride;
  unsigned leading = 16;
};

struct MatrixDescriptor {
  unsigned long long bits;

  /// The same layout, starting `bytes` further on.
  constexpr MatrixDescriptor operator+(unsigned bytes) const { return {bits + bytes / 16}; }
};

constexpr MatrixDescriptor describe_matrix(unsigned address, MatrixLayout layout) {
  using Bits = unsigned long long;
  const Bits mode = layout.swizzle == 128 ? 1 : layout.swizzle == 64 ? 2 : layout.swizzle == 32 ? 3 : 0;
  // In a cluster, an address has its block's rank in the top bits.
  return {(address & 0x3ffff) / 16 | Bits{layout.leading / 16} << 16 | Bits{layout.stride / 16} << 32 |
          mode << 62};
}

/// Comes before the first wgmma, and after any other write of its accumulators or A's registers.
__forceinline__ void fence_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `pending` of this warp's groups are in flight.
template <int pending>
__forceinline__ void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// Before 13.3, ptxas can drop a copy into the registers of A if a wait leaves a group in flight, and the
/// result is silently wrong. NVIDIA's workaround is to wait for all.
constexpr bool may_wait_in_part = __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1303;

/// Keeps the compiler from moving arithmetic on these registers across a fence or a wait.
template <int count>
__forceinline__ void pin(float (&acc)[count]) {
#pragma unroll
  for (float& each : acc) asm volatile("" : "+f"(each)::"memory");
}

__forceinline__ void pin(int& value) { asm volatile("" : "+r"(value)::"memory"); }

__forceinline__ void pin(Words<4>& a) {
#pragma unroll
  for (unsigned& word : a.at) asm volatile("" : "+r"(word)::"memory");
}

__forceinline__ void pin(Words<2>& a) { asm volatile("" : "+r"(a.at[0]), "+r"(a.at[1])::"memory"); }

/// A warpgroup gives registers back to its block, or waits for more: 24 to 256 a thread, in steps of 8.
/// The kernel needs __launch_bounds__ with both arguments, which fix the number that it starts with.
template <int count>
__forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

template <int count>
__forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

/// A barrier among `threads` threads, such as one warpgroup. Number 0 is sync_block's; there are 16.
__forceinline__ void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// The same, and it tells whether any of them passed true.
__forceinline__ bool sync_threads_any(int barrier, int threads, bool vote) {
  unsigned any;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; bar.red.or.pred p, %1, %2, p; selp.b32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(barrier), "r"(threads), "r"(int{vote})
               : "memory");
  return any != 0;
}

/// Counts towards such a barrier without waiting for it.
__forceinline__ void arrive_at_threads(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

namespace detail {

// The "C" constraint pastes one of these arrays into an instruction's text.
constexpr char f16_text[] = "k16.f32.f16.f16", bf16_text[] = "k16.f32.bf16.bf16",
               tf32_text[] = "k8.f32.tf32.tf32";
constexpr char absent_text[] = " ", k_major_text[] = ", 0", mn_major_text[] = ", 1";

constexpr const char* type_text(WgmmaType type) {
  return type == WgmmaType::f16 ? f16_text : type == WgmmaType::bf16 ? bf16_text : tf32_text;
}

constexpr const char* major_text(bool is_absent, bool is_mn_major) {
  return is_absent ? absent_text : is_mn_major ? mn_major_text : k_major_text;
}

}  // namespace detail

// An asm statement cannot expand a pack and numbers its operands by hand, so these two tables count for it.
// clang-format off
#define CONVOLT_ACC_8(f) f(1) f(2) f(3)
#define CONVOLT_ACC_16(f) CONVOLT_ACC_8(f) f(4) f(5) f(6) f(7)
#define CONVOLT_ACC_24(f) CONVOLT_ACC_16(f) f(8) f(9) f(10) f(11)
#define CONVOLT_ACC_32(f) CONVOLT_ACC_24(f) f(12) f(13) f(14) f(15)
#define CONVOLT_ACC_40(f) CONVOLT_ACC_32(f) f(16) f(17) f(18) f(19)
#define CONVOLT_ACC_48(f) CONVOLT_ACC_40(f) f(20) f(21) f(22) f(23)
#define CONVOLT_ACC_56(f) CONVOLT_ACC_48(f) f(24) f(25) f(26) f(27)
#define CONVOLT_ACC_64(f) CONVOLT_ACC_56(f) f(28) f(29) f(30) f(31)
#define CONVOLT_ACC_72(f) CONVOLT_ACC_64(f) f(32) f(33) f(34) f(35)
#define CONVOLT_ACC_80(f) CONVOLT_ACC_72(f) f(36) f(37) f(38) f(39)
#define CONVOLT_ACC_88(f) CONVOLT_ACC_80(f) f(40) f(41) f(42) f(43)
#define CONVOLT_ACC_96(f) CONVOLT_ACC_88(f) f(44) f(45) f(46) f(47)
#define CONVOLT_ACC_104(f) CONVOLT_ACC_96(f) f(48) f(49) f(50) f(51)
#define CONVOLT_ACC_112(f) CONVOLT_ACC_104(f) f(52) f(53) f(54) f(55)
#define CONVOLT_ACC_120(f) CONVOLT_ACC_112(f) f(56) f(57) f(58) f(59)
#define CONVOLT_ACC_128(f) CONVOLT_ACC_120(f) f(60) f(61) f(62) f(63)
#define CONVOLT_ACC_136(f) CONVOLT_ACC_128(f) f(64) f(65) f(66) f(67)
#define CONVOLT_ACC_144(f) CONVOLT_ACC_136(f) f(68) f(69) f(70) f(71)
#define CONVOLT_ACC_152(f) CONVOLT_ACC_144(f) f(72) f(73) f(74) f(75)
#define CONVOLT_ACC_160(f) CONVOLT_ACC_152(f) f(76) f(77) f(78) f(79)
#define CONVOLT_ACC_168(f) CONVOLT_ACC_160(f) f(80) f(81) f(82) f(83)
#define CONVOLT_ACC_176(f) CONVOLT_ACC_168(f) f(84) f(85) f(86) f(87)
#define CONVOLT_ACC_184(f) CONVOLT_ACC_176(f) f(88) f(89) f(90) f(91)
#define CONVOLT_ACC_192(f) CONVOLT_ACC_184(f) f(92) f(93) f(94) f(95)
#define CONVOLT_ACC_200(f) CONVOLT_ACC_192(f) f(96) f(97) f(98) f(99)
#define CONVOLT_ACC_208(f) CONVOLT_ACC_200(f) f(100) f(101) f(102) f(103)
#define CONVOLT_ACC_216(f) CONVOLT_ACC_208(f) f(104) f(105) f(106) f(107)
#define CONVOLT_ACC_224(f) CONVOLT_ACC_216(f) f(108) f(109) f(110) f(111)
#define CONVOLT_ACC_232(f) CONVOLT_ACC_224(f) f(112) f(113) f(114) f(115)
#define CONVOLT_ACC_240(f) CONVOLT_ACC_232(f) f(116) f(117) f(118) f(119)
#define CONVOLT_ACC_248(f) CONVOLT_ACC_240(f) f(120) f(121) f(122) f(123)
#define CONVOLT_ACC_256(f) CONVOLT_ACC_248(f) f(124) f(125) f(126) f(127)
#ifdef __clang__  // It only lints this file, and lacks NVRTC's constraint for text that is made at compile time.
#define CONVOLT_TEXT(text) "l"(text)
#else
#define CONVOLT_TEXT(text) "C"(text)
#endif
#define CONVOLT_NAME(i) ", %" #i
#define CONVOLT_BIND(i) , "+f"(acc[i])
#define CONVOLT_ISSUE(width, a_text, b_at, keep, types, a_major, b_major, ...)                          \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #keep ", 0; wgmma.mma_async.sync.aligned.m64n" #width \
               "%" #types " {%0" CONVOLT_ACC_##width(CONVOLT_NAME) "}, " a_text ", %" #b_at            \
               ", p, 1, 1%" #a_major "%" #b_major "; }"                                                 \
               : "+f"(acc[0]) CONVOLT_ACC_##width(CONVOLT_BIND)                                       \
               : "l"(b.bits), "r"(int{accumulate}), CONVOLT_TEXT(detail::type_text(form.type)),                  \
                 CONVOLT_TEXT(detail::major_text(is_tf32 || in_registers, form.a_mn_major)),                     \
                 CONVOLT_TEXT(detail::major_text(is_tf32, form.b_mn_major)), __VA_ARGS__)
#define CONVOLT_WGMMA(width, b_at, keep, types, a_major, b_major, a0, a1, a2, a3)                       \
  if constexpr (form.n == (width) && in_registers) {                                                      \
    CONVOLT_ISSUE(width, "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}", b_at, keep, types, a_major,        \
                  b_major, "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]));                     \
  } else if constexpr (form.n == (width)) {                                                               \
    CONVOLT_ISSUE(width, "%" #a0, b_at, keep, types, a_major, b_major, "l"(a.bits));                    \
  }

/// acc = A times B, plus acc if `accumulate`. A is a MatrixDescriptor, or Words<4> laid out as for mma.sync,
/// each warp holding its own 16 rows. Element i of lane 4g + t of warp w is row 16w + g + 8 * (i / 2 % 2) and column
/// 8 * (i / 4) + 2t + i % 2.
template <WgmmaForm form, class A>
__forceinline__ void wgmma(float (&acc)[form.n / 2], const A& a, MatrixDescriptor b, bool accumulate = true) {
  constexpr bool in_registers = sizeof(A) == sizeof(Words<4>), is_tf32 = form.type == WgmmaType::tf32;
  static_assert(form.n >= 8 && form.n <= 256 && form.n % 8 == 0, "N is 8 to 256, in steps of 8");
  static_assert(!is_tf32 || !(form.a_mn_major || form.b_mn_major), "tf32 tiles are K-major");
  static_assert(!in_registers || !form.a_mn_major, "A in registers has one layout");
  CONVOLT_WGMMA(8, 4, 5, 6, 7, 8, 9, 10, 11, 12)
  CONVOLT_WGMMA(16, 8, 9, 10, 11, 12, 13, 14, 15, 16)
  CONVOLT_WGMMA(24, 12, 13, 14, 15, 16, 17, 18, 19, 20)
  CONVOLT_WGMMA(32, 16, 17, 18, 19, 20, 21, 22, 23, 24)
  CONVOLT_WGMMA(40, 20, 21, 22, 23, 24, 25, 26, 27, 28)
  CONVOLT_WGMMA(48, 24, 25, 26, 27, 28, 29, 30, 31, 32)
  CONVOLT_WGMMA(56, 28, 29, 30, 31, 32, 33, 34, 35, 36)
  CONVOLT_WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39, 40)
  CONVOLT_WGMMA(72, 36, 37, 38, 39, 40, 41, 42, 43, 44)
  CONVOLT_WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47, 48)
  CONVOLT_WGMMA(88, 44, 45, 46, 47, 48, 49, 50, 51, 52)
  CONVOLT_WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55, 56)
  CONVOLT_WGMMA(104, 52, 53, 54, 55, 56, 57, 58, 59, 60)
  CONVOLT_WGMMA(112, 56, 57, 58, 59, 60, 61, 62, 63, 64)
  CONVOLT_WGMMA(120, 60, 61, 62, 63, 64, 65, 66, 67, 68)
  CONVOLT_WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71, 72)
  CONVOLT_WGMMA(136, 68, 69, 70, 71, 72, 73, 74, 75, 76)
  CONVOLT_WGMMA(144, 72, 73, 74, 75, 76, 77, 78, 79, 80)
  CONVOLT_WGMMA(152, 76, 77, 78, 79, 80, 81, 82, 83, 84)
  CONVOLT_WGMMA(160, 80, 81, 82, 83, 84, 85, 86, 87, 88)
  CONVOLT_WGMMA(168, 84, 85, 86, 87, 88, 89, 90, 91, 92)
  CONVOLT_WGMMA(176, 88, 89, 90, 91, 92, 93, 94, 95, 96)
  CONVOLT_WGMMA(184, 92, 93, 94, 95, 96, 97, 98, 99, 100)
  CONVOLT_WGMMA(192, 96, 97, 98, 99, 100, 101, 102, 103, 104)
  CONVOLT_WGMMA(200, 100, 101, 102, 103, 104, 105, 106, 107, 108)
  CONVOLT_WGMMA(208, 104, 105, 106, 107, 108, 109, 110, 111, 112)
  CONVOLT_WGMMA(216, 108, 109, 110, 111, 112, 113, 114, 115, 116)
  CONVOLT_WGMMA(224, 112, 113, 114, 115, 116, 117, 118, 119, 120)
  CONVOLT_WGMMA(232, 116, 117, 118, 119, 120, 121, 122, 123, 124)
  CONVOLT_WGMMA(240, 120, 121, 122, 123, 124, 125, 126, 127, 128)
  CONVOLT_WGMMA(248, 124, 125, 126, 127, 128, 129, 130, 131, 132)
  CONVOLT_WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135, 136)
}
// clang-format on

}  // namespace convolt::ptx

// Expressions that the host's compiler and NVRTC both build, so that one checks the other's instructions.
#pragma once

namespace convolt::sim {

struct Inputs {
  unsigned long long a, b;
  float x, y;
};

struct Table {
  int at[8];
};

constexpr int exact_count = 48, rounded_count = 10;

struct Outputs {
  unsigned long long exact[exact_count];
  float rounded[rounded_count];
};

template <class Unsigned, class Signed>
unsigned long long* integer_formulas(Unsigned a, Unsigned b, unsigned long long* out) {
  const auto s = static_cast<Signed>(a), t = static_cast<Signed>(b);
  const unsigned shift = b % (8 * sizeof a);
  *out++ = static_cast<Unsigned>(1U * a * b + a);
  *out++ = a / (b | 1) ^ a % (b | 1) << 3;
  *out++ = s / (t / 4 | 2);
  *out++ = s % (t / 4 | 2);
  *out++ = a / 7 + s / 13;
  *out++ = static_cast<Unsigned>(1U * a << shift | a >> (8 * sizeof a - 1 - shift) >> 1);
  *out++ = s >> shift;
  *out++ = (s < t ? s : t) ^ (a > b ? a : b);
  *out++ = (s >> 1 < 0 ? -(s >> 1) : s >> 1) ^ (a >> 5 & 0x1f);
  *out++ = (s >= t) + 2 * (a <= b) + 4 * (a != b) + static_cast<signed char>(a >> 4);
  return out;
}

#ifdef __CUDACC__
__noinline__
#endif
    inline unsigned walk(unsigned seed) {
  unsigned history[5] = {};
  for (unsigned step = 0; seed > 1 && step < 40; ++step) {
    if (seed % 11 == 0) return history[step % 5];
    history[seed % 5] += step;
    seed = seed % 2 ? 3 * seed + 1 : seed / 2;
  }
  return history[seed % 5] + seed;
}

inline Outputs formulas(const Inputs& in, const Table& table) {
  static constexpr short primes[] = {2, -3, 5, -7, 11};
  const auto [a, b, x, y] = in;
  Outputs all = {};
  unsigned long long* out = integer_formulas<unsigned long long, long long>(a, b, all.exact);
  out = integer_formulas<unsigned, int>(a, b, out);
  out = integer_formulas<unsigned short, short>(a, b, out);
  *out++ = static_cast<long long>(static_cast<int>(a)) * static_cast<int>(b);
  *out++ = (a & 0xffffffff) * (b >> 32) + b;
  *out++ = primes[a % 5] + table.at[b % 8];
  *out++ = walk(a % 1000);
  *out++ = static_cast<long long>(x * 1000);
  *out++ = static_cast<int>(floorf(x)) + 64 * static_cast<int>(rintf(y)) + 4096 * static_cast<int>(ceilf(y));
  *out++ = (x < y) + 2 * !(x >= sqrtf(y)) + 4 * (fabsf(x) == fmaxf(x, y));
  for (const float results[] = {static_cast<float>(a), static_cast<float>(static_cast<int>(b)), x / y,
                                fmaf(x, y, x), sqrtf(fabsf(x)), copysignf(fminf(x, y), -y),
                                static_cast<float>(double{x} / 3)};
       const float result : results) {
    *out++ = __builtin_bit_cast(unsigned, result);
  }
  float* rounded = all.rounded;
  for (const float results[] = {expf(x), logf(fabsf(x)), erff(x), tanhf(x), powf(fabsf(x), y),
                                log1pf(fabsf(x)), expm1f(x), exp2f(y), 1 / (1 + expf(-x)), fmodf(x, y)};
       const float result : results) {
    *rounded++ = result;
  }
  return all;
}

}  // namespace convolt::sim

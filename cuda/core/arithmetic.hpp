#pragma once

namespace convolt {

using Offset = long long;

template <class A, class B>
constexpr auto lesser(A a, B b) {
  return b < a ? b : a;
}

template <class A, class B>
constexpr auto greater(A a, B b) {
  return a < b ? b : a;
}

/// Rounds toward minus infinity, as shape rules need. `b` is positive.
template <class A, class B>
constexpr auto floor_div(A a, B b) {
  return a >= 0 ? a / b : -((-a + b - 1) / b);
}

/// `a` is not negative, and `b` is positive.
template <class A, class B>
constexpr auto ceil_div(A a, B b) {
  return (a + b - 1) / b;
}

template <class A, class B>
constexpr auto round_up(A a, B b) {
  return ceil_div(a, b) * b;
}

/// The least size that covers `count` in as few parts as `most` would.
constexpr int even_part(int count, int most) { return ceil_div(count, ceil_div(count, most)); }

/// The largest divisor of `count` up to `most`, or 1.
constexpr int divisor_up_to(int count, int most) {
  return most <= 1 ? 1 : count % most == 0 ? most : divisor_up_to(count, most - 1);
}

constexpr int gcd(int a, int b) { return b == 0 ? a : gcd(b, a % b); }

/// The largest power of two that divides `value`, up to the power of two `cap`.
constexpr int power_of_two_in(Offset value, int cap) {
  const Offset bits = value | cap;
  return static_cast<int>(bits & -bits);
}

/// The least power of two that is at least `value`.
constexpr int next_power_of_two(int value) {
  int power = 1;
  while (power < value) power *= 2;
  return power;
}

}  // namespace convolt

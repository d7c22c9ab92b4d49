// Arithmetic and logic on integers and predicates.
#include <algorithm>

#include "tests/sim/instructions/decode.hpp"

namespace convolt::sim {
namespace {

u32 permute_bytes(u32 a, u32 b, u32 selector) {
  u32 result = 0;
  for (u32 i = 0; i < 4; ++i) {
    const u32 pick = selector >> 4 * i, byte = (pick & 4 ? b : a) >> 8 * (pick & 3) & 0xff;
    result |= (pick & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

template <class U>
U low_bits(u32 count) {
  return count >= 8 * sizeof(U) ? ~U{0} : (U{1} << count) - 1;
}

/// Operations whose low bits depend neither on the sign nor on higher bits, so 16-bit types run as 32.
template <class U>
Action decode_modular(Statement& s) {
  constexpr u32 bits = 8 * sizeof(U);
  const std::string& op = s.opcode;
  if (op == "add") return lanewise<U, U, U>(s, [](U a, U b) { return a + b; });
  if (op == "sub") return lanewise<U, U, U>(s, [](U a, U b) { return a - b; });
  if (op == "mul" && s.take("lo")) return lanewise<U, U, U>(s, [](U a, U b) { return a * b; });
  if (op == "mad" && s.take("lo")) return lanewise<U, U, U, U>(s, [](U a, U b, U c) { return a * b + c; });
  if (op == "neg") return lanewise<U, U>(s, [](U a) { return -a; });
  if (op == "and") return lanewise<U, U, U>(s, [](U a, U b) { return a & b; });
  if (op == "or") return lanewise<U, U, U>(s, [](U a, U b) { return a | b; });
  if (op == "xor") return lanewise<U, U, U>(s, [](U a, U b) { return a ^ b; });
  if (op == "not") return lanewise<U, U>(s, [](U a) { return ~a; });
  if (op == "shl") return lanewise<U, U, u32>(s, [](U a, U by) { return by < bits ? a << by : 0; });
  if (op == "popc") return lanewise<u32, U>(s, [](U a) { return std::popcount(a); });
  if (op == "clz") return lanewise<u32, U>(s, [](U a) { return std::countl_zero(a); });
  if (op == "brev") {
    return lanewise<U, U>(s, [](U a) {
      U reversed = 0;
      for (; a != 0; a &= a - 1) reversed |= U{1} << (bits - 1 - std::countr_zero(a));
      return reversed;
    });
  }
  if (op != "bfi") return nullptr;
  return lanewise<U, U, U, u8, u8>(s, [](U field, U base, u32 at, u32 length) {
    return at >= bits ? base : base ^ ((base ^ field << at) & low_bits<U>(length) << at);
  });
}

Action decode_word(Statement& s) {
  if (s.opcode == "prmt")
    return lanewise<u32, u32, u32, u32>(s, [](u32 a, u32 b, u32 c) { return permute_bytes(a, b, c); });
  if (s.opcode == "lop3") {
    return lanewise<u32, u32, u32, u32>(s, [table = static_cast<u32>(s.literal(4))](u32 a, u32 b, u32 c) {
      u32 result = 0;
      for (u32 i = 0; i < 8; ++i)
        result |= -(table >> i & 1) & (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
      return result;
    });
  }
  if (s.opcode != "shf") return nullptr;
  const bool left = s.take_any({"l", "r"}) == "l", clamp = s.take_any({"clamp", "wrap"}) == "clamp";
  return lanewise<u32, u32, u32, u32>(s, [=](u32 low, u32 high, u32 by) {
    by = clamp ? std::min(by, 32U) : by % 32;
    return (u64{high} << 32 | low) >> (left ? 32 - by : by);
  });
}

/// dp4a multiplies four bytes by four bytes, and dp2a two halves by two of them.
Action decode_dot(Statement& s, Type a_type) {
  const Type b_type = s.take_type();
  const u32 count = s.opcode == "dp4a" ? 4 : 2, width = 32 / count;
  const u32 first = count == 2 && s.take_any({"lo", "hi"}) == "hi" ? 2 : 0;
  return lanewise<u32, u32, u32, u32>(s, [=](u32 a, u32 b, u32 sum) {
    for (u32 i = 0; i < count; ++i)
      sum += extend(a >> width * i, width, a_type.is_signed()) *
             extend(b >> 8 * (first + i), 8, b_type.is_signed());
    return sum;
  });
}

Action decode_halves(Statement& s) {
  const auto on_each = [&](auto operation) {
    return lanewise<u32, u32, u32>(s, [=](u32 a, u32 b) {
      return (operation(a & 0xffff, b & 0xffff) & 0xffff) | operation(a >> 16, b >> 16) << 16;
    });
  };
  if (s.opcode == "add") return on_each([](u32 a, u32 b) { return a + b; });
  if (s.opcode == "min") return on_each([](u32 a, u32 b) { return std::min(a, b); });
  return s.opcode == "max" ? on_each([](u32 a, u32 b) { return std::max(a, b); }) : nullptr;
}

/// `Wide` has twice T's bits and its sign.
template <class T, class Wide>
Action decode_typed(Statement& s) {
  using U = std::make_unsigned_t<T>;
  constexpr u32 bits = 8 * sizeof(T);
  constexpr bool is_signed = std::is_signed_v<T>;
  const std::string& op = s.opcode;
  if (op == "setp") return compare<T>(s);
  if (op == "min") return lanewise<T, T, T>(s, [](T a, T b) { return a < b ? a : b; });
  if (op == "max") return lanewise<T, T, T>(s, [](T a, T b) { return a > b ? a : b; });
  if (op == "shr") {
    return lanewise<T, T, u32>(
        s, [](T a, u32 by) { return by < bits || is_signed ? a >> std::min(by, bits - 1) : 0; });
  }
  if (op == "mul" && s.take("hi")) return lanewise<T, T, T>(s, [](T a, T b) { return Wide{a} * b >> bits; });
  if (op == "mad" && s.take("hi"))
    return lanewise<U, T, T, U>(s, [](T a, T b, U c) { return (Wide{a} * b >> bits) + c; });
  if (op == "div" || op == "rem") {
    // The quotient by zero is unspecified, and does not trap.
    return lanewise<T, T, T>(s, [is_div = op == "div"](T a, T b) -> T {
      if (b == 0) return static_cast<T>(-1);
      if (is_signed && b == static_cast<T>(-1)) return is_div ? -static_cast<U>(a) : 0;
      return is_div ? a / b : a % b;
    });
  }
  if constexpr (is_signed) {
    if (op == "abs") return lanewise<U, T>(s, [](T a) { return a < 0 ? -static_cast<U>(a) : a; });
  }
  if constexpr (bits < 64) {
    using Sum = std::make_unsigned_t<Wide>;
    if (op == "mul" && s.take("wide")) return lanewise<Wide, T, T>(s, [](T a, T b) { return Wide{a} * b; });
    if (op == "mad" && s.take("wide"))
      return lanewise<Sum, T, T, Sum>(s, [](T a, T b, Sum c) { return Wide{a} * b + c; });
  }
  if constexpr (bits > 16) {
    if (op == "bfe") {
      return lanewise<T, T, u8, u8>(s, [](T a, u32 at, u32 length) -> u64 {
        if (length == 0 || (at >= bits && !is_signed)) return 0;
        return extend(a >> std::min(at, bits - 1), std::min(length, +bits), is_signed);
      });
    }
    if (op == "bfind") {
      return lanewise<u32, T>(s, [as_shift = s.take("shiftamt")](T a) {
        const u32 zeros = std::countl_zero(static_cast<U>(is_signed && a >> (bits - 1) ? ~a : a));
        return zeros == bits ? ~0U : as_shift ? zeros : bits - 1 - zeros;
      });
    }
  }
  return nullptr;
}

}  // namespace

Action decode_integer(Statement& s) {
  const Type type = s.take_type();
  if (type.pair) return decode_halves(s);
  if (s.opcode == "dp2a" || s.opcode == "dp4a") return decode_dot(s, type);
  if (Action action = type.bits == 64 ? decode_modular<u64>(s) : decode_modular<u32>(s)) return action;
  if (Action action = decode_word(s)) return action;
  if (type.bits == 16) return type.is_signed() ? decode_typed<s16, s32>(s) : decode_typed<u16, u32>(s);
  if (type.bits == 32) return type.is_signed() ? decode_typed<s32, s64>(s) : decode_typed<u32, u64>(s);
  return type.is_signed() ? decode_typed<s64, __int128_t>(s) : decode_typed<u64, __uint128_t>(s);
}

}  // namespace convolt::sim

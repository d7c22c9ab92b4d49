// Moves, selections and conversions.
#include <cfenv>
#include <cmath>

#include "tests/sim/instructions/decode.hpp"
#include "tests/sim/machine/floats.hpp"

namespace convolt::sim {
namespace {

/// mov with a list on one side packs or unpacks.
Action decode_packing(const Statement& s, u32 bits) {
  const bool unpacks = s.operands[0].registers.size() > 1, wide = bits == 64;
  const std::vector<RowId> parts = s.operands[unpacks ? 0 : 1].rows();
  const RowId whole = s.row(unpacks ? 1 : 0);
  const u32 width = bits / parts.size(), mask = all_lanes >> (32 - width);
  if (unpacks) {
    return [=](Warp& w) {
      const std::array<Row, 2> source = {w.file[whole], w.file[whole + 1]};
      for (u32 i = 0; i < parts.size(); ++i) {
        w.set<u32>(parts[i], [&from = source[i * width / 32], shift = i * width % 32](u32 lane) {
          return from[lane] >> shift;
        });
      }
    };
  }
  return [=](Warp& w) {
    std::array<Row, 2> result = {};
    for (u32 i = 0; i < parts.size(); ++i) {
      Row& to = result[i * width / 32];
      for (u32 lane = 0; lane < warp_size; ++lane)
        to[lane] |= (w.file[parts[i]][lane] & mask) << i * width % 32;
    }
    w.put(whole, result[0]);
    if (wide) w.put(whole + 1, result[1]);
  };
}

Action decode_mov(Statement& s) {
  const u32 bits = s.take_type().bits;
  if (s.operands[0].registers.size() > 1 || s.operands[1].registers.size() > 1)
    return decode_packing(s, bits);
  const s64 offset = s.operands[1].offset;
  if (bits == 64) return lanewise<u64, u64>(s, [offset](u64 a) { return a + offset; });
  return lanewise<u32, u32>(s, [offset = static_cast<u32>(offset)](u32 a) { return a + offset; });
}

Action convert_integer(Statement& s, Type to, Type from) {
  const bool is_signed = from.is_signed();
  if (s.take("sat")) {
    const __int128_t top = (__int128_t{1} << (to.bits - to.is_signed())) - 1,
                     bottom = to.is_signed() ? -top - 1 : 0;
    const auto clamp = [=](u64 a) {
      a = extend(a, from.bits, is_signed);
      return std::clamp(is_signed ? __int128_t{static_cast<s64>(a)} : __int128_t{a}, bottom, top);
    };
    return s.operands[0].wide() ? lanewise<u64, u64>(s, clamp) : lanewise<u32, u64>(s, clamp);
  }
  // A register may be wider than the type that it is used with.
  const auto convert = [=](u64 a) {
    return extend(extend(a, from.bits, is_signed), to.bits, to.is_signed());
  };
  return s.operands[0].wide() ? lanewise<u64, u64>(s, convert) : lanewise<u32, u64>(s, convert);
}

/// The conversions that inner loops use, in a form that vectorises. `narrow` rounds to nearest.
template <class Narrow>
Action convert_from_single(const Statement& s, bool pair, Narrow narrow) {
  if (!pair) return lanewise<u32, float>(s, narrow);
  return lanewise<u32, float, float>(s,
                                     [=](float high, float low) { return narrow(high) << 16 | narrow(low); });
}

/// Every other conversion that involves a float, a lane at a time. A long double holds any source exactly.
struct Conversion {
  Type to, from;
  bool to_integral, ties_away, flush, saturate, relu, finite;

  long double read(u64 bits) const {
    if (from.kind == Type::half) return from_half(bits);
    if (from.kind == Type::bfloat) return from_bfloat(bits);
    if (from.is_signed()) return static_cast<s64>(extend(bits, from.bits, true));
    if (!from.is_float()) return extend(bits, from.bits, false);
    if (from.bits == 64) return std::bit_cast<double>(bits);
    return float_of(flush && (bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits);
  }

  /// Rounds, in the current mode, to a format with this many fraction bits and this range of exponents.
  float round_to(long double a, int fraction, int least, int most) const {
    const long double largest = std::ldexp(2 - std::ldexp(1.0L, -fraction), most);
    if (std::isfinite(a) && a != 0) {
      const long double step = std::ldexp(1.0L, std::max(std::ilogb(a), least) - fraction);
      a = (ties_away ? std::round(a / step) : std::nearbyint(a / step)) * step;
      const int mode = std::fegetround();
      const bool overflows = mode == FE_TONEAREST || mode == (a > 0 ? FE_UPWARD : FE_DOWNWARD);
      if (std::abs(a) > largest) a = std::copysign(overflows ? HUGE_VALL : largest, a);
    }
    return static_cast<float>(finite && std::isinf(a) ? std::copysign(largest, a) : a);
  }

  u64 operator()(u64 bits) const {
    long double a = to_integral ? std::nearbyint(read(bits)) : read(bits);
    if (!to.is_float()) {
      const long double top = std::ldexp(1.0L, static_cast<int>(to.bits) - to.is_signed());
      a = std::isnan(a) ? 0 : std::clamp(a, to.is_signed() ? -top : 0, top - 1);
      return to.is_signed() ? static_cast<s64>(a) : static_cast<u64>(a);
    }
    a = saturate ? (a > 0 ? std::min(a, 1.0L) : 0) : relu && a < 0 ? 0 : a;
    if (to.kind == Type::half) return to_half(round_to(a, 10, -14, 15));
    if (to.kind == Type::bfloat) return to_bfloat(round_to(a, 7, -126, 127));
    if (to.kind == Type::tf32) return bits_of(round_to(a, 10, -126, 127));
    return to.bits == 64 ? std::bit_cast<u64>(static_cast<double>(a)) : bits_of(static_cast<float>(a));
  }
};

Action decode_common_conversion(Statement& s, Type to, Type from) {
  const bool from_single = from.kind == Type::real && from.bits == 32,
             to_single = to.kind == Type::real && to.bits == 32;
  const auto only = [&](std::string_view modifier) { return s.modifiers.size() == 1 && s.take(modifier); };
  if (to_single && s.modifiers.empty()) {
    if (from.kind == Type::half) return lanewise<float, u32>(s, [](u32 a) { return from_half(a); });
    if (from.kind == Type::bfloat) return lanewise<float, u32>(s, [](u32 a) { return from_bfloat(a); });
  }
  if (to_single && from.is_signed() && from.bits == 32 && only("rn"))
    return lanewise<float, s32>(s, [](s32 a) { return a; });
  if (!from_single) return nullptr;
  if (to.kind == Type::half && only("rn"))
    return convert_from_single(s, to.pair, [](float a) { return to_half(a); });
  if (to.kind == Type::bfloat && only("rn"))
    return convert_from_single(s, to.pair, [](float a) { return to_bfloat(a); });
  if (to.kind != Type::tf32 || !only("rna")) return nullptr;
  return lanewise<u32, float>(
      s, [](float a) { return (std::isnan(a) ? 0x7fffffff : bits_of(a) + 0x1000) & ~0x1fffU; });
}

Action decode_cvt(Statement& s) {
  const Type to = s.take_type(), from = s.take_type();
  if (!to.is_float() && !from.is_float()) return convert_integer(s, to, from);
  if (Action action = decode_common_conversion(s, to, from)) return action;
  const bool to_integral =
      std::ranges::any_of(s.modifiers, [](const std::string& m) { return m.ends_with('i'); });
  const Conversion convert{to,
                           from,
                           to_integral,
                           s.take("rna"),
                           s.take("ftz"),
                           s.take("sat"),
                           s.take("relu"),
                           s.take("satfinite")};
  const RowId result = s.row(0), first = s.row(1), second = to.pair ? s.row(2) : no_row;
  return with_rounding(take_rounding(s), [=, wide = s.operands[0].wide()](Warp& w) {
    for (const u32 lane : LanesOf{w.active}) {
      u64 bits = convert(w.get<u64>(first, lane));
      if (second != no_row) bits = bits << 16 | convert(w.get<u64>(second, lane));
      w.file[result][lane] = static_cast<u32>(bits);
      if (wide) w.file[result + 1][lane] = bits >> 32;
    }
  });
}

template <class U>
Action select(const Statement& s) {
  return lanewise<U, U, U, u32>(s, [](U a, U b, u32 predicate) { return predicate & 1 ? a : b; });
}

}  // namespace

Action decode_move(Statement& s) {
  if (s.opcode == "mov") return decode_mov(s);
  if (s.opcode == "selp") return s.take_type().bits == 64 ? select<u64>(s) : select<u32>(s);
  return s.opcode == "cvt" ? decode_cvt(s) : nullptr;
}

}  // namespace convolt::sim

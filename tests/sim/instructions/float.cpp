// Floating-point arithmetic. The 16-bit types, .ftz and .sat wrap the plain float32 operation.
#include <cfenv>
#include <cmath>
#include <limits>

#include "tests/sim/instructions/decode.hpp"
#include "tests/sim/machine/floats.hpp"

namespace convolt::sim {
namespace {

template <class T>
Action decode_extremum(Statement& s) {
  return lanewise<T, T, T>(s, [is_min = s32{s.opcode == "min"}, keeps_nan = s32{s.take("NaN")}](T a, T b) {
    using Bits = std::conditional_t<sizeof(T) == 4, s32, s64>;
    // As integers in this order, -0 is less than +0.
    const auto rank = [](T x) {
      const auto bits = std::bit_cast<Bits>(x);
      return bits ^ (bits >> (8 * sizeof(T) - 1) & std::numeric_limits<Bits>::max());
    };
    const Bits a_is_nan = std::isnan(a), b_is_nan = std::isnan(b),
               a_is_better = Bits{rank(a) > rank(b)} ^ is_min;
    return (a_is_nan ? keeps_nan : b_is_nan ? keeps_nan ^ 1 : a_is_better) ? a : b;
  });
}

template <class T>
Action decode_class_test(Statement& s) {
  constexpr u32 nan = 1 << FP_NAN, infinite = 1 << FP_INFINITE, subnormal = 1 << FP_SUBNORMAL;
  const u32 classes = s.take("finite")       ? ~(nan | infinite)
                      : s.take("infinite")   ? infinite
                      : s.take("number")     ? ~nan
                      : s.take("notanumber") ? nan
                      : s.take("normal")     ? ~(nan | infinite | subnormal)
                      : s.take("subnormal")  ? subnormal
                                             : 0;
  return lanewise<u32, T>(s, [=](T a) { return classes >> std::fpclassify(a) & 1; });
}

template <class T>
Action decode_exact(Statement& s) {
  const std::string& op = s.opcode;
  if (op == "add") return lanewise<T, T, T>(s, [](T a, T b) { return a + b; });
  if (op == "sub") return lanewise<T, T, T>(s, [](T a, T b) { return a - b; });
  if (op == "mul") return lanewise<T, T, T>(s, [](T a, T b) { return a * b; });
  if (op == "div") return lanewise<T, T, T>(s, [](T a, T b) { return a / b; });
  if (op == "fma" || op == "mad")
    return lanewise<T, T, T, T>(s, [](T a, T b, T c) { return std::fma(a, b, c); });
  if (op == "neg") return lanewise<T, T>(s, [](T a) { return -a; });
  if (op == "abs") return lanewise<T, T>(s, [](T a) { return std::abs(a); });
  if (op == "rcp") return lanewise<T, T>(s, [](T a) { return 1 / a; });
  if (op == "sqrt") return lanewise<T, T>(s, [](T a) { return std::sqrt(a); });
  if (op == "rsqrt") return lanewise<T, T>(s, [](T a) { return 1 / std::sqrt(a); });
  if (op == "copysign") return lanewise<T, T, T>(s, [](T sign, T a) { return std::copysign(a, sign); });
  if (op == "min" || op == "max") return s.operands.size() == 3 ? decode_extremum<T>(s) : nullptr;
  if (op == "testp") return decode_class_test<T>(s);
  return op == "setp" ? compare<T>(s) : nullptr;
}

Action decode_single(Statement& s) {
  using Function = float (*)(float);
  static constexpr std::array<std::pair<std::string_view, Function>, 5> functions = {{
      {"ex2", [](float a) { return std::exp2(a); }},
      {"lg2", [](float a) { return std::log2(a); }},
      {"sin", [](float a) { return std::sin(a); }},
      {"cos", [](float a) { return std::cos(a); }},
      // The ISA promises only 11 bits, so a kernel must not pass its tests by getting more.
      {"tanh", [](float a) { return float_of(bits_of(std::tanh(a)) & ~0xfffU); }},
  }};
  for (const auto& [name, function] : functions) {
    if (s.opcode == name) return lanewise<float, float>(s, function);
  }
  return decode_exact<float>(s);
}

/// Points the statement's operands at scratch rows and returns the rows that they had.
std::vector<RowId> redirect_to_scratch(Statement& s, size_t count) {
  std::vector<RowId> rows(count);
  for (u32 i = 0; i < count; ++i) rows[i] = std::exchange(s.operands[i].registers[0].id, scratch_row + i);
  return rows;
}

float flushed(float a, float least_normal) { return std::abs(a) < least_normal ? std::copysign(0.0F, a) : a; }

/// Widens the operands, runs the float32 operation on them, and narrows the result; twice for a pair.
Action decode_wrapped(Statement& s, Type type, bool flush) {
  const bool is_test = s.opcode == "setp", saturate = s.take("sat"), relu = s.take("relu");
  const float least = !flush ? 0 : type.kind == Type::half ? 0x1p-14F : 0x1p-126F;
  const std::vector<RowId> rows = redirect_to_scratch(s, is_test ? 3 : s.operands.size());
  const Action inner = decode_single(s);
  if (!inner) return nullptr;
  return [=, kind = type.kind, parts = type.pair ? 2U : 1U](Warp& w) {
    Row result = {};
    for (u32 shift = 0; shift < 16 * parts; shift += 16) {
      for (size_t i = 1; i < rows.size(); ++i) {
        w.set<float>(scratch_row + i, [&, &source = w.file[rows[i]]](u32 lane) {
          const u32 bits = source[lane] >> shift;
          return flushed(kind == Type::half     ? from_half(bits)
                         : kind == Type::bfloat ? from_bfloat(bits)
                                                : float_of(bits),
                         least);
        });
      }
      inner(w);
      if (is_test) return w.put(rows[0], w.file[scratch_row]);
      for (u32 lane = 0; lane < warp_size; ++lane) {
        float a = flushed(w.get<float>(scratch_row, lane), least);
        a = saturate ? (a > 0 ? std::min(a, 1.0F) : 0) : relu && a < 0 ? 0 : a;
        result[lane] |= (kind == Type::half     ? to_half(a)
                         : kind == Type::bfloat ? to_bfloat(a)
                                                : bits_of(a))
                        << shift;
      }
    }
    w.put(rows[0], result);
  };
}

}  // namespace

int take_rounding(Statement& s) {
  if (!s.take_any({"rz", "rzi"}).empty()) return FE_TOWARDZERO;
  if (!s.take_any({"rm", "rmi"}).empty()) return FE_DOWNWARD;
  if (!s.take_any({"rp", "rpi"}).empty()) return FE_UPWARD;
  s.take_any({"rn", "rni"});
  return FE_TONEAREST;
}

Action with_rounding(int mode, Action action) {
  if (mode == FE_TONEAREST || !action) return action;
  return [mode, action = std::move(action)](Warp& w) {
    std::fesetround(mode);
    action(w);
    std::fesetround(FE_TONEAREST);
  };
}

Action decode_float(Statement& s) {
  const Type type = s.take_type();
  const int rounding = take_rounding(s);
  const bool flush = s.take("ftz");
  s.take_any({"approx", "full"});
  if (type.bits == 64) return with_rounding(rounding, decode_exact<double>(s));
  const bool is_plain = type.kind == Type::real && !flush && !s.has("sat");
  return with_rounding(rounding, is_plain ? decode_single(s) : decode_wrapped(s, type, flush));
}

}  // namespace convolt::sim

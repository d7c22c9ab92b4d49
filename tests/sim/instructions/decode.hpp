// Each decoder returns what a statement does to a warp, or null if the opcode is not one of its own.
#pragma once

#include <algorithm>
#include <utility>

#include "tests/sim/machine/machine.hpp"

namespace convolt::sim {

Action decode_integer(Statement& s);
Action decode_float(Statement& s);
Action decode_move(Statement& s);
Action decode_memory(Statement& s);
Action decode_control(Statement& s);
Action decode_matrix(Statement& s);
Action decode_mbarrier(Statement& s);
Action decode_bulk_copy(Statement& s);
Action decode_warpgroup(Statement& s);

/// Adds to an ordinary instruction the check that it leaves alone the registers of a wgmma in flight.
Action with_wgmma_checks(const Statement& s, Action action);

/// Operand 0 becomes f(operand 1, operand 2, ...) in each lane.
template <class Result, class... Source, class F>
Action lanewise(const Statement& s, F f) {
  return [&]<size_t... i>(std::index_sequence<i...>) -> Action {
    return [f, rows = std::array{s.row(0), s.row(i + 1)...}](Warp& w) {
      w.set<Result>(rows[0], [&](u32 lane) { return f(w.get<Source>(rows[i + 1], lane)...); });
    };
  }(std::index_sequence_for<Source...>{});
}

/// setp, on operands that have been read as T.
template <class T>
Action compare(Statement& s) {
  // For each relation, whether it holds when the operands are less, equal, greater and unordered.
  static constexpr std::array<std::pair<std::string_view, u8>, 18> relations = {{{"lt", 1},
                                                                                 {"lo", 1},
                                                                                 {"eq", 2},
                                                                                 {"le", 3},
                                                                                 {"ls", 3},
                                                                                 {"gt", 4},
                                                                                 {"hi", 4},
                                                                                 {"ne", 5},
                                                                                 {"ge", 6},
                                                                                 {"hs", 6},
                                                                                 {"num", 7},
                                                                                 {"nan", 8},
                                                                                 {"ltu", 9},
                                                                                 {"equ", 10},
                                                                                 {"leu", 11},
                                                                                 {"gtu", 12},
                                                                                 {"neu", 13},
                                                                                 {"geu", 14}}};
  for (const auto& [name, truth] : relations) {
    if (s.operands[0].registers.size() > 1 || !s.take(name)) continue;
    return lanewise<u32, T, T>(s, [truth = u32{truth}](T a, T b) {
      return truth >> (a < b ? 0 : a == b ? 1 : a > b ? 2 : 3) & 1;
    });
  }
  return nullptr;
}

/// Takes .rn, .rz, .rm or .rp (with an i when rounding to an integer) and returns <cfenv>'s name for it.
int take_rounding(Statement& s);
Action with_rounding(int mode, Action action);

/// The integer in the low bits of `value`, extended to 64.
inline u64 extend(u64 value, u32 bits, bool is_signed) {
  const u64 sign = u64{is_signed} << (bits - 1);
  return ((value & (~u64{0} >> (64 - bits))) ^ sign) - sign;
}

}  // namespace convolt::sim

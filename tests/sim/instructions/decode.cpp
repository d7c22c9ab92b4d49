#include "tests/sim/instructions/decode.hpp"

namespace convolt::sim {
namespace {

/// setp can fold a further predicate into its result.
Action decode_folded_comparison(Statement& s, Action (*decode_plain)(Statement&)) {
  const std::string_view fold = s.take_any({"and", "or", "xor"});
  const RowId result = s.row(0), other = s.row(3);
  Action plain = decode_plain(s);
  if (!plain) return nullptr;
  return [=](Warp& w) {
    const Row b = w.file[other];
    plain(w);
    const Row& a = w.file[result];
    w.set<u32>(result, [&](u32 i) {
      return fold == "and" ? a[i] & b[i] : fold == "or" ? a[i] | b[i] : a[i] ^ b[i];
    });
  };
}

Action decode_plain(Statement& s) {
  for (const auto decoder : {decode_move, decode_mbarrier, decode_bulk_copy, decode_memory, decode_control,
                             decode_matrix, decode_warpgroup}) {
    if (Action action = decoder(s)) return action;
  }
  const auto type = s.modifiers.empty() ? std::nullopt : Type::named(s.modifiers.back());
  if (!type) return nullptr;
  return type->is_float() ? decode_float(s) : decode_integer(s);
}

}  // namespace

void decode(Kernel& kernel) {
  const bool has_wgmma = kernel.uses("wgmma");
  for (const Statement& original : kernel.statements) {
    Statement s = original;
    Action action;
    try {
      action = s.opcode == "setp" && s.operands.size() == 4 ? decode_folded_comparison(s, decode_plain)
                                                            : decode_plain(s);
    } catch (const std::exception&) {
      action = nullptr;  // An operand or a type is missing from a form that no decoder knows.
    }
    if (!action || !s.modifiers.empty()) {
      std::string name = original.opcode;
      for (const std::string& modifier : original.modifiers) name.append(".").append(modifier);
      fail(CUDA_ERROR_NOT_SUPPORTED, "kernel {}: unknown instruction {} at PTX line {}", kernel.name, name,
           s.line);
    }
    if (has_wgmma && s.opcode != "wgmma") action = with_wgmma_checks(original, std::move(action));
    kernel.code.push_back({std::move(action), s.guard ? static_cast<RowId>(s.guard->id) : no_row, s.members,
                           s.guard_negated ? all_lanes : 0});
  }
}

}  // namespace convolt::sim

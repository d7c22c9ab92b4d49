// PTX names thousands of registers, most of which live for a few instructions. Sharing rows among those keeps
// a warp's register file in the host's cache.
#include <utility>

#include "tests/sim/ptx/program.hpp"

namespace convolt::sim {
namespace {

struct Life {
  bool seen = false;
  bool brief = false;  ///< Written before it is read, and used in one basic block only.
  u32 block = 0, last = 0, row = 0;
};

template <class Visit>
void for_each_register(Statement& statement, Visit visit) {
  if (statement.guard) visit(*statement.guard, false);
  // Sources come first, so that `add r, r, 1` counts as a read.
  for (size_t i = statement.operands.size(); i-- > 0;) {
    Operand& operand = statement.operands[i];
    for (Register& r : operand.registers) visit(r, i == 0 && !operand.is_address && !statement.guard);
  }
}

std::vector<Life> find_lives(std::vector<Statement>& statements, u32 count) {
  std::vector<bool> is_target(statements.size());
  for (const Statement& statement : statements) {
    for (const Operand& operand : statement.operands) {
      for (const u32 target : operand.targets) is_target[target] = true;
    }
  }
  std::vector<Life> lives(count);
  for (u32 pc = 0, block = 0; pc < statements.size(); ++pc) {
    block += is_target[pc];
    for_each_register(statements[pc], [&](const Register& r, bool written) {
      Life& life = lives[r.id];
      if (!life.seen) life = {true, written, block};
      // wgmma holds on to its registers past the instruction.
      if (life.block != block || statements[pc].opcode == "wgmma") life.brief = false;
      life.last = pc;
    });
  }
  return lives;
}

}  // namespace

void allocate_rows(Kernel& kernel, u32 count) {
  std::vector<Life> lives = find_lives(kernel.statements, count);
  u32 next = first_free_row;
  const auto fresh = [&](const Register& r) { return std::exchange(next, next + 1 + r.wide); };
  const auto pin = [&](Register& r) {
    Life& life = lives[r.id];
    life.brief = false;
    r.id = life.row = fresh(r);
  };
  for (auto& constant : kernel.constants) pin(constant.first);
  for (auto& address : kernel.shared_addresses) pin(address.first);
  for (auto& special : kernel.specials) pin(special.first);
  kernel.first_variable_row = next;

  std::array<std::vector<u32>, 2> spare;  // Narrow and wide.
  for (u32 pc = 0; pc < kernel.statements.size(); ++pc) {
    std::vector<Register> ended;
    for_each_register(kernel.statements[pc], [&](Register& r, bool) {
      Life& life = lives[r.id];
      if (life.row == no_row && life.brief && !spare[r.wide].empty()) {
        life.row = spare[r.wide].back();
        spare[r.wide].pop_back();
      }
      if (life.row == no_row) life.row = fresh(r);
      r.id = life.row;
      if (life.last == pc && std::exchange(life.brief, false)) ended.push_back(r);
    });
    for (const Register& r : ended) spare[r.wide].push_back(r.id);
  }
  // One more, so that any row can be read as the low half of a pair.
  kernel.row_count = next + 1;
  if (next > 0xfffe) fail(CUDA_ERROR_NOT_SUPPORTED, "{} has too many registers to simulate", kernel.name);
}

}  // namespace convolt::sim

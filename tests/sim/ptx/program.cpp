#include "tests/sim/ptx/program.hpp"

#include <algorithm>
#include <map>

namespace convolt::sim {

std::optional<Type> Type::named(std::string_view name) {
  static const auto types = [] {
    std::map<std::string, Type, std::less<>> all = {
        {"pred", {predicate, 1}},       {"f32", {real, 32}},    {"f64", {real, 64}},
        {"tf32", {tf32, 32}},           {"f16", {half, 16}},    {"f16x2", {half, 32, true}},
        {"bf16x2", {bfloat, 32, true}}, {"bf16", {bfloat, 16}}, {"u16x2", {unsigned_int, 32, true}}};
    for (const u32 bits : {8, 16, 32, 64}) {
      all["b" + std::to_string(bits)] = {untyped, bits};
      all["u" + std::to_string(bits)] = {unsigned_int, bits};
      all["s" + std::to_string(bits)] = {signed_int, bits};
    }
    return all;
  }();
  const auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

std::vector<RowId> Operand::rows() const {
  std::vector<RowId> all(registers.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = row(i);
  return all;
}

bool Statement::has(std::string_view modifier) const { return std::ranges::count(modifiers, modifier) > 0; }

bool Statement::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers, modifier);
  if (found == modifiers.end()) return false;
  modifiers.erase(found);
  return true;
}

std::string_view Statement::take_any(std::initializer_list<std::string_view> choices) {
  for (const auto choice : choices) {
    if (take(choice)) return choice;
  }
  return "";
}

void Statement::ignore(std::initializer_list<std::string_view> prefixes) {
  for (const auto prefix : prefixes) {
    std::erase_if(modifiers, [&](const std::string& modifier) { return modifier.starts_with(prefix); });
  }
}

Type Statement::take_type() {
  for (auto modifier = modifiers.begin(); modifier != modifiers.end(); ++modifier) {
    if (const auto type = Type::named(*modifier)) {
      modifiers.erase(modifier);
      return *type;
    }
  }
  fail(CUDA_ERROR_NOT_SUPPORTED, "unknown type");
}

Space Statement::take_space() {
  if (!take_any({"global", "const"}).empty()) return Space::global;
  if (!take_any({"shared", "shared::cta"}).empty()) return Space::shared;
  if (!take_any({"param", "param::entry", "param::func"}).empty()) return Space::param;
  if (take("shared::cluster")) return Space::cluster;
  return take("local") ? Space::local : Space::generic;
}

bool Kernel::uses(std::string_view opcode) const {
  return std::ranges::any_of(statements, [&](const Statement& s) { return s.opcode == opcode; });
}

}  // namespace convolt::sim

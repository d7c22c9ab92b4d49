// How formulas are written out.
#include "host/base/formula.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "host/base/error.hpp"

namespace convolt {
namespace {

using Kind = Atom::Kind;

// This also bounds the depth of a formula, and so the time and stack that any work on it takes.
constexpr std::size_t longest_atom = 2000;

bool is_name_character(unsigned char c) { return std::isalnum(c) != 0 || c == '_'; }

/// The text, in parentheses unless it is one name or number.
std::string enclosed(const std::string& text) {
  return std::ranges::all_of(text, is_name_character) ? text : "(" + text + ")";
}

std::string quotient_text(const Size& a, const Size& b) {
  return enclosed(to_string(a)) + "//" + enclosed(to_string(b));
}

std::string term_text(const Size::Term& term) {
  const Atom& atom = *term.atom;
  if (term.times == 1) return atom.text;
  return (term.times == -1 ? "-" : std::to_string(term.times) + "*") +
         (atom.kind == Kind::quotient ? enclosed(atom.text) : atom.text);
}

Size as_size(Atom atom) {
  if (atom.text.size() > longest_atom) {
    throw input_error("a formula has grown past {} characters; give --shape with numbers in place of letters",
                      longest_atom);
  }
  return {0, {{1, std::make_shared<const Atom>(std::move(atom))}}};
}

}  // namespace

Size letter(std::string_view name) {
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0 ||
      !std::ranges::all_of(name, is_name_character)) {
    throw input_error("'{}' cannot name a size; use letters, digits and '_', with no digit first", name);
  }
  return as_size({.text = std::string(name), .key = std::string(name)});
}

Size make_atom(Kind kind, Sizes operands) {
  Atom atom{.kind = kind, .operands = std::move(operands)};
  if (kind == Kind::product) {
    std::vector<std::string> factors;
    factors.reserve(atom.operands.size());
    for (const Size& factor : atom.operands) factors.push_back(enclosed(to_string(factor)));
    atom.text = fmt::to_string(fmt::join(factors, "*"));
    std::ranges::sort(factors);
    atom.key = fmt::to_string(fmt::join(factors, "*"));
  } else {
    const Size& a = atom.operands[0];
    const Size& b = atom.operands[1];
    atom.key = atom.text =
        kind == Kind::quotient ? quotient_text(a, b) : fmt::format("max({}, {})", to_string(a), to_string(b));
  }
  return as_size(std::move(atom));
}

std::string to_string(const Size& size) {
  if (size.known()) return std::to_string(size.constant());
  const std::int64_t factor = common_factor(size);
  if (factor > 1 && factor == size.terms()[0].times && (size.terms().size() > 1 || size.constant() != 0)) {
    return fmt::format("{}*({})", factor, to_string(size / factor));
  }
  const Atom* quotient = sole_atom(size, Kind::quotient);
  if (quotient && size.terms()[0].times == 1 && quotient->operands[1].known()) {
    const Size& divisor = quotient->operands[1];
    return quotient_text(quotient->operands[0] + size.constant() * divisor, divisor);
  }
  const bool constant_leads = size.constant() > 0 && size.terms()[0].times < 0;
  std::string text = constant_leads ? std::to_string(size.constant()) : "";
  for (const auto& term : size.terms()) text += (text.empty() || term.times < 0 ? "" : "+") + term_text(term);
  return constant_leads || size.constant() == 0 ? text : fmt::format("{}{:+}", text, size.constant());
}

std::string to_string(const Sizes& sizes) {
  if (known(sizes)) return to_string(to_shape(sizes));
  std::string text;
  for (const Size& size : sizes) text += (text.empty() ? "[" : ", ") + to_string(size);
  return text + "]";
}

}  // namespace convolt

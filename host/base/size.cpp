#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "host/base/error.hpp"
#include "host/base/formula.hpp"

namespace convolt {
namespace {

using Kind = Atom::Kind;
using Terms = std::vector<Size::Term>;

// The lowest number counts as an overflow, so that every number can be negated.
std::int64_t checked(bool overflowed, std::int64_t result) {
  if (overflowed || result == std::numeric_limits<std::int64_t>::min())
    throw input_error("a size or count passes 2^63");
  return result;
}

std::int64_t plus(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  const bool overflowed = __builtin_add_overflow(a, b, &result);
  return checked(overflowed, result);
}

std::int64_t times(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  const bool overflowed = __builtin_mul_overflow(a, b, &result);
  return checked(overflowed, result);
}

std::int64_t floored(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

template <class Change>
Size with_each_number(const Size& size, Change change) {
  Terms terms;
  for (const auto& term : size.terms()) terms.push_back({change(term.times), term.atom});
  return {change(size.constant()), std::move(terms)};
}

Size scaled(const Size& size, std::int64_t factor) {
  return with_each_number(size, [&](std::int64_t number) { return times(number, factor); });
}

/// `divisor` divides every term, but perhaps not the constant.
Size reduced(const Size& size, std::int64_t divisor) {
  return with_each_number(size, [&](std::int64_t number) { return floored(number, divisor); });
}

struct Factors {
  std::int64_t number = 1;
  Sizes formulas;

  void include(const Size& size) {
    const std::int64_t factor = common_factor(size);
    number = times(number, factor);
    const Size rest = reduced(size, factor);
    const Atom* atom = sole_atom(rest, Kind::product);
    if (atom && rest.constant() == 0 && rest.terms()[0].times == 1) {
      formulas.insert(formulas.end(), atom->operands.begin(), atom->operands.end());
    } else {
      formulas.push_back(rest);
    }
  }

  Size multiplied() const {
    if (formulas.empty()) return number;
    return scaled(formulas.size() == 1 ? formulas[0] : make_atom(Kind::product, formulas), number);
  }
};

Size divide_by_number(const Size& a, std::int64_t b) {
  std::int64_t shared = b;
  for (const auto& term : a.terms()) shared = std::gcd(shared, term.times);
  if (shared == b) return reduced(a, b);
  if (shared > 1) return divide_by_number(reduced(a, shared), b / shared);

  // (x//c + n)//b is (x + n*c)//(c*b), which is why a chain of windows collapses to one division.
  const Atom* inner = sole_atom(a, Kind::quotient);
  if (inner && a.terms()[0].times == 1 && inner->operands[1].known()) {
    const Size& c = inner->operands[1];
    return (inner->operands[0] + a.constant() * c) / (c * b);
  }
  const Size whole = floored(a.constant(), b);
  return make_atom(Kind::quotient, {a - whole * b, b}) + whole;
}

Size divide_by_formula(const Size& a, const Size& b) {
  if (a == 0) return 0;
  if (a.known()) return make_atom(Kind::quotient, {a, b});
  Factors above;
  Factors below;
  above.include(a);
  below.include(b);
  for (const Size& factor : below.formulas) {
    const auto match = std::ranges::find(above.formulas, factor);
    if (match == above.formulas.end()) return make_atom(Kind::quotient, {a, b});
    above.formulas.erase(match);
  }
  return above.multiplied() / below.number;
}

Size substituted(const Size::Term& term, const Size::Letters& values) {
  const Atom& atom = *term.atom;
  const auto operand = [&](int index) { return atom.operands[index].substitute(values); };
  if (atom.kind == Kind::letter) {
    const auto value = values.find(atom.text);
    return value == values.end() ? Size(0, {term}) : times(term.times, value->second);
  }
  if (atom.kind == Kind::quotient) return term.times * (operand(0) / operand(1));
  if (atom.kind == Kind::maximum) return term.times * max(operand(0), operand(1));
  Size result = term.times;
  for (const Size& factor : atom.operands) result = result * factor.substitute(values);
  return result;
}

void collect_letters(const Size& size, std::vector<std::string>& names) {
  for (const auto& [times, atom] : size.terms()) {
    if (atom->kind == Kind::letter && std::ranges::count(names, atom->text) == 0) names.push_back(atom->text);
    for (const Size& operand : atom->operands) collect_letters(operand, names);
  }
}

}  // namespace

Size::Size(std::int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::erase_if(terms, [](const Term& term) { return term.times == 0; });
  if (!terms.empty()) terms_ = std::make_shared<const Terms>(std::move(terms));
}

std::span<const Size::Term> Size::terms() const { return terms_ ? *terms_ : std::span<const Term>{}; }

std::int64_t Size::number() const {
  if (!known())
    throw input_error(
        "a number is needed here, not '{}'; give --shape with numbers, and a value to each name that the "
        "model leaves open",
        to_string(*this));
  return constant_;
}

Size Size::substitute(const Letters& values) const {
  Sizes parts{constant_};
  for (const Term& term : terms()) parts.push_back(substituted(term, values));
  return sum(parts);
}

std::vector<std::string> Size::letters() const {
  std::vector<std::string> names;
  collect_letters(*this, names);
  return names;
}

std::int64_t common_factor(const Size& size) {
  std::int64_t factor = size.constant();
  for (const auto& term : size.terms()) factor = std::gcd(factor, term.times);
  return factor;
}

const Atom* sole_atom(const Size& size, Kind kind) {
  const auto terms = size.terms();
  return terms.size() == 1 && terms[0].atom->kind == kind ? terms[0].atom.get() : nullptr;
}

Size sum(std::span<const Size> sizes) {
  std::int64_t constant = 0;
  Terms terms;
  std::map<std::string_view, std::size_t> places;
  for (const Size& size : sizes) {
    constant = plus(constant, size.constant());
    for (const auto& term : size.terms()) {
      const auto [place, fresh] = places.emplace(term.atom->key, terms.size());
      if (fresh) terms.push_back({0, term.atom});
      terms[place->second].times = plus(terms[place->second].times, term.times);
    }
  }
  return {constant, std::move(terms)};
}

Size product(std::span<const Size> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies{});
}

Size operator+(const Size& a, const Size& b) {
  return a.known() && b.known() ? plus(a.constant(), b.constant()) : sum(std::array{a, b});
}

Size operator-(const Size& a, const Size& b) { return a + b * -1; }

Size operator*(const Size& a, const Size& b) {
  if (a.known()) return b.known() ? times(a.constant(), b.constant()) : scaled(b, a.constant());
  if (b.known()) return scaled(a, b.constant());
  Factors factors;
  factors.include(a);
  factors.include(b);
  return factors.multiplied();
}

Size operator/(const Size& a, const Size& b) {
  if (!b.known()) return divide_by_formula(a, b);
  if (b.constant() <= 0) throw input_error("cannot divide {} by {}", to_string(a), b.constant());
  return a.known() ? floored(a.constant(), b.constant()) : divide_by_number(a, b.constant());
}

bool operator==(const Size& a, const Size& b) {
  return a.constant() == b.constant() && a.terms().size() == b.terms().size() &&
         (a.known() || (a - b).known());
}

Size max(const Size& a, const Size& b) {
  const Size lead = a - b;
  if (lead.known()) return lead.constant() >= 0 ? a : b;
  return make_atom(Kind::maximum, {a, b});
}

Size min(const Size& a, const Size& b) { return a + b - max(a, b); }

bool known(const Sizes& sizes) { return std::ranges::all_of(sizes, &Size::known); }

Sizes to_sizes(const Shape& shape) { return {shape.begin(), shape.end()}; }

Shape to_shape(const Sizes& sizes) {
  Shape shape;
  shape.reserve(sizes.size());
  for (const Size& size : sizes) shape.push_back(size.number());
  return shape;
}

}  // namespace convolt

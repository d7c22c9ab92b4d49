// A size that is a number, or a formula of letters while the input is unknown.
#pragma once

#include <memory>
#include <span>

#include "convolt/types.hpp"

namespace convolt {

/// Arithmetic is exact, and throws InputError where a number passes 2^63.
///
///   to_string(64 * ((letter("L") - 2) / 2 + 1))   // "64*(L//2)"
class CONVOLT_API Size {
 public:
  struct Term;
  using Letters = std::map<std::string, std::int64_t, std::less<>>;

  Size(std::int64_t number = 0) : constant_(number) {}
  Size(std::int64_t constant, std::vector<Term> terms);

  bool known() const { return !terms_; }

  /// Throws InputError if this is a formula.
  std::int64_t number() const;

  /// This size with numbers in place of some letters.
  Size substitute(const Letters& values) const;

  /// The letters in it, in order and each once.
  std::vector<std::string> letters() const;

  /// The size is its constant plus its terms.
  std::int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;

 private:
  std::int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

/// A shape that may have formulas in it.
using Sizes = std::vector<Size>;

/// An unknown size. The name is a Python identifier.
CONVOLT_API Size letter(std::string_view name);

CONVOLT_API Size operator+(const Size& a, const Size& b);
CONVOLT_API Size operator-(const Size& a, const Size& b);
CONVOLT_API Size operator*(const Size& a, const Size& b);

/// Rounds down, as Python's `//` does. `b` is positive.
CONVOLT_API Size operator/(const Size& a, const Size& b);

/// Whether they are the same number, or simplify to the same formula.
CONVOLT_API bool operator==(const Size& a, const Size& b);

CONVOLT_API Size max(const Size& a, const Size& b);
CONVOLT_API Size min(const Size& a, const Size& b);
CONVOLT_API Size sum(std::span<const Size> sizes);
CONVOLT_API Size product(std::span<const Size> sizes);

CONVOLT_API bool known(const Sizes& sizes);
CONVOLT_API Sizes to_sizes(const Shape& shape);

/// Throws InputError if a size is a formula.
CONVOLT_API Shape to_shape(const Sizes& sizes);

/// A number, or a formula in Python's syntax.
CONVOLT_API std::string to_string(const Size& size);

/// Such as "1x64x12x12", or "[1, 64, L//2]" where there are formulas.
CONVOLT_API std::string to_string(const Sizes& sizes);

}  // namespace convolt

// What a Size is made of. It is a constant plus multiples of atoms, in a normal form that keeps it short.
#pragma once

#include "convolt/size.hpp"

namespace convolt {

struct Atom {
  enum class Kind { letter, product, quotient, maximum };

  Kind kind = Kind::letter;
  Sizes operands;    ///< A product's have no common number factor, and none is itself a product.
  std::string text;  ///< As printed.
  std::string key;   ///< The text, with a product's factors sorted: equal atoms have equal keys.
};

struct Size::Term {
  std::int64_t times = 1;
  std::shared_ptr<const Atom> atom;
};

/// One atom as a size. Throws InputError if its text is too long to be of use.
Size make_atom(Atom::Kind kind, Sizes operands);

/// The greatest number that divides the constant and every term.
std::int64_t common_factor(const Size& size);

/// The atom, if the size is a multiple of one atom of this kind, plus a constant.
const Atom* sole_atom(const Size& size, Atom::Kind kind);

}  // namespace convolt

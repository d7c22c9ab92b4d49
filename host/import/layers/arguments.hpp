#pragma once

#include <initializer_list>
#include <optional>

#include "host/import/layers/syntax.hpp"

namespace convolt::layers {

/// A constructor's parameters, read from text such as "kernel_size, stride=None".
struct Signature {
  Signature(std::string_view by_position, std::string_view by_keyword);

  /// Each one's `key` is its name. One that has no default is a name, and the others are their defaults.
  std::vector<Syntax> parameters;
  std::size_t positional = 0;

  /// Whether binding would succeed.
  bool accepts(const Syntax& call, bool lazy) const;
};

/// A call's arguments by name, with the defaults filled in. Errors name the argument.
class Arguments {
 public:
  /// A lazy call leaves out the first parameter, which is then None. The signature outlives this.
  Arguments(Syntax call, const Signature& signature, bool lazy);

  const std::string& type() const { return call_.text; }
  int line() const { return call_.line; }

  /// None if the signature has no such name.
  const Syntax& operator[](std::string_view name) const;
  bool has(std::string_view name) const { return (*this)[name].kind != Syntax::Kind::none; }

  /// Whether the text does not tell the argument: it is `?`, or the call is printed and leaves it out.
  bool is_unknown(std::string_view name) const;

  Size size(std::string_view name) const;
  Size positive(std::string_view name) const;
  std::int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const;

  /// A tuple, or one value as a tuple of one.
  std::span<const Syntax> tuple(std::string_view name) const;
  Sizes sizes(std::string_view name) const;

  /// Which of `words` the argument is.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> words) const;

 private:
  Syntax call_;
  const Signature* signature_;
};

/// The arguments that PyTorch leaves out when it prints a layer of this type, and that can change its result.
std::vector<std::string_view> unprinted_arguments(std::string_view type);

/// "; did you mean 'NEAREST'?", or a list of the known words if none is near and they are few.
std::string suggestion(std::string_view word, std::span<const std::string_view> known);

}  // namespace convolt::layers

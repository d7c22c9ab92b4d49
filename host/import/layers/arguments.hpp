#pragma once

#include <initializer_list>

#include "host/import/layers/value.hpp"

namespace convolt::layers {

/// A callable's parameters, declared as in Python: "kernel_size, stride=None". A "*size" takes the rest of
/// the positions, or one sequence. A "**" passes over any other keyword.
struct Signature {
  struct Parameter {
    std::string name;
    std::optional<Value> preset;
  };

  Signature(std::string_view by_position, std::string_view by_keyword);

  std::vector<Parameter> parameters;
  std::size_t positional = 0;
  bool gathers = false;
  bool takes_any_keyword = false;

  const Parameter* find(std::string_view name) const;

  /// Whether binding would succeed.
  bool accepts(std::span<const Argument> given, bool lazy) const;
};

/// What is called, and where.
struct Callee {
  std::string type;
  int line = 0;
};

/// A call's arguments by name, with the defaults filled in. Errors name the argument.
class Arguments {
 public:
  /// A lazy call leaves out the first parameter, which is then None. The signature outlives this.
  Arguments(Callee callee, std::vector<Argument> given, const Signature& signature, bool lazy = false);

  const std::string& type() const { return callee_.type; }
  int line() const { return callee_.line; }
  const Signature& signature() const { return *signature_; }
  std::span<const Argument> given() const { return given_; }

  /// None if the signature has no such name.
  const Value& operator[](std::string_view name) const;
  bool has(std::string_view name) const { return !(*this)[name].is(Value::Kind::none); }
  const Value& first() const;
  void set(std::string_view name, Value value);

  /// Whether the text does not tell the argument: it is `?`.
  bool is_unknown(std::string_view name) const { return !has(name) && (*this)[name].text == "?"; }

  Size size(std::string_view name) const;
  Size positive(std::string_view name) const;
  std::int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const;

  /// A tuple, or one value as a tuple of one.
  std::span<const Value> tuple(std::string_view name) const { return (*this)[name].spread(); }
  Sizes sizes(std::string_view name) const;

  /// Which of `words` the argument is.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> words) const;

 private:
  Callee callee_;
  std::vector<Argument> given_;
  const Signature* signature_;
};

/// The arguments that PyTorch leaves out when it prints a layer of this type, and that can change its result.
std::vector<std::string_view> unprinted_arguments(std::string_view type);

/// "; did you mean 'NEAREST'?" if one is close, else a list of the known words if they are few.
std::string suggestion(std::string_view word, std::span<const std::string_view> known);

/// "line N: ", or nothing for line 0.
std::string at_line(int line);

/// The parts of `text` between the separators, less any that are empty.
std::vector<std::string_view> split(std::string_view text, std::string_view separator);

}  // namespace convolt::layers

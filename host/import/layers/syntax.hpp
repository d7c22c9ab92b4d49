// Python's expressions, as far as constructors use them. Arithmetic is worked out; calls are only recorded.
#pragma once

#include "convolt/size.hpp"
#include "host/import/layers/tokens.hpp"

namespace convolt::layers {

struct Syntax {
  /// `none` is None or `?`. A `name` stands for an unknown size, or for a word such as `tf.nn.relu`.
  enum class Kind { none, flag, size, real, text, name, list, call };

  Kind kind = Kind::none;
  Size size;  ///< Of a size or flag.
  double real = 0;
  std::string text;           ///< Of a text or `?`, and the last part of a name or of a call's name.
  std::vector<Syntax> items;  ///< Of a list or call.
  std::string key;            ///< The keyword of an argument, or the label of a printed layer.
  bool labelled = false;      ///< Whether `key` is a label.
  int line = 0;

  /// These throw InputError for other kinds.
  Size as_size() const;
  double as_real() const;

  /// A few words for messages.
  std::string describe() const;
};

/// Thrown where the text is a model whose order only its code knows.
struct Unordered {};

class Parser {
 public:
  struct Variable {
    Syntax value;
    bool used = false;
  };

  explicit Parser(std::span<const Token> tokens) : tokens_(tokens) {}

  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  bool accept(std::string_view word);
  void skip(std::size_t count) { next_ += count; }

  /// Passes over this line, and the lines that its brackets span.
  void skip_statement();

  /// The dotted name that starts here, if any, and how many tokens it has.
  std::pair<std::string, std::size_t> peek_path() const;

  /// An expression, with the label that `print(model)` puts before a layer.
  Syntax item();

  /// What stands between a bracket that has been passed and `close`.
  std::vector<Syntax> items(std::string_view close);

  std::map<std::string, Variable, std::less<>>& variables() { return variables_; }

  [[noreturn]] void unexpected() const;

 private:
  bool at_label() const;
  bool at_call() const;
  Syntax binary(int level);
  Syntax unary();
  Syntax primary();
  Syntax named();
  Syntax recall(Variable& variable);

  std::span<const Token> tokens_;
  std::size_t next_ = 0;
  int depth_ = 0;
  std::size_t copied_ = 0;
  std::map<std::string, Variable, std::less<>> variables_;
};

/// Text that is one expression.
Syntax parse_expression(std::string_view text);

}  // namespace convolt::layers

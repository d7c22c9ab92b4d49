// The words of pasted Python.
#pragma once

#include <string_view>
#include <vector>

namespace convolt::source {

constexpr std::size_t max_text_bytes = std::size_t{8} << 20;
constexpr std::size_t max_tokens = 1'000'000;

struct Token {
  /// A `format` is an f-string. What is no Python, such as a quote that is never closed, is `stray`.
  enum class Kind { name, number, text, format, symbol, stray, end };

  Kind kind = Kind::end;
  int line = 0;
  std::string_view source;  ///< As written, in the caller's text.
  std::string_view value;   ///< The same, less a string's quotes.

  // Of the first token of a line, else -1. As in Python, both must agree on which of two lines is deeper.
  int indent = -1;  ///< With a tab stop at every eighth column.
  int blanks = -1;

  bool is(std::string_view word) const {
    return (kind == Kind::name || kind == Kind::symbol) && value == word;
  }
  bool starts_line() const { return indent >= 0; }
  int nesting() const;  ///< 1 for an opening bracket, and -1 for a closing one.
};

/// Comments, prompts, a notebook's commands and Markdown's fences are left out. The last token is the end.
std::vector<Token> tokenize(std::string_view text);

}  // namespace convolt::source

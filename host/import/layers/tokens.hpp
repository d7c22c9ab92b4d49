// The words of a layer list, which are Python's.
#pragma once

#include <string_view>
#include <vector>

namespace convolt::layers {

constexpr std::size_t max_text_bytes = std::size_t{8} << 20;
constexpr std::size_t max_tokens = 1'000'000;

struct Token {
  enum class Kind { name, number, text, symbol, end };

  Kind kind = Kind::end;
  int line = 0;
  std::string_view source;  ///< As written, in the caller's text.
  std::string_view value;   ///< The same, less a string's quotes.

  bool is(std::string_view word) const { return kind != Kind::text && value == word; }
  int nesting() const;  ///< 1 for an opening bracket, and -1 for a closing one.
};

/// Comments, prompts and Markdown fences are left out. The last token is the end.
std::vector<Token> tokenize(std::string_view text);

}  // namespace convolt::layers

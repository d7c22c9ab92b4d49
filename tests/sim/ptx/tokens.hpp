#pragma once

#include <algorithm>
#include <bit>
#include <cctype>
#include <string_view>
#include <vector>

#include "tests/sim/base.hpp"

namespace convolt::sim {

/// A cursor over PTX's words and punctuation. The assembler has accepted the text, so syntax is hardly
/// checked.
class Tokens {
 public:
  explicit Tokens(std::string_view text) {
    u32 line = 1;
    for (size_t at = 0; at < text.size();) {
      const std::string_view rest = text.substr(at), token = rest.substr(0, length(rest));
      const bool is_comment = token.starts_with("//") || token.starts_with("/*");
      if (!is_comment && !std::isspace(static_cast<u8>(token[0]))) tokens_.push_back({token, line});
      line += std::ranges::count(token, '\n');
      at += token.size();
    }
  }

  bool done() const { return position >= tokens_.size(); }
  std::string_view peek() const { return tokens_.at(position).text; }
  u32 line() const { return tokens_[std::min(position, tokens_.size() - 1)].line; }
  std::string_view next() { return tokens_.at(position++).text; }
  bool accept(std::string_view token) { return !done() && peek() == token && ++position; }
  bool at_number() const { return peek() == "-" || std::isdigit(static_cast<u8>(peek()[0])); }

  void skip_past(std::string_view token) {
    while (next() != token) {
    }
  }

  void skip_line() {
    for (const u32 current = line(); !done() && line() == current;) next();
  }

  /// Skips to the end of the next `{...}`.
  void skip_braces() {
    skip_past("{");
    while (!accept("}")) peek() == "{" ? skip_braces() : void(next());
  }

  /// A literal's bits. One with a decimal point is a float32.
  u64 number() {
    const bool negative = accept("-");
    const std::string text(next());
    if (text.starts_with("0f") || text.starts_with("0F") || text.starts_with("0d") ||
        text.starts_with("0D")) {
      return std::stoull(text.substr(2), nullptr, 16);
    }
    if (text.find('.') != text.npos) return std::bit_cast<u32>(negative ? -std::stof(text) : std::stof(text));
    const u64 value = std::stoull(text, nullptr, 0);
    return negative ? -value : value;
  }

  size_t position = 0;

 private:
  static size_t length(std::string_view rest) {
    if (rest.starts_with("//")) return rest.find('\n');
    if (rest.starts_with("/*")) return rest.find("*/") + 2;
    if (rest[0] == '"') return std::max<size_t>(rest.find('"', 1) + 1, 1);
    size_t end = 0;
    while (end < rest.size()) {
      const char c = rest[end];
      if (rest.substr(end).starts_with("::")) {
        end += 2;
      } else if (std::isalnum(static_cast<u8>(c)) || c == '_' || c == '$' || c == '.' ||
                 (c == '%' && end == 0)) {
        ++end;
      } else {
        break;
      }
    }
    return std::max<size_t>(end, 1);
  }

  struct Token {
    std::string_view text;
    u32 line;
  };
  std::vector<Token> tokens_;
};

}  // namespace convolt::sim

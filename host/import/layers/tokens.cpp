#include "host/import/layers/tokens.hpp"

#include <algorithm>
#include <array>

#include "host/base/error.hpp"

namespace convolt::layers {
namespace {

using Kind = Token::Kind;

// Python's blanks, and those that come along from editors and web pages.
constexpr std::array<std::string_view, 9> blanks{" ",      "\t",     "\f",     "\\",    "\uFEFF",
                                                 "\u00A0", "\u200B", "\u202F", "\u3000"};
constexpr std::array<std::array<std::string_view, 2>, 6> quotes{{{R"(""")", R"(""")"},
                                                                 {"'''", "'''"},
                                                                 {"\"", "\""},
                                                                 {"'", "'"},
                                                                 {"\u2018", "\u2019"},
                                                                 {"\u201C", "\u201D"}}};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  Token next() {
    while (skip_blank()) {
    }
    fresh_line_ = false;
    if (rest_.empty()) return take(Kind::end, 0);
    if (is_digit(rest_[0]) || (rest_[0] == '.' && rest_.size() > 1 && is_digit(rest_[1]))) return number();
    if (is_word(rest_[0])) return take(Kind::name, std::ranges::find_if_not(rest_, is_word) - rest_.begin());
    for (const auto& [open, close] : quotes) {
      if (rest_.starts_with(open)) return string(open, close);
    }
    if (rest_[0] < '!' || rest_[0] > '~') {
      throw input_error(
          "line {}: the byte 0x{:02X} has no place in a layer list; retype that character in plain ASCII",
          line_, static_cast<unsigned char>(rest_[0]));
    }
    return take(Kind::symbol, rest_.starts_with("//") || rest_.starts_with("**") ? 2 : 1);
  }

 private:
  bool skip(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  bool skip_blank() {
    if (skip("\r\n") || skip("\n") || skip("\r")) {
      ++line_;
      fresh_line_ = true;
      return true;
    }
    if (skip("#") || skip("```")) {
      rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
      return true;
    }
    // The prompt "..." is told from an elided layer by the prompt before it.
    if (fresh_line_ && skip(">>>")) return prompts_ = true;
    if (fresh_line_ && prompts_ && skip("...")) return true;
    return std::ranges::any_of(blanks, [&](std::string_view blank) { return skip(blank); });
  }

  Token take(Kind kind, std::size_t length) {
    const std::string_view source = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return {kind, line_, source, source};
  }

  Token number() {
    std::size_t length = 1;
    const auto continues = [&](char c, char before) {
      return is_word(c) || c == '.' || ((c == '-' || c == '+') && (before == 'e' || before == 'E'));
    };
    while (length < rest_.size() && continues(rest_[length], rest_[length - 1])) ++length;
    return take(Kind::number, length);
  }

  Token string(std::string_view open, std::string_view close) {
    const std::size_t end = rest_.find(close, open.size());
    const std::string_view value = rest_.substr(open.size(), end - open.size());
    const auto breaks = std::ranges::count(value, '\n');
    const bool may_span_lines = open == close && open.size() == 3;
    if (end == std::string_view::npos || (breaks > 0 && !may_span_lines)) {
      throw input_error("line {}: the quote {} is never closed", line_, open);
    }
    Token token = take(Kind::text, end + close.size());
    token.value = value;
    line_ += static_cast<int>(breaks);
    return token;
  }

  std::string_view rest_;
  int line_ = 1;
  bool fresh_line_ = true;
  bool prompts_ = false;
};

}  // namespace

int Token::nesting() const {
  return is("(") || is("[") || is("{") ? 1 : is(")") || is("]") || is("}") ? -1 : 0;
}

std::vector<Token> tokenize(std::string_view text) {
  if (text.size() > max_text_bytes)
    throw input_error("a layer list has at most {} MiB", max_text_bytes >> 20);
  if (text.find('\0') != std::string_view::npos) {
    throw input_error(
        "this is not UTF-8 text. Save a layer list as UTF-8, not as UTF-16 (\"Unicode\"); export a saved "
        "model to a file that ends in .onnx");
  }
  Scanner scanner(text);
  std::vector<Token> tokens{scanner.next()};
  while (tokens.back().kind != Kind::end) {
    if (tokens.size() > max_tokens)
      throw input_error("a layer list has at most {} words and symbols", max_tokens);
    tokens.push_back(scanner.next());
  }
  return tokens;
}

}  // namespace convolt::layers

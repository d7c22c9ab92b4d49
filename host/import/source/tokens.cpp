#include "host/import/source/tokens.hpp"

#include <algorithm>
#include <array>

#include "host/base/error.hpp"

namespace convolt::source {
namespace {

// Python's blanks, and those that come along from editors and web pages.
constexpr std::array<std::string_view, 6> spaces{" ", "\u00A0", "\u2002", "\u2003", "\u202F", "\u3000"};
constexpr std::array<std::string_view, 3> invisibles{"\f", "\uFEFF", "\u200B"};
constexpr std::array<std::array<std::string_view, 2>, 7> quotes{{{R"(""")", R"(""")"},
                                                                 {"'''", "'''"},
                                                                 {"\u201C\u201D\u201D", "\u201D\u201D\u201D"},
                                                                 {"\"", "\""},
                                                                 {"'", "'"},
                                                                 {"\u2018", "\u2019"},
                                                                 {"\u201C", "\u201D"}}};
constexpr std::array<std::string_view, 21> long_symbols{"**=", "//=", "...", "**", "//", "<<", ">>",
                                                        "==",  "!=",  "<=",  ">=", "->", ":=", "+=",
                                                        "-=",  "*=",  "/=",  "%=", "@=", "&=", "|="};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_break(char c) { return c == '\n' || c == '\r'; }

class Scanner {
 public:
  using Kind = Token::Kind;

  explicit Scanner(std::string_view text) : rest_(text) {}

  Token next() {
    while (!rest_.empty() && skip_blank()) {
    }
    if (rest_.empty()) return take(Kind::end, 0);
    if (is_digit(rest_[0]) || (rest_[0] == '.' && rest_.size() > 1 && is_digit(rest_[1]))) return number();
    const std::size_t word = std::ranges::find_if_not(rest_, is_word) - rest_.begin();
    if (word <= 2 && rest_.substr(0, word).find_first_not_of("rRbBuUfF") == std::string_view::npos) {
      for (const auto& [open, close] : quotes) {
        if (rest_.substr(word).starts_with(open)) return string(word, open, close);
      }
    }
    if (word > 0) return take(Kind::name, word);
    if (rest_[0] < '!' || rest_[0] > '~') return take(Kind::stray, 1);
    for (const std::string_view symbol : long_symbols) {
      if (rest_.starts_with(symbol)) return take(Kind::symbol, symbol.size());
    }
    return take(Kind::symbol, 1);
  }

 private:
  bool skip(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  bool skip_break() {
    if (!skip("\r\n") && !skip("\n") && !skip("\r")) return false;
    ++line_;
    return true;
  }

  /// The prompt "..." is told from code that is left out by the prompt before it.
  bool skip_prompt() {
    const std::size_t colon = rest_.substr(0, 12).find("]:");
    const bool is_cell = rest_.starts_with("In [") && colon != std::string_view::npos;
    if (!(is_cell ? skip(rest_.substr(0, colon + 2))
                  : skip(">>>") || (prompts_ && (skip("...:") || skip("...")))))
      return false;
    skip(" ");
    indent_ = blanks_ = 0;
    return prompts_ = true;
  }

  bool skip_blank() {
    if (skip_break()) {
      indent_ = blanks_ = 0;
      return true;
    }
    const bool fresh_line = indent_ >= 0;
    const bool is_command = fresh_line && (rest_[0] == '!' || rest_[0] == '%') && rest_.size() > 1 &&
                            (is_word(rest_[1]) || rest_[1] == '%');
    if (is_command || skip("#") || skip("```")) {
      rest_.remove_prefix(std::ranges::find_if(rest_, is_break) - rest_.begin());
      return true;
    }
    if (skip("\\")) {
      skip_break();
      return true;
    }
    if (fresh_line && skip_prompt()) return true;
    if (is_word(rest_[0])) return false;
    const auto skips = [&](std::string_view blank) { return skip(blank); };
    const bool is_tab = skip("\t");
    if (!is_tab && !std::ranges::any_of(spaces, skips)) return std::ranges::any_of(invisibles, skips);
    if (fresh_line) {
      indent_ = is_tab ? indent_ / 8 * 8 + 8 : indent_ + 1;
      ++blanks_;
    }
    return true;
  }

  Token take(Kind kind, std::size_t length) {
    const std::string_view source = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return {kind, line_, source, source, std::exchange(indent_, -1), std::exchange(blanks_, -1)};
  }

  Token number() {
    std::size_t length = 1;
    const auto continues = [&](char c, char before) {
      return is_word(c) || c == '.' || ((c == '-' || c == '+') && (before == 'e' || before == 'E'));
    };
    while (length < rest_.size() && continues(rest_[length], rest_[length - 1])) ++length;
    return take(Kind::number, length);
  }

  Token string(std::size_t prefix, std::string_view open, std::string_view close) {
    const bool may_span_lines = open.size() == 9 || (open.size() == 3 && open == close);
    const std::size_t start = prefix + open.size();
    int breaks = 0;
    std::size_t end = start;
    for (; end < rest_.size() && !rest_.substr(end).starts_with(close) &&
           (may_span_lines || rest_[end] != '\n');
         ++end) {
      if (rest_[end] == '\\' && end + 1 < rest_.size())
        end += rest_.substr(end + 1).starts_with("\r\n") ? 2 : 1;
      if (rest_[end] == '\n' || (rest_[end] == '\r' && !rest_.substr(end).starts_with("\r\n"))) ++breaks;
    }
    const bool closed = rest_.substr(end).starts_with(close);
    // A lone carriage return belongs to a text that is closed, and ends one that is not.
    if (!closed && !may_span_lines) {
      end = std::ranges::find_if(rest_, is_break) - rest_.begin();
      breaks = 0;
    }
    const bool is_format = rest_.substr(0, prefix).find_first_of("fF") != std::string_view::npos;
    Token token =
        closed ? take(is_format ? Kind::format : Kind::text, end + close.size()) : take(Kind::stray, end);
    token.value = closed ? token.source.substr(start, end - start) : open;
    line_ += breaks;
    return token;
  }

  std::string_view rest_;
  int line_ = 1;
  int indent_ = 0;
  int blanks_ = 0;
  bool prompts_ = false;
};

}  // namespace

int Token::nesting() const {
  return is("(") || is("[") || is("{") ? 1 : is(")") || is("]") || is("}") ? -1 : 0;
}

std::vector<Token> tokenize(std::string_view text) {
  if (text.size() > max_text_bytes)
    throw input_error("a model's text has at most {} MiB", max_text_bytes >> 20);
  if (text.find('\0') != std::string_view::npos) {
    throw input_error(
        "this is not UTF-8 text. Save a model's text as UTF-8, not as UTF-16 (\"Unicode\"); export a saved "
        "model to a file that ends in .onnx");
  }
  Scanner scanner(text);
  std::vector<Token> tokens{scanner.next()};
  while (tokens.back().kind != Token::Kind::end) {
    if (tokens.size() > max_tokens)
      throw input_error("a model's text has at most {} words and symbols", max_tokens);
    tokens.push_back(scanner.next());
  }
  return tokens;
}

}  // namespace convolt::source

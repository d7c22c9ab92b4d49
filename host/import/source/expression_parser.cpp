#include "host/import/source/expression_parser.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "host/base/error.hpp"

namespace convolt::source {
namespace {

constexpr int max_nesting = 64;
constexpr int max_height = 200;

constexpr std::string_view reserved_words =
    "and as assert break class continue def del elif else except finally for from global if import in is "
    "lambda "
    "nonlocal not or pass raise return try while with yield";

// An operator of a higher level binds more tightly.
constexpr int not_level = 2;
constexpr int comparison_level = 3;
const std::map<std::string_view, int> operator_levels{
    {"or", 0}, {"and", 1}, {"==", 3},  {"!=", 3}, {"<", 3},  {"<=", 3}, {">", 3},  {">=", 3},
    {"in", 3}, {"is", 3},  {"not", 3}, {"|", 4},  {"^", 5},  {"&", 6},  {"<<", 7}, {">>", 7},
    {"+", 8},  {"-", 8},   {"*", 9},   {"/", 9},  {"//", 9}, {"%", 9},  {"@", 9}};

int level_of(const Token& token) {
  const auto found = token.is(token.value) ? operator_levels.find(token.value) : operator_levels.end();
  return found == operator_levels.end() ? -1 : found->second;
}

Value number_of(const Token& token) {
  std::string digits(token.value);
  std::erase(digits, '_');
  const char* end = digits.data() + digits.size();
  const auto reads = [&](auto& value) {
    const auto [stop, error] = std::from_chars(digits.data(), end, value);
    return error == std::errc{} && stop == end;
  };
  if (std::int64_t whole = 0; reads(whole)) return whole;
  if (double real = 0; digits.find_first_of(".eE") != std::string::npos && reads(real)) return real;
  throw input_error("line {}: '{:.40}' is not a number, or is too large", token.line, token.value);
}

/// An escape becomes one character, so that lengths are right. A string that is too long to keep is unknown.
Value text_of(std::string_view written) {
  if (written.size() > longest_text) return {"long_text", Value::Kind::name};
  std::string text;
  for (std::size_t i = 0; i < written.size(); ++i) {
    const bool escaped = written[i] == '\\' && i + 1 < written.size();
    const char c = written[escaped ? ++i : i];
    text += escaped && c == 'n' ? '\n' : escaped && c == 't' ? '\t' : c;
  }
  return text;
}

}  // namespace

ExpressionParser::Nested::Nested(ExpressionParser& parser) : depth_(parser.depth_) {
  if (depth_ >= max_nesting)
    throw input_error("line {}: more than {} levels are nested", parser.ahead().line, max_nesting);
  ++depth_;
}

const Token& ExpressionParser::peek() const {
  return brackets_ == 0 && next_ != line_start_ && ahead().starts_line() ? tokens_.back() : ahead();
}

bool ExpressionParser::at_label() const {
  return peek().is("(") && ahead(2).is(")") && ahead(3).is(":") && !ahead(4).starts_line() &&
         ahead(5).is("(");
}

bool ExpressionParser::accept(std::string_view word) {
  if (!peek().is(word)) return false;
  brackets_ += tokens_[next_++].nesting();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected();
}

std::string ExpressionParser::identifier() {
  if (peek().kind != Token::Kind::name || peek().value.size() > longest_text ||
      is_among(peek().value, reserved_words))
    unexpected();
  return std::string(tokens_[next_++].value);
}

void ExpressionParser::unexpected() const {
  const Token& token = peek();
  if (at_end())
    throw input_error("line {}: it ends where more is needed",
                      tokens_[std::max<std::size_t>(next_, 1) - 1].line);
  if (token.kind != Token::Kind::stray)
    throw input_error("line {}: '{:.40}' is not expected here", token.line, token.source);
  if (token.value.size() > 1 || token.value == "'" || token.value == "\"")
    throw input_error("line {}: the quote {} is never closed", token.line, token.value);
  throw input_error("line {}: the byte 0x{:02X} has no place here; retype that character in plain ASCII",
                    token.line, static_cast<unsigned char>(token.value[0]));
}

void ExpressionParser::add(Node& node, Node part) {
  node.height = std::max(node.height, part.height + 1);
  if (node.height > max_height)
    throw input_error("line {}: more than {} operations are chained", node.line, max_height);
  node.parts.push_back(std::move(part));
}

Node ExpressionParser::whole() {
  brackets_ = 1;
  Node value = expressions();
  if (!at_end()) unexpected();
  return value;
}

Node ExpressionParser::expression() {
  const Nested nested(*this);
  const int line = ahead().line;
  if (accept("lambda")) {
    Node list = parameters(":");
    Node body = make(Kind::block, line, "", make(Kind::jump, line, "return", expression()));
    return make(Kind::function, line, "", std::move(body), std::move(list), Node{});
  }
  Node value = binary(0);
  if (value.is(Kind::name) && accept(":="))
    return make(Kind::assign, line, "", expression(), std::move(value));
  if (!accept("if")) return value;
  Node condition = binary(0);
  expect("else");
  return make(Kind::choice, line, "", std::move(condition), std::move(value), expression());
}

Node ExpressionParser::item() {
  const int line = ahead().line;
  if (at_label()) {
    std::string label(ahead(1).value.substr(0, longest_text));
    next_ += 4;
    return make(Kind::label, line, std::move(label), expression());
  }
  if (accept("*")) return make(Kind::star, line, "", expression());
  return accept("**") ? make(Kind::keywords, line, "", expression()) : expression();
}

Node ExpressionParser::expressions() {
  Node first = item();
  if (!peek().is(",")) return first;
  const int line = first.line;
  Node tuple = make(Kind::tuple, line, "", std::move(first));
  while (accept(",") && !at_end() && !peek().is("=") && !peek().is(";") && !peek().is(":"))
    add(tuple, item());
  return tuple;
}

Node ExpressionParser::targets() {
  Node tuple = make(Kind::tuple, ahead().line, "");
  bool several = false;
  do {
    add(tuple, accept("*") ? make(Kind::star, tuple.line, "", unary()) : unary());
  } while (accept(",") && (several = true) && !peek().is("in"));
  return several ? std::move(tuple) : std::move(tuple.parts[0]);
}

Node ExpressionParser::parameters(std::string_view close) {
  Node list = make(Kind::list, ahead().line, "");
  while (!accept(close)) {
    if (!accept("/")) {
      std::string name = accept("**") ? "**" : accept("*") ? "*" : "";
      if (name != "*" || !peek().is(",")) name += identifier();
      if (close != ":" && accept(":")) expression();
      add(list, make(Kind::parameter, list.line, std::move(name), accept("=") ? expression() : Node{}));
    }
    if (!peek().is(close)) expect(",");
  }
  return list;
}

std::string ExpressionParser::binary_operator() {
  const Token& sign = tokens_[next_++];
  if (sign.is("not")) expect("in");
  return sign.is("not") ? "not in" : sign.is("is") && accept("not") ? "is not" : std::string(sign.value);
}

Node ExpressionParser::binary(int least_level) {
  const int line = ahead().line;
  Node value;
  if (least_level <= not_level && accept("not")) {
    const Nested nested(*this);
    value = make(Kind::unary, line, "not", binary(not_level));
  } else {
    value = unary();
  }
  for (int level = -1; level_of(peek()) >= least_level;) {
    const bool is_chained =
        std::exchange(level, level_of(peek())) == comparison_level && level == comparison_level;
    const std::string sign = binary_operator();
    if (!is_chained) {
      value = make(Kind::binary, line, sign, std::move(value), binary(level + 1));
      continue;
    }
    // a < b < c is a < b and b < c. Only a short b is copied, or a text could double at each level.
    const Node& middle = (value.text() == "and" ? value[1] : value)[1];
    if (middle.height > 3) throw input_error("line {}: write these comparisons one by one", line);
    Node comparison = make(Kind::binary, line, sign, middle, binary(level + 1));
    value = make(Kind::binary, line, "and", std::move(value), std::move(comparison));
  }
  return value;
}

Node ExpressionParser::unary() {
  const Token& first = peek();
  if (accept("-") || accept("+") || accept("~")) {
    const Nested nested(*this);
    return make(Kind::unary, first.line, std::string(first.value), unary());
  }
  Node value = trailers(atom());
  if (!accept("**")) return value;
  const Nested nested(*this);
  return make(Kind::binary, first.line, "**", std::move(value), unary());
}

bool ExpressionParser::more_until(std::string_view close, const Token& open, bool first) {
  const bool parted = first || accept(",") || at_label();
  if (accept(close)) return false;
  if (at_end()) throw input_error("line {}: this '{}' is never closed", open.line, open.value);
  if (peek().kind == Token::Kind::stray) unexpected();
  if (parted) return true;
  throw input_error("line {}: ',' or '{}' is needed before '{:.40}', for the '{}' of line {}", peek().line,
                    close, peek().source, open.value, open.line);
}

Node ExpressionParser::arguments(Node call) {
  const Token& open = tokens_[next_ - 1];
  for (bool first = true; more_until(")", open, first); first = false) {
    const int line = ahead().line;
    if (peek().kind == Token::Kind::name && ahead(1).is("=")) {
      std::string key = identifier();
      ++next_;
      add(call, make(Kind::keyword, line, std::move(key), expression()));
    } else {
      Node value = item();
      add(call, peek().is("for") ? comprehension("generator", std::move(value)) : std::move(value));
    }
  }
  return call;
}

Node ExpressionParser::subscript() {
  const int line = ahead().line;
  const auto bound = [&] {
    return peek().is(":") || peek().is(",") || peek().is("]") ? Node{} : expression();
  };
  if (peek().is(",")) unexpected();
  Node start = bound();
  if (!accept(":")) return start;
  Node stop = bound();
  return make(Kind::slice, line, "", std::move(start), std::move(stop), accept(":") ? bound() : Node{});
}

Node ExpressionParser::trailers(Node value) {
  while (true) {
    const Token& token = peek();
    const int line = value.line;
    if (at_label() && tokens_[next_ - 1].is(")")) return value;
    if (accept(".")) {
      value = make(Kind::attribute, line, identifier(), std::move(value));
    } else if (accept("(")) {
      value = arguments(make(Kind::call, line, "", std::move(value)));
    } else if (accept("[")) {
      Node index = make(Kind::tuple, line, "");
      for (bool first = true; more_until("]", token, first); first = false) add(index, subscript());
      const bool single = index.parts.size() == 1 && !tokens_[next_ - 2].is(",");
      value = make(Kind::index, line, "", std::move(value),
                   single ? std::move(index.parts[0]) : std::move(index));
    } else {
      return value;
    }
  }
}

Node ExpressionParser::comprehension(const char* kind, Node element) {
  const int line = element.line;
  Node node = make(Kind::comprehension, line, kind, std::move(element));
  while (peek().is("for") || peek().is("if")) {
    if (accept("if")) {
      add(node, binary(0));
      continue;
    }
    ++next_;
    Node target = targets();
    expect("in");
    add(node, make(Kind::loop, line, "", std::move(target), binary(0), Node{}, Node{}));
  }
  return node;
}

Node ExpressionParser::bracketed(const Token& open) {
  const std::string_view close = open.is("(") ? ")" : open.is("[") ? "]" : "}";
  Node node = make(open.is("(") ? Kind::tuple : open.is("[") ? Kind::list : Kind::dict, open.line, "");
  for (bool first = true; more_until(close, open, first); first = false) {
    Node value = item();
    if (node.is(Kind::dict) && accept(":")) {
      value = make(Kind::tuple, open.line, "", std::move(value), expression());
    } else if (node.is(Kind::dict) && !value.is(Kind::keywords)) {
      if (!first) unexpected();
      node.kind = Kind::list;
    }
    if (first && peek().is("for")) {
      node = comprehension(node.is(Kind::dict) ? "dict" : "list", std::move(value));
      expect(close);
      return node;
    }
    add(node, std::move(value));
  }
  const bool only_groups = node.is(Kind::tuple) && node.parts.size() == 1 && !tokens_[next_ - 2].is(",");
  return only_groups ? std::move(node.parts[0]) : std::move(node);
}

/// `{i:02d}` is read as `"%02d" % i`. A field that is more than that is left unknown.
void ExpressionParser::add_pieces(Node& format, const Token& token) const {
  std::string_view rest = token.value;
  for (std::size_t open = 0;
       token.kind == Token::Kind::format && (open = rest.find('{')) != std::string_view::npos;) {
    add(format, {Kind::constant, token.line, 0, text_of(rest.substr(0, open))});
    std::string_view field = rest.substr(open + 1, rest.find('}', open) - open - 1);
    rest.remove_prefix(std::min(open + field.size() + 2, rest.size()));
    const std::string_view form = field.substr(std::min(field.find(':'), field.size()));
    field.remove_suffix(form.size());
    const bool plain =
        !field.empty() && field.size() < 80 && field.find_first_of(":!={'\"") == std::string_view::npos;
    if (!plain) {
      add(format, {Kind::constant, token.line, 0, {"formatted_text", Value::Kind::name}});
      continue;
    }
    std::vector<Token> tokens = tokenize(field);
    for (Token& inner : tokens) inner.line = token.line;
    Node value = ExpressionParser(tokens, depth_).whole();
    if (!form.empty())
      value = make(Kind::binary, token.line, "%",
                   make(Kind::constant, token.line, "%" + std::string(form.substr(1))), std::move(value));
    add(format, std::move(value));
  }
  add(format, {Kind::constant, token.line, 0, text_of(rest)});
}

Node ExpressionParser::strings() {
  Node format = make(Kind::format, ahead().line, "");
  while (peek().kind == Token::Kind::text || peek().kind == Token::Kind::format)
    add_pieces(format, tokens_[next_++]);
  return format.parts.size() == 1 ? std::move(format.parts[0]) : std::move(format);
}

Node ExpressionParser::atom() {
  const Token& token = peek();
  const auto constant = [&](Value value) { return Node{Kind::constant, token.line, 0, std::move(value)}; };
  if (token.kind == Token::Kind::text || token.kind == Token::Kind::format) return strings();
  if (token.kind == Token::Kind::number) return constant(number_of(tokens_[next_++]));
  if (accept("?")) return constant({"?", Value::Kind::none});
  if (accept("None")) return constant({});
  if (accept("...")) return constant({"", Value::Kind::ellipsis});
  if (accept("True") || accept("False")) return constant(token.is("True"));
  if (token.nesting() <= 0) return make(Kind::name, token.line, identifier());
  accept(token.value);
  return bracketed(token);
}

Node parse_expression(std::string_view text) { return ExpressionParser(tokenize(text)).whole(); }

bool any_in(const Node& node, const std::function<bool(const Node&)>& test) {
  return test(node) || std::ranges::any_of(node.parts, [&](const Node& part) { return any_in(part, test); });
}

}  // namespace convolt::source

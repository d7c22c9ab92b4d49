#include "host/import/layers/syntax.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "host/base/error.hpp"

namespace convolt::layers {
namespace {

using Kind = Syntax::Kind;

constexpr int max_depth = 64;

// Methods that return their module, with the same shapes.
constexpr std::array<std::string_view, 8> moves{"to",    "cuda", "cpu",   "eval",
                                                "train", "half", "float", "double"};

Syntax of_size(Size size) { return {.kind = Kind::size, .size = std::move(size)}; }
Syntax of_real(double real) { return {.kind = Kind::real, .real = real}; }

Syntax number(const Token& token) {
  std::string digits(token.value);
  std::erase(digits, '_');
  const char* end = digits.data() + digits.size();
  const auto reads = [&](auto& value) {
    const auto [stop, error] = std::from_chars(digits.data(), end, value);
    return error == std::errc{} && stop == end;
  };
  if (std::int64_t whole = 0; reads(whole)) return of_size(whole);
  if (double real = 0; digits.find_first_of(".eE") != std::string::npos && reads(real)) return of_real(real);
  throw input_error("line {}: '{:.40}' is not a number, or is too large", token.line, token.value);
}

Syntax power(const Syntax& a, const Syntax& b) {
  if (a.kind == Kind::real || b.kind == Kind::real || b.as_size().number() < 0) {
    return of_real(std::pow(a.as_real(), b.as_real()));
  }
  if (b.size.number() > 63) throw input_error("the power {} is too large", b.size.number());
  return of_size(product(Sizes(b.size.number(), a.as_size())));
}

Syntax calculate(const Token& sign, const Syntax& a, const Syntax& b) try {
  if (sign.is("**")) return power(a, b);
  if (sign.is("/") || a.kind == Kind::real || b.kind == Kind::real) {
    const double x = a.as_real();
    const double y = b.as_real();
    if (sign.is("+") || sign.is("-")) return of_real(sign.is("+") ? x + y : x - y);
    if (sign.is("*")) return of_real(x * y);
    if (y == 0) throw input_error("division by zero");
    return of_real(sign.is("/") ? x / y : sign.is("//") ? std::floor(x / y) : x - std::floor(x / y) * y);
  }
  const Size x = a.as_size();
  const Size y = b.as_size();
  if (sign.is("+") || sign.is("-")) return of_size(sign.is("+") ? x + y : x - y);
  return of_size(sign.is("*") ? x * y : sign.is("//") ? x / y : x - x / y * y);
} catch (const InputError& error) {
  throw input_error("line {}: at '{}': {}", sign.line, sign.value, error.what());
}

/// Calls that only convert a value.
Syntax converted(Syntax call) {
  if (call.items.size() != 1) return call;
  const Syntax& value = call.items[0];
  if (value.kind == Kind::list && (call.text == "Size" || call.text == "tuple")) return value;
  if (call.text == "float" && value.kind == Kind::text && (value.text == "inf" || value.text == "-inf")) {
    return of_real(value.text == "inf" ? HUGE_VAL : -HUGE_VAL);
  }
  if (call.text != "int") return call;
  if (value.kind != Kind::real) return value;
  if (!(std::abs(value.real) < 0x1p62)) throw input_error("line {}: {} is too large", call.line, value.real);
  return of_size(static_cast<std::int64_t>(value.real));
}

/// The work of copying a value, which is refused if it would lie too deep.
std::size_t bulk(const Syntax& value, int depth) {
  if (depth > max_depth) throw input_error("line {}: more than {} levels are nested", value.line, max_depth);
  std::size_t total = 1 + (value.text.size() + value.key.size()) / sizeof(Syntax);
  for (const Syntax& item : value.items) total += bulk(item, depth + 1);
  return total;
}

}  // namespace

Size Syntax::as_size() const {
  if (kind == Kind::name) return letter(text);
  if (kind != Kind::size) throw input_error("a whole number is needed, not {}", describe());
  return size;
}

double Syntax::as_real() const {
  if (kind == Kind::real) return real;
  if (kind == Kind::name && text == "inf") return HUGE_VAL;
  if (kind != Kind::size || !size.known()) throw input_error("a number is needed, not {}", describe());
  return static_cast<double>(size.number());
}

std::string Syntax::describe() const {
  if (kind == Kind::none) return "None";
  if (kind == Kind::flag) return size == 1 ? "True" : "False";
  if (kind == Kind::size) return to_string(size);
  if (kind == Kind::real) return fmt::format("{:#}", real);
  if (kind == Kind::list) return fmt::format("a list of {}", items.size());
  return fmt::format("'{:.60}{}'", text, kind == Kind::call ? "(...)" : "");
}

bool Parser::accept(std::string_view word) {
  if (!peek().is(word)) return false;
  ++next_;
  return true;
}

void Parser::skip_statement() {
  int open = 0;
  int line = peek().line;
  for (; peek().kind != Token::Kind::end && (open > 0 || peek().line == line); ++next_) {
    if (open == 0 && peek().is(";")) return;
    open += peek().nesting();
    line = peek().line;
  }
}

std::pair<std::string, std::size_t> Parser::peek_path() const {
  if (peek().kind != Token::Kind::name) return {};
  std::string path(peek().value);
  std::size_t length = 1;
  for (; peek(length).is(".") && peek(length + 1).kind == Token::Kind::name; length += 2) {
    path.append(".").append(peek(length + 1).value);
  }
  return {path, length};
}

void Parser::unexpected() const {
  if (peek().kind == Token::Kind::end)
    throw input_error("line {}: the text ends where more is needed", peek().line);
  throw input_error("line {}: '{:.40}' is not expected here", peek().line, peek().source);
}

bool Parser::at_label() const { return peek().is("(") && peek(2).is(")") && peek(3).is(":"); }

bool Parser::at_call() const {
  return peek().is("(") && peek().line == tokens_[next_ - 1].line && !at_label();
}

Syntax Parser::item() {
  std::string label;
  if (at_label()) {
    label = peek(1).value;
    skip(4);
  }
  const int line = peek().line;
  Syntax value = binary(0);
  value.line = line;
  value.labelled = !label.empty();
  value.key = std::move(label);
  return value;
}

std::vector<Syntax> Parser::items(std::string_view close) {
  const Token& open = tokens_[next_ - 1];
  std::vector<Syntax> values;
  while (!accept(close)) {
    if (peek().kind == Token::Kind::end)
      throw input_error("line {}: this '{}' is never closed", open.line, open.value);
    if (peek().kind == Token::Kind::name && peek(1).is("=")) {
      const std::string_view key = peek().value;
      skip(2);
      values.emplace_back(item()).key = key;
    } else if (accept("*")) {
      Syntax list = item();
      if (list.kind != Kind::list)
        throw input_error("line {}: '*' needs a list, not {}", list.line, list.describe());
      std::ranges::move(list.items, std::back_inserter(values));
    } else {
      values.push_back(item());
    }
    if (accept(",") || peek().is(close) || at_label() || peek().kind == Token::Kind::end) continue;
    throw input_error("line {}: ',' or '{}' is needed before '{:.40}', for the '{}' of line {}", peek().line,
                      close, peek().source, open.value, open.line);
  }
  return values;
}

Syntax Parser::binary(int level) {
  if (level == 2) return unary();
  const auto continues = [&](const Token& sign) {
    return level == 0 ? sign.is("+") || sign.is("-")
                      : sign.is("*") || sign.is("/") || sign.is("//") || sign.is("%");
  };
  Syntax value = binary(level + 1);
  while (continues(peek())) {
    const Token& sign = tokens_[next_++];
    value = calculate(sign, value, binary(level + 1));
  }
  return value;
}

Syntax Parser::unary() {
  if (++depth_ > max_depth)
    throw input_error("line {}: more than {} levels are nested", peek().line, max_depth);
  const Token& first = peek();
  Syntax value = accept("-") || accept("+") ? calculate(first, of_size(0), unary()) : primary();
  if (const Token& sign = peek(); accept("**")) value = calculate(sign, value, unary());
  --depth_;
  return value;
}

Syntax Parser::primary() {
  const Token& token = peek();
  if (accept("?")) return {.text = "?"};
  if (accept("None")) return {};
  if (accept("True") || accept("False")) return {.kind = Kind::flag, .size = token.is("True") ? 1 : 0};
  if (token.kind == Token::Kind::name) return named();
  if (token.kind == Token::Kind::number || token.kind == Token::Kind::text) {
    ++next_;
    return token.kind == Token::Kind::number ? number(token)
                                             : Syntax{.kind = Kind::text, .text = std::string(token.value)};
  }
  if (!accept("(") && !accept("[")) unexpected();
  Syntax list{.kind = Kind::list, .items = items(token.is("(") ? ")" : "]")};
  const bool only_groups = token.is("(") && list.items.size() == 1 && !tokens_[next_ - 2].is(",");
  return only_groups ? std::move(list.items[0]) : std::move(list);
}

Syntax Parser::named() {
  const auto [path, length] = peek_path();
  Syntax value{.kind = Kind::name, .text = std::string(peek(length - 1).value), .line = peek().line};
  skip(length);
  const auto variable = variables_.find(path);
  if (!at_call()) return variable == variables_.end() ? std::move(value) : recall(variable->second);

  // A member that is called: this is the body of a `forward`.
  if (path.starts_with("self.")) throw Unordered{};
  skip(1);
  value.kind = Kind::call;
  value.items = items(")");
  // A layer that is applied to a tensor: Keras's functional style.
  if (at_call()) throw Unordered{};
  while (peek().is(".") && std::ranges::count(moves, peek(1).value) > 0 && peek(2).is("(")) {
    skip(2);
    for (int open = 0; peek().kind != Token::Kind::end && (open += tokens_[next_++].nesting()) > 0;) {
    }
  }
  return converted(std::move(value));
}

Syntax Parser::recall(Variable& variable) {
  copied_ += bulk(variable.value, depth_);
  if (copied_ > max_tokens)
    throw input_error("line {}: the variables expand to more than {} values", peek().line, max_tokens);
  variable.used = true;
  return variable.value;
}

Syntax parse_expression(std::string_view text) try {
  const std::vector<Token> tokens = tokenize(text);
  Parser parser(tokens);
  Syntax value = parser.item();
  if (parser.peek().kind != Token::Kind::end) parser.unexpected();
  return value;
} catch (const Unordered&) {
  throw input_error("'{:.60}' is not one layer or value", text);
}

}  // namespace convolt::layers

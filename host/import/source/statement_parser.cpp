// Python's statements, read as leniently as a paste needs.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/import/source/expression_parser.hpp"

namespace convolt::source {
namespace {

class StatementParser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  /// The top level may be at any indent, and may have prose between its parts.
  std::vector<Node> text() {
    Node all = make(Kind::block, 1, "");
    while (ahead().kind != Token::Kind::end) line(all);
    std::vector<Node> statements;
    for (Node& node : all.parts) {
      const bool guards_main = node.is(Kind::choice) && node[0].is(Kind::binary) &&
                               node[0][0].text() == "__name__" && node[1].is(Kind::block);
      const bool is_method = node.is(Kind::function) && !node[1].parts.empty() && node[1][0].text() == "self";
      if (guards_main) {
        std::ranges::move(node.parts[1].parts, std::back_inserter(statements));
      } else if (is_method && !statements.empty() && statements.back().is(Kind::type)) {
        // A web page often loses the indent of a class's methods.
        statements.back().parts[0].parts.push_back(std::move(node));
      } else {
        statements.push_back(std::move(node));
      }
    }
    return statements;
  }

 private:
  void start_line() {
    line_start_ = next_;
    brackets_ = 0;
  }

  void line(Node& block) {
    start_line();
    const std::size_t start = next_;
    const std::size_t count = block.parts.size();
    try {
      compound(block);
    } catch (const InputError& error) {
      block.parts.resize(count);
      block.parts.push_back(broken(start, error.what()));
    }
  }

  /// Passes over the line at `start`, with its block or the lines that its brackets seem to span.
  Node broken(std::size_t start, const char* message) {
    const Token& first = tokens_[start];
    const bool has_block = first.kind == Token::Kind::name &&
                           is_among(first.value, "class def if elif else for while with try except");
    int open = 0;
    for (next_ = start; ahead().kind != Token::Kind::end; open += tokens_[next_++].nesting()) {
      if (next_ == start || !ahead().starts_line()) continue;
      const bool defines = ahead().is("class") || ahead().is("def");
      const bool continues = ahead().indent > first.indent ? first.is("class") || first.is("def") ||
                                                                 (!defines && (has_block || open > 0))
                                                           : open > 0 && ahead().nesting() < 0;
      if (!continues) break;
    }
    Node node = make(Kind::broken, first.line, message);
    for (std::size_t i = start; i < next_;) {
      const std::size_t from = i;
      if (tokens_[i++].kind != Token::Kind::name) continue;
      const int line = tokens_[from].line;
      Node path = make(Kind::name, line, std::string(tokens_[from].value.substr(0, longest_text)));
      for (; tokens_[i].is(".") && tokens_[i + 1].kind == Token::Kind::name && path.height < 8; i += 2)
        path = make(Kind::attribute, line, std::string(tokens_[i + 1].value.substr(0, longest_text)),
                    std::move(path));
      const bool defined = from == start + 1 && (first.is("def") || first.is("class"));
      if (defined || (tokens_[from].starts_line() &&
                      (tokens_[i].is("=") || tokens_[i].is("+=") || tokens_[i].is(",")))) {
        add(node, make(Kind::assign, line, defined ? std::string(first.value) : "", Node{}, std::move(path)));
      } else if (tokens_[i].is("(")) {
        add(node, make(Kind::call, line, "", std::move(path)));
      }
    }
    return node;
  }

  /// Whether the next line is indented more than the one that `header` starts.
  bool is_deeper(const Token& header) const {
    const Token& token = ahead();
    if (token.kind == Token::Kind::end) return false;
    if ((token.indent > header.indent) != (token.blanks > header.blanks))
      throw input_error("line {}: its indent mixes tabs and spaces unlike line {}'s; use one or the other",
                        token.line, header.line);
    return token.indent > header.indent;
  }

  Node suite(const Token& header) {
    const Nested nested(*this);
    expect(":");
    Node block = make(Kind::block, header.line, "");
    if (!at_end()) {
      simple(block);
      return block;
    }
    while (is_deeper(header)) line(block);
    if (block.parts.empty() && !header.is("class"))
      throw input_error("line {}: the lines after it have lost their indent", header.line);
    for (const Node& statement : block.parts) block.height = std::max(block.height, statement.height + 1);
    return block;
  }

  /// Passes `word`, if it starts the next line under `header`.
  bool clause(const Token& header, std::string_view word) {
    start_line();
    return ahead().indent == header.indent && accept(word);
  }

  Node branches(const Token& header) {
    const Nested nested(*this);
    const int line = ahead().line;
    Node condition = expression();
    Node taken = suite(header);
    Node other = clause(header, "elif") ? make(Kind::block, line, "", branches(header)) : otherwise(header);
    return make(Kind::choice, line, "", std::move(condition), std::move(taken), std::move(other));
  }

  Node otherwise(const Token& header) {
    return clause(header, "else") ? suite(header) : make(Kind::block, header.line, "");
  }

  Node definition(Node decorators) {
    const Token& header = ahead();
    const bool is_class = accept("class");
    if (!is_class) expect("def");
    std::string name = identifier();
    Node list = make(Kind::list, header.line, "");
    if (accept("(")) list = is_class ? arguments(std::move(list)) : parameters(")");
    if (accept("->")) expression();
    Node body = suite(header);
    return make(is_class ? Kind::type : Kind::function, header.line, std::move(name), std::move(body),
                std::move(list), std::move(decorators));
  }

  void compound(Node& block) {
    const Token& header = ahead();
    const int line = header.line;
    Node decorators = make(Kind::list, line, "");
    for (; accept("@"); start_line()) add(decorators, expression());
    if (!decorators.parts.empty() || header.is("def") || header.is("class"))
      return add(block, definition(std::move(decorators)));
    if (accept("if")) return add(block, branches(header));
    if (accept("for") || accept("while")) {
      Node target = header.is("for") ? targets() : expression();
      if (header.is("for")) expect("in");
      Node iterable = header.is("for") ? expressions() : Node{};
      Node body = suite(header);
      return add(block, make(header.is("for") ? Kind::loop : Kind::repeat, line, "", std::move(target),
                             std::move(iterable), std::move(body), otherwise(header)));
    }
    if (accept("with")) {
      do {
        Node context = expression();
        if (accept("as")) add(block, make(Kind::assign, line, "", std::move(context), expression()));
      } while (accept(","));
      return splice(block, suite(header));
    }
    if (!accept("try")) return simple(block);
    // The model is taken to raise nothing.
    splice(block, suite(header));
    while (clause(header, "except")) {
      while (!at_end() && !peek().is(":")) ++next_;
      suite(header);
    }
    splice(block, otherwise(header));
    if (clause(header, "finally")) splice(block, suite(header));
  }

  static void splice(Node& block, Node inner) {
    for (Node& statement : inner.parts) add(block, std::move(statement));
  }

  /// In a layer list, one layer follows another with only a space between.
  void simple(Node& block) {
    while (true) {
      while (accept(";") || accept(",")) {
      }
      if (at_end()) return;
      small(block);
      if (!at_end() && !peek().is(";") && tokens_[next_ - 1].nesting() >= 0 && !tokens_[next_ - 1].is(","))
        unexpected();
    }
  }

  void skip_rest() {
    while (!at_end() && !peek().is(";")) brackets_ += tokens_[next_++].nesting();
    if (brackets_ != 0) unexpected();
  }

  std::string dotted_name() {
    std::string path;
    while (accept(".") || accept("...")) path = ".";
    if (peek().is("import")) return path;
    for (path += identifier(); path.size() < longest_text && accept(".");) path += "." + identifier();
    return path;
  }

  void imports(Node& block) {
    const int line = ahead().line;
    const std::string from = accept("from") ? dotted_name() + "." : "";
    expect("import");
    if (accept("*")) return;
    const bool bracketed = accept("(");
    do {
      if (peek().is(")")) break;
      std::string path = dotted_name();
      const bool renamed = accept("as");
      if (!renamed) path.resize(std::min(path.find('.'), path.size()));
      Node name = make(Kind::name, line, renamed ? identifier() : path);
      add(block, make(Kind::import, line, from + path, std::move(name)));
    } while (accept(","));
    if (bracketed) expect(")");
  }

  void small(Node& block) {
    const Token& first = peek();
    const int line = first.line;
    const auto ends = [&] { return at_end() || peek().is(";"); };
    if (first.is("import") || first.is("from")) return imports(block);
    if (accept("pass")) return add(block, make(Kind::block, line, ""));
    if (first.is("print") && !ahead(1).is("=")) {
      // What is printed does not matter, and may be Python 2's, or a notebook's last words.
      ++next_;
      if (!accept("(")) skip_rest();
      while (brackets_ > 0 && !at_end()) brackets_ += tokens_[next_++].nesting();
      if (brackets_ > 0) throw input_error("line {}: this '(' is never closed", line);
      return add(block, make(Kind::block, line, ""));
    }
    if (accept("return") || accept("break") || accept("continue"))
      return add(block, make(Kind::jump, line, std::string(first.value), ends() ? Node{} : expressions()));
    if (accept("raise") || accept("assert")) {
      add(block, make(Kind::raise, line, "", first.is("assert") ? expression() : Node{}));
      return skip_rest();
    }
    if (accept("del")) return add(block, make(Kind::assign, line, "del", Node{}, expressions()));
    if (accept("global") || accept("nonlocal")) {
      Node names = make(Kind::outer, line, std::string(first.value));
      do {
        add(names, make(Kind::name, line, identifier()));
      } while (accept(","));
      return add(block, std::move(names));
    }
    if (first.is("..."))
      throw input_error("line {}: '...' stands for code that is left out; paste all of the model", line);
    assignment(block, expressions());
  }

  void assignment(Node& block, Node first) {
    const int line = first.line;
    const Token& sign = peek();
    if (sign.kind == Token::Kind::symbol && is_among(sign.value, "+= -= *= /= //= %= **= @= &= |=")) {
      ++next_;
      return add(block, make(Kind::augment, line, std::string(sign.value.substr(0, sign.value.size() - 1)),
                             std::move(first), expressions()));
    }
    const bool annotated = accept(":");
    if (annotated) expression();
    std::vector<Node> targets;
    Node field = make(Kind::parameter, line, first.text(), Node{});
    if (annotated && first.is(Kind::name)) add(block, std::move(field));
    if (annotated && !peek().is("=")) return;
    while (accept("=")) targets.push_back(std::exchange(first, expressions()));
    if (targets.empty()) return add(block, std::move(first));
    Node node = make(Kind::assign, line, "", std::move(first));
    for (Node& target : targets) add(node, std::move(target));
    add(block, std::move(node));
  }
};

}  // namespace

std::vector<Node> parse_statements(std::span<const Token> tokens) { return StatementParser(tokens).text(); }

}  // namespace convolt::source

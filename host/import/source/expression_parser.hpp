#pragma once

#include "host/import/source/syntax.hpp"

namespace convolt::source {

/// Python's expressions, with `?` for a size and the labels of a printed model. Errors are InputErrors.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::span<const Token> tokens, int depth = 0) : tokens_(tokens), depth_(depth) {}

  /// Expressions with commas between, up to the end of the tokens.
  Node whole();

 protected:
  using Kind = Node::Kind;

  /// Counts one level of nesting while it lives.
  class Nested {
   public:
    explicit Nested(ExpressionParser& parser);
    ~Nested() { --depth_; }

   private:
    int& depth_;
  };

  const Token& ahead(std::size_t count = 0) const {
    return tokens_[std::min(next_ + count, tokens_.size() - 1)];
  }

  /// The next token. Outside brackets, the end of a line is the end.
  const Token& peek() const;
  bool at_end() const { return peek().kind == Token::Kind::end; }
  bool at_label() const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string identifier();
  [[noreturn]] void unexpected() const;

  template <class... Parts>
  Node make(Kind kind, int line, std::string text, Parts... parts) const {
    Node node{kind, line, 0, std::move(text)};
    (add(node, std::move(parts)), ...);
    return node;
  }
  static void add(Node& node, Node part);

  Node expression();
  Node expressions();  ///< With commas between, they are a tuple.
  Node targets();
  Node parameters(std::string_view close);
  Node arguments(Node call);  ///< Adds those up to the ')' of a '(' that has been passed.

  std::span<const Token> tokens_;
  std::size_t next_ = 0;
  std::size_t line_start_ = 0;  ///< The token that starts the line being read.
  int brackets_ = 0;

 private:
  Node item();
  Node binary(int least_level);
  std::string binary_operator();
  Node unary();
  Node trailers(Node value);
  Node subscript();
  Node atom();
  Node strings();
  void add_pieces(Node& format, const Token& token) const;
  Node bracketed(const Token& open);
  Node comprehension(const char* kind, Node element);
  bool more_until(std::string_view close, const Token& open, bool first);

  int depth_;
};

}  // namespace convolt::source

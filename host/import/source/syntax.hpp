// The syntax tree of pasted Python.
#pragma once

#include "host/import/layers/value.hpp"
#include "host/import/source/tokens.hpp"

namespace convolt::source {

using layers::is_among;
using layers::Value;

/// The longest string, name or dotted name.
constexpr std::size_t longest_text = 1000;

struct Node {
  /// Each comment gives the text, in quotes, and the parts. One that is left out is `nothing`.
  enum class Kind {
    nothing,
    constant,       // value
    name,           // "name"
    format,         // the pieces of an f-string
    tuple,          // items
    list,           // items; also a set
    dict,           // tuples of key and value, or `keywords`
    comprehension,  // "list", "dict" or "generator": element, then a `loop` or a condition for each clause
    attribute,      // "name": object
    index,          // object, index
    slice,          // start, stop, step
    call,           // callee, arguments
    keyword,        // "name": value
    label,          // "name": a layer, as print(model) shows it
    star,           // sequence
    keywords,       // the dict after **
    unary,          // "operator": operand
    binary,         // "operator": left, right
    choice,         // condition, if true, if false: as an expression or, with blocks, a statement
    block,          // statements
    assign,         // value, targets
    augment,        // "operator": target, value
    loop,           // target, iterable, block, else-block
    repeat,         // condition, nothing, block, else-block
    jump,           // "return", "break" or "continue": value
    raise,          // the condition of an assert
    function,       // "name": block, list of parameters, list of decorators
    parameter,      // "name", "*name" or "**name": default. Also a field of a class
    type,           // "name": block, list of bases, list of decorators
    import,         // "dotted name": the name that it gets
    outer,          // "global" or "nonlocal": names
    broken,         // "message": the calls and assignments that show among its words
  };

  Kind kind = Kind::nothing;
  int line = 0;
  int height = 0;
  Value value;
  std::vector<Node> parts;

  bool is(Kind other) const { return kind == other; }
  bool is_statement() const { return kind >= Kind::block || (is(Kind::choice) && parts[1].is(Kind::block)); }
  const std::string& text() const { return value.text; }
  const Node& operator[](std::size_t index) const { return parts[index]; }

  /// The last word of a call's callee, as "Conv2d" in `nn.Conv2d(...)`. Else empty.
  std::string_view callee() const {
    return is(Kind::call) && (parts[0].is(Kind::name) || parts[0].is(Kind::attribute))
               ? std::string_view(parts[0].text())
               : "";
  }
};

/// Whether `test` holds for a node or anything in it.
bool any_in(const Node& node, const std::function<bool(const Node&)>& test);

/// The statements of a text. One that is not Python is `broken`, and the rest are still read.
std::vector<Node> parse_statements(std::span<const Token> tokens);

/// Text that is one expression. Throws InputError if it is not.
Node parse_expression(std::string_view text);

}  // namespace convolt::source

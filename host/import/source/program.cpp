#include "host/import/source/program.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/import/layers/catalog.hpp"

namespace convolt::source {
namespace {

/// 0 for an unknown name, 1 for wrong arguments, and 2 for a valid call.
int sense(const Node& call, Dialect dialect) {
  const layers::Callable* layer = layers::find_layer(call.callee(), dialect);
  if (!layer) return 0;
  std::vector<layers::Argument> given;
  for (const Node& part : std::span(call.parts).subspan(1)) {
    if (part.is(Node::Kind::star) || part.is(Node::Kind::keywords)) return 2;
    given.push_back({part.is(Node::Kind::keyword) ? part.text() : "",
                     part.is(Node::Kind::constant) ? part.value : Value()});
  }
  return layer->signature->accepts(given, layer->lazy) ? 2 : 1;
}

/// `print(model)` shows a class's layers in the order in which they were made, and a Sequential's as they
/// run.
bool is_printed_class(std::span<const Token> tokens) {
  std::vector<std::string_view> callees;
  for (std::size_t i = 0; i + 4 < tokens.size(); ++i) {
    const bool is_label =
        tokens[i].is("(") && tokens[i].starts_line() && (tokens[i + 3].is(":") || tokens[i + 2].is("-"));
    if (is_label && (callees.empty() ? tokens[i + 1].kind == Token::Kind::name
                                     : callees.back() != "Sequential" || !tokens[i + 3].is(":")))
      return tokens[i + 3].is(":") || tokens[i + 4].is(")");
    if (tokens[i].nesting() > 0) callees.push_back(i > 0 ? tokens[i - 1].value : "");
    if (tokens[i].nesting() < 0 && !callees.empty()) callees.pop_back();
  }
  return false;
}

/// Every printed layer, one a line.
std::string printed_layers(std::span<const Token> tokens) {
  std::string text;
  for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
    if (tokens[i].kind != Token::Kind::name || !tokens[i + 1].is("(") ||
        !layers::is_layer_name(tokens[i].value))
      continue;
    text.append("\n  ").append(tokens[i].source);
    // Without its label, a printed layer would pass for source that means the defaults.
    const std::vector<std::string_view> unknown = layers::unprinted_arguments(tokens[i].value);
    int open = 0;
    do {
      const bool spaced = tokens[i++].is(",");
      text.append(spaced && tokens[i].nesting() >= 0 ? " " : "").append(tokens[i].source);
      open += tokens[i].nesting();
    } while (open > 0 && i + 1 < tokens.size());
    for (const std::string_view name : unknown) text.insert(text.size() - 1, fmt::format(", {}=?", name));
  }
  return text;
}

}  // namespace

Dialect infer_dialect(std::span<const Node> statements, std::span<const Token> tokens) {
  int lead = 0;
  for (const Node& statement : statements) {
    if (statement.is(Node::Kind::broken)) continue;
    any_in(statement, [&](const Node& node) {
      // torchvision's transforms have the names of Keras's layers.
      const bool is_transform = node.is(Node::Kind::call) && node[0].is(Node::Kind::attribute) &&
                                is_among(node[0][0].text(), "transforms T A v2");
      if (!node.callee().empty() && !is_transform)
        lead += sense(node, Dialect::keras) - sense(node, Dialect::torch);
      return false;
    });
  }
  if (lead != 0) return lead > 0 ? Dialect::keras : Dialect::torch;
  for (std::size_t i = 0; i + 2 < tokens.size(); ++i) {
    if (tokens[i].is("keras")) return Dialect::keras;
    if (tokens[i].is("add") && tokens[i + 1].is("(") && i > 1 && !tokens[i - 2].is("torch"))
      return Dialect::keras;
    if (!tokens[i + 1].is(".")) continue;
    if ((tokens[i].is("tf") || tokens[i].is("layers")) && !tokens[i + 2].is("append")) return Dialect::keras;
    if (tokens[i].is("torch") || tokens[i].is("nn")) return Dialect::torch;
  }
  return Dialect::torch;
}

void refuse_printouts(std::span<const Token> tokens) {
  const auto has = [&](const auto& test) { return std::ranges::adjacent_find(tokens, test) != tokens.end(); };
  const bool has_source = has([](const Token& a, const Token& b) {
    return (a.starts_line() && (a.is("class") || a.is("def"))) ||
           (b.is("(") && (a.is("Model") || a.is("add"))) || ((a.is("=") || a.is(".")) && b.is("Sequential"));
  });
  if (has_source) return;
  if (has([](const Token& a, const Token& b) { return a.is("Output") && b.is("Shape"); })) {
    throw input_error(
        "this is a summary table, which does not show the layers' arguments, such as their kernels and "
        "strides; "
        "paste the source that makes the model");
  }
  if (is_printed_class(tokens)) {
    throw input_error(
        "this is what print(model) shows for a class. It leaves out forward, and so the order in which the "
        "layers run. "
        "Paste the class's source, or call convolt.plan(model) in Python, or put these layers in order, "
        "adding the "
        "activations, pools and Flatten() that forward calls:{}",
        printed_layers(tokens));
  }
}

Program::Program(std::span<const Token> words, std::optional<Dialect> chosen)
    : statements(parse_statements(words)),
      tokens(words.size()),
      dialect(chosen ? *chosen : infer_dialect(statements, words)) {
  for (const Node& statement : statements) {
    const bool is_class = statement.is(Node::Kind::type);
    const bool defines = is_class || statement.is(Node::Kind::function);
    any_in(statement, [&](const Node& node) {
      if (!node.is(Node::Kind::name) || (defines && node.text() == statement.text())) return false;
      used.insert(node.text());
      if (defines) used_in_definitions.insert(node.text());
      if (is_class) used_in_classes.insert(node.text());
      return false;
    });
  }
  // A definition may use one that follows it.
  for (int pass = 0; pass < 4; ++pass) {
    for (const Node& statement : statements) {
      if (!statement.is(Node::Kind::type) && !statement.is(Node::Kind::function)) continue;
      const auto names_maker = [&](const Node& node) {
        return node.is(Node::Kind::name) && makers.contains(node.text());
      };
      if (!makers.contains(statement.text()) && (makes_layers(statement) || any_in(statement, names_maker)))
        makers.insert(statement.text());
    }
  }
}

bool Program::makes_layers(const Node& node) const {
  return any_in(node, [&](const Node& each) {
    const std::string_view callee = each.callee();
    return !callee.empty() && (layers::find_layer(callee, dialect) || is_among(callee, "Sequential Model") ||
                               makers.contains(callee));
  });
}

}  // namespace convolt::source

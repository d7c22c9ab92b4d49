#include "host/import/layers/listing.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include "host/base/error.hpp"
#include "host/import/layers/catalog.hpp"

namespace convolt::layers {
namespace {

using Kind = Syntax::Kind;

constexpr std::size_t longest_name = 1000;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_call(const Syntax& value, std::string_view name) {
  return value.kind == Kind::call && value.text == name;
}

/// Classes have capitals, which tells layers from calls such as `torch.device(...)`.
bool holds_layers(const Syntax& value) {
  if (value.kind == Kind::list) return std::ranges::any_of(value.items, holds_layers);
  return value.kind == Kind::call && std::isupper(static_cast<unsigned char>(value.text[0])) != 0;
}

bool is_position(std::string_view label) {
  return label.find_first_not_of("0123456789") == std::string_view::npos;
}

class Reader {
 public:
  explicit Reader(std::span<const Token> tokens) : parser_(tokens) {}

  Listing read() && {
    while (parser_.peek().kind != Token::Kind::end) statement();
    for (auto& [name, variable] : parser_.variables()) {
      if (variable.used || !holds_layers(variable.value)) continue;
      if (!loose_.empty()) throw Unordered{};
      loose_.push_back(std::move(variable.value));
    }
    if (std::ranges::any_of(loose_, [](const Syntax& item) { return !is_position(item.key); }))
      throw Unordered{};
    if (loose_.size() == 1 && loose_[0].key.empty() && is_container(loose_[0])) {
      collect(children(loose_[0]), "");
    } else {
      collect(std::move(loose_), "");
    }
    return std::move(listing_);
  }

 private:
  void statement() {
    if (parser_.accept(",") || parser_.accept(";") || parser_.accept("return")) return;
    const auto [path, length] = parser_.peek_path();
    if (path == "class" || (path == "def" && is_among(parser_.peek(1).value, {"forward", "call"})))
      throw Unordered{};
    if (is_among(path, {"for", "while", "if", "with", "try"})) {
      throw input_error(
          "line {}: nothing is executed, so '{}' cannot be followed; paste what print(model) shows, or write "
          "the layers out",
          parser_.peek().line, path);
    }
    const bool is_docstring = parser_.peek().kind == Token::Kind::text;
    if (is_docstring || is_among(path, {"import", "from", "def", "print", "summary", "super"})) {
      parser_.skip_statement();
    } else if (length > 0 && parser_.peek(length).is("=")) {
      parser_.skip(length + 1);
      assign(path, parser_.item());
    } else if (length < 3 || !parser_.peek(length).is("(") || !method(path, length)) {
      loose_.push_back(parser_.item());
    }
  }

  void assign(const std::string& name, Syntax value) {
    // A member made by a function is a block of layers that the text does not show.
    if (name.starts_with("self.") && value.kind == Kind::call && !holds_layers(value)) throw Unordered{};
    const auto owner = parser_.variables().find(name.substr(0, name.find('.')));
    if (owner != parser_.variables().end() && owner->first != name && holds_layers(owner->second.value) &&
        !name.ends_with(".trainable") && !name.ends_with(".requires_grad")) {
      throw input_error(
          "line {}: nothing is executed, so '{}' cannot be set; give it to the layer's constructor",
          value.line, name);
    }
    const auto old = parser_.variables().find(name);
    if (old != parser_.variables().end() && !old->second.used && holds_layers(old->second.value)) {
      throw input_error("line {}: '{}' is given a second set of layers; keep the one to plan", value.line,
                        name);
    }
    parser_.variables().insert_or_assign(name, Parser::Variable{std::move(value)});
  }

  /// False if the call is not one of a model's methods.
  bool method(const std::string& path, std::size_t length) {
    const std::string_view name = parser_.peek(length - 1).value;
    if (is_among(name, {"summary", "compile", "fit", "evaluate", "save", "load_weights", "load_state_dict",
                        "eval", "train", "to", "cuda", "manual_seed"})) {
      parser_.skip_statement();
      return true;
    }
    if (!is_among(name, {"add", "append", "add_module", "build"})) return false;
    const int line = parser_.peek().line;
    parser_.skip(length + 1);
    std::vector<Syntax> arguments = parser_.items(")");
    if (arguments.size() != (name == "add_module" ? 2U : 1U)) {
      throw input_error("line {}: {} is given {} arguments", line, name, arguments.size());
    }
    if (name == "build") {
      listing_.built_shape = std::move(arguments[0]);
      return true;
    }
    const std::string owner = path.substr(0, path.rfind('.'));
    auto& [model, used] =
        parser_.variables().try_emplace(owner, Parser::Variable{{.kind = Kind::list}}).first->second;
    if (!is_container(model)) throw input_error("line {}: '{}' is not a Sequential", line, owner);
    arguments.back().key.clear();
    model.items.push_back(name == "add_module"
                              ? Syntax{.kind = Kind::list, .items = std::move(arguments), .line = line}
                              : std::move(arguments[0]));
    return true;
  }

  static bool is_container(const Syntax& value) {
    return value.kind == Kind::list || is_call(value, "Sequential");
  }

  /// The layers of a Sequential, however they were passed. Those that have names get them as keys.
  static std::vector<Syntax> children(Syntax& container) {
    std::vector<Syntax> found;
    for (Syntax& item : container.items) {
      if (item.kind == Kind::list && item.items.size() == 2 && item.items[0].kind == Kind::text) {
        found.emplace_back(std::move(item.items[1])).key = item.items[0].text;
      } else if (item.kind == Kind::list || is_call(item, "OrderedDict")) {
        std::ranges::move(children(item), std::back_inserter(found));
      } else if (item.key.empty() || item.labelled || is_call(container, "OrderedDict")) {
        found.push_back(std::move(item));
      } else if (!is_among(item.key, {"name", "trainable"})) {
        throw input_error("line {}: Sequential has no argument '{}'", item.line, item.key);
      }
    }
    return found;
  }

  void collect(std::vector<Syntax> items, const std::string& prefix) {
    std::set<std::string> names;
    for (Syntax& item : items) {
      item.key = prefix + (item.key.empty() ? std::to_string(names.size()) : item.key);
      if (item.key.size() > longest_name)
        throw input_error("line {}: a name has over {} characters", item.line, longest_name);
      if (!names.insert(item.key).second)
        throw input_error("line {}: two layers are named '{}'", item.line, item.key);
      if (is_container(item)) {
        collect(children(item), item.key + ".");
        continue;
      }
      if (item.kind != Kind::call) {
        throw input_error("line {}: a layer such as ReLU() is needed here, not {}", item.line,
                          item.describe());
      }
      if (std::ranges::any_of(item.items, &Syntax::labelled)) throw Unordered{};
      if (listing_.layers.size() == max_layers)
        throw input_error("a layer list has at most {} layers", max_layers);
      listing_.layers.push_back(std::move(item));
    }
  }

  Parser parser_;
  std::vector<Syntax> loose_;
  Listing listing_;
};

/// Every call in the text that looks like a layer, one a line.
std::string layers_in(std::span<const Token> tokens) {
  std::string text;
  for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
    if (tokens[i].kind != Token::Kind::name || !tokens[i + 1].is("(") || !is_layer_name(tokens[i].value))
      continue;
    text.append("\n  ").append(tokens[i].source);
    // Without its label, a printed layer would pass for source that means the defaults.
    const bool is_printed = i > 1 && tokens[i - 2].is(")") && tokens[i - 1].is(":");
    const std::vector<std::string_view> unknown = unprinted_arguments(is_printed ? tokens[i].value : "");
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

/// `print` abbreviates a ModuleList as "(0-2): 3 x ...", which no Sequential does.
bool has_module_list(std::span<const Token> tokens) {
  return std::ranges::any_of(
      tokens, [](const Token& token) { return token.is("ModuleList") || token.is("ModuleDict"); });
}

std::optional<Dialect> hint_in(std::span<const Token> tokens) {
  for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
    if (tokens[i].is("keras") || (tokens[i].is("add") && tokens[i + 1].is("("))) return Dialect::keras;
    if (!tokens[i + 1].is(".")) continue;
    if (is_among(tokens[i].value, {"tf", "layers"}) && !tokens[i + 2].is("append")) return Dialect::keras;
    if (is_among(tokens[i].value, {"torch", "nn"})) return Dialect::torch;
  }
  return {};
}

}  // namespace

Listing read_listing(std::string_view text) {
  const std::vector<Token> tokens = tokenize(text);
  try {
    if (has_module_list(tokens)) throw Unordered{};
    Listing listing = Reader(tokens).read();
    listing.hint = hint_in(tokens);
    return listing;
  } catch (const Unordered&) {
    throw input_error(
        "this model is not one Sequential, so the text does not show in what order its layers run. Export it "
        "to ONNX (torch.onnx.export, or model.export in Keras), or put these layers in order, adding the "
        "activations, pools and Flatten() that its code calls:{}",
        layers_in(tokens));
  }
}

}  // namespace convolt::layers

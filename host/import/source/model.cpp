#include "host/import/source/model.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace convolt::source {
namespace {

using Role = Module::Role;

bool is_loss(std::string_view name) {
  return name.find("Loss") != std::string_view::npos || name.find("loss") != std::string_view::npos;
}

std::string class_name(const Object& object) {
  return object.outer && object.outer->node ? object.outer->node->text() : "";
}

/// The variable that an expression passes through layers, as `x` in `F.relu(conv(x)).flatten(1)`.
std::string innermost_variable(const Node& node) {
  if (node.is(Node::Kind::name)) return node.text();
  if (node.is(Node::Kind::call) && node[0].is(Node::Kind::attribute) && node[0][0].is(Node::Kind::call))
    return innermost_variable(node[0][0]);
  if (node.is(Node::Kind::call) && node.parts.size() > 1 && !node[1].is(Node::Kind::constant))
    return innermost_variable(node[1]);
  return node.parts.empty() ? "" : innermost_variable(node[0]);
}

class Finder {
 public:
  Finder(const Program& program, Interpreter& interpreter) : program_(program), interpreter_(interpreter) {}

  Model find() && {
    for (const Node& statement : program_.statements) run(statement);
    model_.root = choose();
    if (!model_.root) refuse();
    if (failure_of(model_.root->spoiled)) interpreter_.raise(model_.root->spoiled);
    for (const auto& [statement, failure] : mistakes_) {
      if (belongs_to_model(*statement)) interpreter_.raise(failure);
    }
    return std::move(model_);
  }

 private:
  struct Outcome {
    const Node* statement;
    Value value;
  };

  static Value mistake(const InputError& error) {
    Value value("", Value::Kind::name);
    value.held = std::make_shared<Failure>(
        Failure{.message = error.what(), .mistake = !dynamic_cast<const Unsupported*>(&error)});
    return value;
  }

  void run(const Node& statement) {
    const int calls = interpreter_.outer_calls();
    try {
      // A body may be pasted without its `def`.
      const Node& own = statement.is(Node::Kind::jump) ? statement[0] : statement;
      const Value value = interpreter_.run(own);
      if (!own.is_statement()) listed_.push_back({&own, value});
      if (value.is(Value::Kind::tensor) && !interpreter_.declared_input(value)) last_tensor_ = value;
      if (failure_of(value) && statement.is(Node::Kind::assign)) unknowns_.push_back({&statement, value});
    } catch (const InputError& error) {
      interpreter_.check_steps();
      mistakes_.push_back({&statement, mistake(error)});
    }
    if (interpreter_.outer_calls() > calls) callers_.push_back(&statement);
  }

  /// Whether a statement that failed may have been part of the model.
  bool belongs_to_model(const Node& statement) const {
    const bool is_broken = statement.is(Node::Kind::broken);
    const bool breaks_definition =
        is_broken && !statement.parts.empty() && is_among(statement[0].text(), "class def");
    if (breaks_definition) return program_.makes_layers(statement);
    if (is_list_) return true;
    if (from_definition_ || !class_name(*model_.root).empty()) return false;
    const std::vector<Object*>& modules = interpreter_.modules();
    return program_.makes_layers(statement) || (is_broken && statement.line > modules.front()->module->line &&
                                                statement.line < modules.back()->module->line);
  }

  const Value* global(const std::string& name) const { return interpreter_.globals().members.find(name); }

  /// The last variable that holds it.
  std::string variable_of(const Object* object) const {
    std::string found;
    for (const auto& [name, value] : interpreter_.globals().members.entries()) {
      if (object_of(value) == object) found = name;
    }
    return found;
  }

  /// The modules from the `first` on that stand on their own, and are more than one layer.
  std::vector<Object*> candidates(std::size_t first = 0) const {
    std::vector<Object*> found;
    for (Object* object : std::span(interpreter_.modules()).subspan(first)) {
      const Module& module = *object->module;
      const bool is_whole = module.role == Role::sequential || module.role == Role::functional ||
                            !class_name(*object).empty() ||
                            (failure_of(object->spoiled) && module.role != Role::layer);
      if (is_whole && !module.is_part && !is_loss(class_name(*object))) found.push_back(object);
    }
    return found;
  }

  Object* choose() {
    if (Object* self = interpreter_.loose_self(); self && !has_classes()) {
      if (Object* root = from_loose_lines(*self)) return root;
    }
    const std::vector<Object*> made = candidates();
    const bool only_chains = std::ranges::all_of(made, [](const Object* each) {
      return each->module->role == Role::sequential && class_name(*each).empty();
    });
    if (Object* list = only_chains ? from_list(made) : nullptr) return list;
    for (const char* name : {"model", "net"}) {
      Object* named = global(name) ? object_of(*global(name)) : nullptr;
      if (named && named->module && std::ranges::count(made, named) > 0) return chosen(named, made);
    }
    const bool is_script = only_chains && callers_.size() > 1 && program_.dialect == Dialect::torch;
    if (made.empty() || program_.used_in_definitions.contains(variable_of(made.back()))) {
      if (Object* root = from_definitions()) return root;
    }
    if (!made.empty() && !is_script) return chosen(made.back(), made);
    if (program_.dialect == Dialect::keras && !callers_.empty()) {
      for (const auto& [statement, value] : unknowns_) {
        if (statement >= callers_.back()) interpreter_.raise(value);
      }
      if (last_tensor_.is(Value::Kind::tensor)) return &interpreter_.functional_model(last_tensor_);
    }
    return from_variables();
  }

  bool has_classes() const {
    return std::ranges::any_of(program_.statements, [&](const Node& node) {
      return node.is(Node::Kind::type) && program_.makers.contains(node.text());
    });
  }

  void note_choice(const std::string& name, const std::vector<std::string>& others) {
    if (others.empty()) return;
    constexpr std::size_t most_shown = 5;
    model_.notes.push_back(
        fmt::format("This is {}, and the text also has {}. To plan another, end the text with a line that "
                    "assigns it to `model`.",
                    name, fmt::join(std::span(others).first(std::min(others.size(), most_shown)), ", ")));
  }

  Object* chosen(Object* root, const std::vector<Object*>& made) {
    const auto describe = [&](const Object* object) {
      const std::string name = class_name(*object).empty() ? variable_of(object) : class_name(*object);
      return fmt::format("{} of line {}", name.empty() ? "the model" : name, object->module->line);
    };
    std::vector<std::string> others;
    for (const Object* other : std::span(made).first(std::min<std::size_t>(made.size(), 8))) {
      if (other != root) others.push_back(describe(other));
    }
    note_choice(describe(root), others);
    return root;
  }

  /// Layers that stand on their own, one after another.
  Object* from_list(const std::vector<Object*>& made) {
    std::vector<Outcome> items;
    for (const auto& [statement, value] : listed_) {
      const bool is_one = statement->is(Node::Kind::label) || !value.is_sequence();
      for (const Value& each : is_one ? std::vector{value} : interpreter_.iterate(value)) {
        const Failure* failure = failure_of(each);
        const bool is_method = !statement->callee().empty() && (*statement)[0].is(Node::Kind::attribute) &&
                               std::islower(statement->callee()[0]) != 0;
        const bool may_be_layer =
            failure && !is_method && !is_among(statement->callee(), "summary display plot_model");
        if (may_be_layer ||
            (!failure && !is_method && !each.is(Value::Kind::text) && !each.is(Value::Kind::none) &&
             (!each.is(Value::Kind::tensor) || interpreter_.declared_input(each))))
          items.push_back({statement, each});
      }
    }
    const auto is_layer = [](const Outcome& item) {
      const Module* module = module_of(
          item.value.is_sequence() && !item.value.items().empty() ? item.value.items().back() : item.value);
      return module && (module->role == Role::layer || module->role == Role::wrapper);
    };
    const auto is_listed = [&](const Object* object) {
      return std::ranges::any_of(items, [&](const Outcome& item) { return object_of(item.value) == object; });
    };
    const auto layer = std::ranges::find_if(items, is_layer);
    const bool only_modules = std::ranges::all_of(
        items, [](const Outcome& item) { return module_of(item.value) || item.value.is_sequence(); });
    const bool joins_chains =
        items.size() > 1 && only_modules &&
        std::ranges::none_of(made, [&](const Object* each) { return !variable_of(each).empty(); });
    if ((layer == items.end() && !joins_chains) || has_classes() ||
        (program_.dialect == Dialect::keras && !callers_.empty()))
      return nullptr;
    if (made.size() > items.size() || !std::ranges::all_of(made, is_listed))
      throw input_error("line {}: this layer stands outside the model; add it to the model, or leave it out",
                        (layer == items.end() ? items[0] : *layer).statement->line);

    is_list_ = true;
    Object& root = interpreter_.make_module(Role::sequential);
    for (const auto& [statement, value] : items) {
      const bool labelled =
          value.is_sequence() && value.items().size() == 2 && value.items()[0].is(Value::Kind::text);
      const Value& child = labelled ? value.items()[1] : value;
      if (failure_of(child)) interpreter_.raise(child);
      if (!module_of(child) && !interpreter_.declared_input(child))
        throw input_error("line {}: a layer such as ReLU() is needed here, not {}", statement->line,
                          child.describe());
      if (interpreter_.declared_input(child) && root.module->children.size() > 0)
        throw input_error("line {}: Input must come first", statement->line);
      interpreter_.add_child(root, labelled ? value.items()[0].text : "", child);
    }
    return &root;
  }

  /// A parameter that has no default takes the variable of its name, or is a letter.
  Value call_with_letters(const Value& callee, const Object* function, bool is_method) {
    Given given;
    std::vector<std::string> names;
    for (const Node& parameter : function ? std::span((*function->node)[1].parts) : std::span<const Node>()) {
      const std::string& name = parameter.text();
      if (std::exchange(is_method, false) || name.starts_with('*')) continue;
      names.push_back(name);
      if (parameter[0].is(Node::Kind::nothing))
        given.push_back({name, global(name) ? *global(name) : Value(name, Value::Kind::name)});
    }
    if (!names.empty()) {
      model_.notes.push_back(fmt::format(
          "The text does not give the model's arguments ({}), so each is its default, the variable of its "
          "name, or a letter. "
          "To set them, end the text with a line such as `model = {}(...)`.",
          fmt::join(names, ", "), object_of(callee)->node ? object_of(callee)->node->text() : "Net"));
    }
    return interpreter_.call(callee, std::move(given));
  }

  /// A class or function that the text defines, and never calls.
  Object* from_definitions() {
    const auto is_maker = [&](const Node& node) { return program_.makers.contains(node.text()); };
    const auto is_class = [](const Node& node) { return node.is(Node::Kind::type); };
    const std::array<std::function<bool(const Node&)>, 4> tests{
        [&](const Node& node) { return is_maker(node) && !program_.used.contains(node.text()); },
        [&](const Node& node) {
          return is_maker(node) && is_class(node) && !program_.used_in_classes.contains(node.text());
        },
        [&](const Node& node) {
          return is_maker(node) && !program_.used_in_definitions.contains(node.text());
        },
        [&](const Node& node) { return is_class(node) && !program_.used_in_classes.contains(node.text()); }};
    std::set<const Node*> tried;
    for (const auto& test : tests) {
      std::vector<const Node*> found;
      for (const Node& node : program_.statements) {
        if ((is_class(node) || node.is(Node::Kind::function)) && !is_loss(node.text()) && test(node) &&
            tried.insert(&node).second)
          found.push_back(&node);
      }
      while (!found.empty()) {
        const Node& definition = *found.back();
        found.pop_back();
        Object* root = from_definition(definition);
        if (!root) continue;
        std::vector<std::string> others;
        for (const Node* other : found) {
          if (other->text() != definition.text()) others.push_back(other->text());
        }
        note_choice(definition.text(), others);
        from_definition_ = true;
        return root;
      }
    }
    return nullptr;
  }

  Object* from_definition(const Node& definition) {
    const Value callee = global(definition.text()) ? *global(definition.text()) : Value();
    if (!object_of(callee) || !object_of(callee)->node) return nullptr;
    const bool is_class = object_of(callee)->kind == Object::Kind::type;
    const Value function =
        is_class ? interpreter_.find_attribute(callee, "__init__").value_or(Value()) : callee;
    const std::size_t first = interpreter_.modules().size();
    const std::size_t notes = model_.notes.size();
    try {
      const Value result = call_with_letters(callee, object_of(function, Object::Kind::function), is_class);
      if (module_of(result) && (is_class || module_of(result)->role != Role::layer)) return object_of(result);
      if (result.is(Value::Kind::tensor) && program_.dialect == Dialect::keras)
        return &interpreter_.functional_model(result);
      if (failure_of(result) && candidates(first).empty()) unknowns_.push_back({&definition, result});
    } catch (InputError& error) {
      interpreter_.check_steps();
      // A script may well fail after it has made its model, but a model or its factory must not.
      if (is_class ? !candidates(first).empty()
                   : !definition[0].parts.empty() && any_in(definition[0].parts.back(), [](const Node& node) {
                       return node.is(Node::Kind::jump);
                     })) {
        for (const std::string& note : model_.notes) reword(error, fmt::format("{}\n{}", error.what(), note));
        throw;
      }
      unknowns_.push_back({&definition, mistake(error)});
    }
    if (const std::vector<Object*> made = candidates(first); !made.empty()) return chosen(made.back(), made);
    model_.notes.resize(notes);
    return nullptr;
  }

  /// `self.conv = ...` lines, perhaps with methods or the lines of a `forward`, and no class.
  Object* from_loose_lines(Object& self) {
    if (const std::optional<Value> init = interpreter_.find_attribute(value_of(&self), "__init__");
        init && object_of(*init, Object::Kind::method))
      call_with_letters(*init, object_of(object_of(*init)->values[0], Object::Kind::function), true);
    const std::vector<Members::Entry>& children = self.module->children.entries();
    if (interpreter_.own_forward(self)) return &self;
    if (children.empty()) return nullptr;
    const Module* only = children.size() == 1 ? module_of(children[0].second) : nullptr;
    return only && only->role == Role::sequential && callers_.empty() ? object_of(children[0].second)
                                                                      : with_order(self);
  }

  /// Layers in variables, or in a list.
  Object* from_variables() {
    Object& root = interpreter_.make_module(Role::sequential);
    const auto is_free = [](const Value& value) { return module_of(value) && !module_of(value)->is_part; };
    std::vector<Members::Entry> found;
    for (const auto& [name, value] : interpreter_.globals().members.entries()) {
      const bool is_list = value.is_sequence() && std::ranges::any_of(value.items(), is_free);
      if (is_list) found.clear();
      for (const Value& each : is_list ? interpreter_.iterate(value) : std::vector<Value>{})
        found.emplace_back("", each);
      if (is_list) break;
      const Failure* failure = failure_of(value);
      const bool is_unknown_layer =
          failure && !is_loss(failure->callee) && failure->callee.find("nn.") != std::string::npos;
      if ((is_free(value) && name != "self") || is_unknown_layer) found.emplace_back(name, value);
    }
    if (found.empty()) return nullptr;
    const bool in_order = found[0].first.empty() || (found.size() == 1 && callers_.size() < 2);
    for (const auto& [name, value] : found) interpreter_.add_child(root, in_order ? "" : name, value);
    return in_order ? &root : with_order(root);
  }

  Object* with_order(Object& root) {
    const Node* first = callers_.empty() ? nullptr : callers_.front();
    if (first) model_.script_input = innermost_variable(*first);
    if (first && !model_.script_input.empty() && program_.dialect == Dialect::torch) {
      model_.script = {first, program_.statements.data() + program_.statements.size()};
      if (const Value* input = global(model_.script_input); input && root.module->children.size() > 0) {
        for (const auto& [name, child] : root.module->children.entries()) {
          if (module_of(child) && root.module->example.empty())
            root.module->example = module_of(child)->example;
        }
      }
    } else {
      model_.order_is_assumed = true;
    }
    return &root;
  }

  [[noreturn]] void refuse() const {
    for (const auto* outcomes : {&mistakes_, &unknowns_}) {
      for (const auto& [statement, failure] : *outcomes) {
        if (program_.makes_layers(*statement) ||
            (statement->is(Node::Kind::assign) && is_among((*statement)[1].text(), "model net")))
          interpreter_.raise(failure);
      }
    }
    for (const auto& [statement, value] : listed_) {
      const Value& first = value.spread().empty() ? value : value.spread()[0];
      if (failure_of(first)) interpreter_.raise(first);
      if (layers::is_layer_name(first.word()))
        throw input_error("line {}: a layer such as ReLU() is needed here, not {}", statement->line,
                          first.describe());
    }
    if (!mistakes_.empty()) interpreter_.raise(mistakes_[0].value);
    throw input_error(
        "there are no layers; paste a model's source, or a layer list such as: Conv2d(1, 32, 3) ReLU()");
  }

  const Program& program_;
  Interpreter& interpreter_;
  Model model_;
  std::vector<Outcome> listed_;  ///< The expressions that stand on their own.
  std::vector<Outcome> mistakes_;
  std::vector<Outcome> unknowns_;
  std::vector<const Node*> callers_;  ///< The statements that call a module.
  Value last_tensor_;
  bool is_list_ = false;
  bool from_definition_ = false;
};

}  // namespace

Model find_model(const Program& program, Interpreter& interpreter) {
  Model model = Finder(program, interpreter).find();
  const Module& root = *model.root->module;
  if (root.role == Role::custom && model.script.empty() && root.children.size() > 0 &&
      !interpreter.own_forward(*model.root))
    model.order_is_assumed = true;
  if (model.order_is_assumed) {
    model.notes.emplace_back(
        "The text has no forward, so its layers are assumed to run in the order given, and a Linear "
        "after a convolution to get each sample flattened.");
  }
  return model;
}

}  // namespace convolt::source

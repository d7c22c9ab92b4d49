// Follows pasted Python over known values and traced tensors. It calls nothing outside the catalogue, and
// its steps, depth and memory are bounded.
//
// What it cannot follow is Unsupported. That ends only the statement that meets it: whatever the statement
// might have set becomes a Failure. Other InputErrors are mistakes in the text, and end a top-level
// statement.
//
// Until `go_live`, tensors are traced on a scratch tracer, and each step is recorded. The steps that the
// model needs are replayed on the real one: those of a Keras functional model, and those that make a
// constant.
#pragma once

#include <deque>
#include <set>

#include "host/base/error.hpp"
#include "host/import/layers/builder.hpp"
#include "host/import/source/objects.hpp"

namespace convolt::source {

class Interpreter {
 public:
  static constexpr std::size_t max_layers = 100'000;

  /// A longer text is allowed more steps.
  Interpreter(Dialect dialect, std::size_t tokens);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;
  ~Interpreter();

  Dialect dialect() const { return dialect_; }
  Object& globals() { return *globals_; }
  const std::vector<Object*>& modules() const { return modules_; }

  /// The `self` of lines that are pasted without their class, if there are any.
  Object* loose_self() const { return loose_self_; }

  /// How often a module has been called from outside any module.
  int outer_calls() const { return outer_calls_; }

  /// A top-level statement. It gives the value of an expression or an assignment.
  Value run(const Node& statement);
  Value evaluate(const Node& node, Object& scope);
  Value call(const Value& callee, Given given);
  std::optional<Value> find_attribute(const Value& object, const std::string& name);
  std::vector<Value> iterate(const Value& value);

  /// Throws the reason for which a name has no value.
  [[noreturn]] void raise(const Value& name) const;
  bool is_exhausted() const { return steps_ > max_steps_; }
  void check_steps() const;

  // modules.cpp

  Object& make_module(Module::Role role, Object* type = nullptr);
  void add_child(Object& parent, std::string name, const Value& child);

  /// The `forward` or `call` that a module's class has.
  std::optional<Value> own_forward(Object& module);

  struct StateDict {
    std::vector<layers::Slot> weights;
    std::vector<std::string> aliases;  ///< The further names of shared modules and weights.
    std::vector<std::string> unknown;  ///< Layers that convolt does not know.
  };

  /// Gives the modules and weights under `root` their names.
  StateDict name_tree(Object& root, const std::string& name = "");

  // tensors.cpp

  void go_live(layers::Builder& builder) { live_ = &builder; }
  Value live_tensor(const Traced& traced);
  bool is_live(const Value& value) const {
    return value.is(Value::Kind::tensor) && facts_[value.tensor().id].live;
  }
  Value call_function(std::string function, Given given);

  /// A copy that the catalogue can read, which nothing will change. Once live, its tensors are too.
  Value frozen(const Value& value, int depth = 0);

  // keras.cpp

  /// What the text says of a Keras input. Null for any other value.
  const Network::Input* declared_input(const Value& value) const;

  /// The input that a Keras layer declares, if it does.
  std::optional<Sizes> declared_shape(const layers::Arguments& args) const;

  /// That of a model, or of its first layer.
  std::optional<Sizes> first_declared_shape(const Module& root) const;

  /// A model that ends in these tensors, from the inputs that they depend on.
  Object& functional_model(const Value& outputs);

 private:
  using Kind = Value::Kind;
  enum class Flow { onward, next_round, out_of_loop, returned };

  /// Counts a level of depth, or of anything else, while it lives.
  class Level {
   public:
    explicit Level(int& count) : count_(++count) {}
    ~Level() { --count_; }

   private:
    int& count_;
  };

  /// What is known of a tensor, by its id.
  struct Fact {
    bool live = false;
    int step = -1;     ///< The recorded step that made it.
    int storage = -1;  ///< Views share one.
    int version = 0;   ///< Of its storage, when it was made.
    Value failure;     ///< Why a Keras tensor's shape is not known before the trace.
    std::optional<Network::Input> input;
    Value uncast;   ///< What it was before a cast to integers, which an embedding does for itself.
    Value numbers;  ///< Its values, if it is a short list of known numbers or one of them.
  };

  struct Step {
    Value callee;  ///< A module, or the name of a function.
    Given given;
    std::vector<int> results;
    int line = 0;
  };

  // interpreter.cpp

  void charge(std::size_t steps = 1);
  [[nodiscard]] Level deeper();
  Object& make(Object::Kind kind);
  Value sequence(std::vector<Value> items, Kind kind = Kind::list);
  Value text(std::string characters);  ///< Refuses one that is too long.
  Value unknown(Failure failure);
  Value unknown(const InputError& error);
  Value unknown_number();

  /// What comes of an unknown value, under another name.
  Value derived(const Value& from, const std::string& name = "");

  /// What comes of calling an unknown value, or of computing with it and a tensor. Once live, that is no
  /// size.
  Value unknown_result(const Value& from);
  Value named(Value value, const std::string& variable);

  template <class... Args>
  [[noreturn]] void cannot_follow(fmt::format_string<Args...> format, Args&&... args) const {
    throw Unsupported(layers::at_line(line_) + fmt::format(format, std::forward<Args>(args)...));
  }

  // statements.cpp

  Flow execute(const Node& statement, Object& scope, Value& result);
  Flow execute_unguarded(const Node& statement, Object& scope, Value& result);
  Flow loop(const Node& statement, Object& scope, Value& result);
  void augment(const Node& statement, Object& scope);
  void assign(const Node& target, const Value& value, Object& scope);
  void set_variable(const std::string& name, Value value, Object& scope);
  void set_attribute(const Value& object, const std::string& name, const Value& value);
  void set_item(const Value& object, const Value& index, const Value& value);

  // spoiling.cpp

  void spoil(const Node& statement, Object& scope, const Value& failure, int depth = 0);
  void spoil_target(const Node& target, Object& scope, const Value& failure);
  void spoil_contents(const Value& value, const Value& failure);
  std::optional<Value> peek_at(const Node& node, Object& scope);

  // expressions.cpp

  const Value* find_variable(const std::string& name, Object& scope);
  Value look_up(const std::string& name, Object& scope);
  Value attribute(const Value& object, const std::string& name);
  Value item(const Value& object, const Value& index);
  Given arguments(std::span<const Node> nodes, Object& scope);
  void comprehend(const Node& node, std::size_t clause, Object& scope, std::vector<Value>& items);
  Value make_dict(const std::vector<Value>& pairs);
  std::string key_of(const Value& key);
  std::vector<Value>& items_of(const Value& list);

  // calls.cpp

  Value define_function(const Node& node, Object& scope);
  Value define_class(const Node& node, Object& scope);
  Value call_defined(Object& function, Given given);
  Value instantiate(Object& type, Given given);
  Value bound(const Value& callee, const Value& self);
  Value call_name(const Value& name, Given given);
  std::optional<Value> class_member(Object& type, const std::string& name, const Value& self,
                                    bool skip_own = false);

  /// The last word of the first base that the text does not define.
  std::string outside_base(const Object& type) const;

  // operators.cpp

  Value binary(const std::string& sign, const Value& a, const Value& b);
  Value arithmetic(const std::string& sign, const Value& a, const Value& b);
  Value unary(const std::string& sign, const Value& value);
  bool truth(const Value& value);
  bool equal(const Value& a, const Value& b);
  bool less(const Value& a, const Value& b);
  std::string shown(const Value& value);
  Value formatted(std::string_view pattern, std::string_view mark, const std::vector<Value>& values);

  // builtins.cpp and methods.cpp

  std::optional<Value> call_builtin(const std::string& path, std::string_view word, Given& given);
  std::optional<Value> call_numeric(std::string_view word, const Given& given);
  std::optional<Value> call_on_sequences(std::string_view word, const Given& given);
  bool is_instance(const Value& value, const Value& type);
  Value copied(const Value& value, std::map<const void*, Value>& copies);
  Value call_method(const Value& object, const std::string& name, Given given);
  std::optional<Value> list_method(const Value& list, const std::string& name, const Given& given);
  std::optional<Value> dict_method(Object& dict, const std::string& name, const Given& given);
  std::optional<Value> text_method(const std::string& string, const std::string& name, const Given& given);

  // modules.cpp

  /// Makes a module what one of the frameworks' classes makes it. False if there is no such class.
  bool construct(Object& object, std::string_view type, Given given);
  bool is_module_class(std::string_view type) const;
  Value call_module(Object& module, Given given, const std::string& row = "");
  Value run_module(Object& module, Given given, const std::string& row);
  Value inherited_forward(Object& module, Given given, const std::string& row = "");
  std::optional<Value> module_attribute(Object& module, const std::string& name);
  std::optional<Value> module_method(Object& module, const std::string& name, const Given& given);
  void set_layer_attribute(Object& module, const std::string& name, const Value& value);
  void name_tree(Object& module, const std::string& name, StateDict& state);
  std::vector<layers::Slot> slots_of(const Module& module) const;

  // tensors.cpp

  layers::Builder& builder() { return live_ ? *live_ : scratch_; }
  Value stored_tensor(Sizes shape, bool trained);
  void adopt(const Value& result, const Value* viewed = nullptr);
  void overwrite(const Value& target, const Value& result);
  Value recorded(const Value& callee, Given given, const std::function<Value(Given)>& work);
  std::vector<int> steps_behind(const Value& outputs, const std::map<int, Value>& known);
  Value replay(const Value& outputs, std::map<int, Value>& known);
  Value apply_layer(Object& module, Given given, const std::string& row);
  Value tensor_method(const Value& tensor, const std::string& name, Given given);
  std::optional<Value> tensor_attribute(const Value& tensor, const std::string& name);
  Value numbers_of(const std::string& function, const Given& given);
  Value shape_of(const Value& tensor);

  // keras.cpp

  std::optional<Value> call_keras(const std::string& path, std::string_view word, Given& given);
  std::optional<Value> keras_port(Object& module, const std::string& name);
  Value keras_input(Network::Input input);
  bool construct_keras(Object& object, std::string_view type, const Given& given);
  Value run_keras(Object& module, Given given);

  Dialect dialect_;
  std::size_t steps_ = 0;
  std::size_t max_steps_;
  int depth_ = 0;
  int inside_modules_ = 0;
  int inside_steps_ = 0;
  int outer_calls_ = 0;
  int line_ = 0;

  std::deque<Object> objects_;
  std::vector<Value> lists_;
  std::map<const void*, Value> spoiled_lists_;
  Object* globals_;
  Object* loose_self_ = nullptr;
  std::vector<Object*> modules_;
  std::set<std::string, std::less<>> foreign_packages_;
  std::map<std::string, int> letters_;

  Tracer scratch_tracer_{f32, Tracer::Goal::summary};
  layers::Builder scratch_{scratch_tracer_};
  layers::Builder* live_ = nullptr;
  std::string scope_name_;  ///< Of the module whose `forward` is running.
  int keras_layers_ = 0;
  std::deque<Fact> facts_;
  std::deque<Step> steps_taken_;
  std::map<int, Value> revived_;
  std::map<int, int> versions_;
  std::map<std::string, Value> undefined_inputs_;
};

}  // namespace convolt::source

// What the interpreter has besides the catalogue's values.
#pragma once

#include "host/import/layers/catalog.hpp"
#include "host/import/source/syntax.hpp"

namespace convolt::source {

using layers::Argument;
using Given = std::vector<Argument>;

/// Why a value is not known. Such a value is a name that holds one of these. It passes through whatever is
/// done to it, and is an error only where the model needs it.
struct Failure {
  int line = 0;
  std::string message;
  std::string callee;    ///< In place of a message: a class or function that convolt does not know.
  bool mistake = false;  ///< Whether Python itself would have raised an error.
  bool letter = false;   ///< Whether it may stand for a size, under its name.
  bool number = false;   ///< Whether it is known to be no tensor.
  bool named = false;    ///< Whether a variable has given it its name.
};

inline const Failure* failure_of(const Value& value) {
  return value.is(Value::Kind::name) ? static_cast<const Failure*>(value.held.get()) : nullptr;
}

/// Values by name, in the order in which they were first set.
class Members {
 public:
  using Entry = std::pair<std::string, Value>;

  const Value* find(const std::string& name) const {
    const auto found = places_.find(name);
    return found == places_.end() ? nullptr : &entries_[found->second].second;
  }

  void set(const std::string& name, Value value) {
    const auto [place, fresh] = places_.try_emplace(name, entries_.size());
    if (fresh) entries_.emplace_back(name, Value());
    entries_[place->second].second = std::move(value);
  }

  void erase(const std::string& name) {
    if (!find(name)) return;
    places_.clear();
    for (Entry& entry : std::exchange(entries_, {})) {
      if (entry.first != name) set(entry.first, std::move(entry.second));
    }
  }

  const std::vector<Entry>& entries() const { return entries_; }
  std::size_t size() const { return entries_.size(); }

 private:
  std::vector<Entry> entries_;
  std::unordered_map<std::string, std::size_t> places_;
};

/// What makes an object a PyTorch module, or a Keras layer or model.
struct Module {
  /// What it does if its class has no `forward` of its own. A `functional` one replays the steps from its
  /// `inputs` to its `outputs`. A `wrapper` calls its one child, and a `distributed` one does so for each
  /// time.
  enum class Role { custom, layer, sequential, list, dict, functional, wrapper, distributed };

  Role role = Role::custom;
  std::optional<layers::BoundLayer> layer;
  Members children;
  Value inputs;
  Value outputs;
  std::string norm;  ///< "weight_norm" or "spectral_norm", with "parametrizations." before the newer ones.

  std::string name;  ///< In the state dict.
  bool named = false;
  int line = 0;
  bool is_part = false;  ///< Whether another module made it or holds it.
  bool built = false;
  std::vector<Sizes> example;  ///< The shapes that the text gives it.
};

struct Object {
  /// Each comment says what `values` holds.
  enum class Kind {
    scope,     // the names that it declares global or nonlocal
    function,  // the parameters' defaults
    method,    // a function or the name of a built-in method, then the object that it is bound to
    partial,   // a callee; its arguments are the members
    type,      // the bases
    super,     // the instance
    instance,
    dict,  // nothing; its members are pairs of key and value
  };

  Kind kind = Kind::scope;
  Members members;
  std::vector<Value> values;
  const Node* node = nullptr;  ///< Of a function or class.
  Object* outer = nullptr;  ///< The scope around a scope or function, or the class of an instance or super.
  Object* owner = nullptr;  ///< The class of a method, or of the scope in which one runs.
  std::optional<Module> module;
  Value spoiled;  ///< A failure, if code that could not be followed may have changed it.
};

/// The interpreter owns its objects, so that cycles among them end with it.
inline Value value_of(Object* object) {
  Value value("", Value::Kind::object);
  value.held = {std::shared_ptr<void>(), object};
  return value;
}

inline Object* object_of(const Value& value) {
  return value.is(Value::Kind::object) ? static_cast<Object*>(value.held.get()) : nullptr;
}

inline Object* object_of(const Value& value, Object::Kind kind) {
  Object* object = object_of(value);
  return object && object->kind == kind ? object : nullptr;
}

inline Module* module_of(const Value& value) {
  Object* object = object_of(value);
  return object && object->module ? &*object->module : nullptr;
}

/// The argument at a position or with a keyword. Null if there is neither.
const Value* find_argument(const Given& given, std::size_t position, std::string_view key = "");

}  // namespace convolt::source

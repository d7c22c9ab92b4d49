// The interpreter's limits, its memory and its unknown values.
#include "host/import/source/interpreter.hpp"

#include <cctype>

namespace convolt::source {
namespace {

constexpr std::size_t least_steps = 500'000;
constexpr int max_depth = 250;

}  // namespace

const Value* find_argument(const Given& given, std::size_t position, std::string_view key) {
  for (const Argument& argument : given) {
    if (argument.key.empty() ? position-- == 0 : argument.key == key) return &argument.value;
  }
  return nullptr;
}

Interpreter::Interpreter(Dialect dialect, std::size_t tokens)
    : dialect_(dialect), max_steps_(least_steps + 8 * tokens), globals_(&make(Object::Kind::scope)) {
  globals_->members.set("__name__", "__main__");
}

// Lists may hold each other, in cycles or in chains too long to free by recursion.
Interpreter::~Interpreter() {
  for (const Value& list : lists_) list.items().clear();
}

void Interpreter::check_steps() const {
  if (is_exhausted())
    throw input_error("line {}: following the text takes more than {} steps", line_, max_steps_);
}

void Interpreter::charge(std::size_t steps) {
  steps_ += std::min(steps, max_steps_ + 1);
  check_steps();
}

Interpreter::Level Interpreter::deeper() {
  charge();
  if (depth_ >= max_depth)
    throw input_error("line {}: calls and expressions are more than {} levels deep", line_, max_depth);
  return Level(depth_);
}

Object& Interpreter::make(Object::Kind kind) {
  steps_ += 3;
  return objects_.emplace_back(Object{.kind = kind});
}

Value Interpreter::sequence(std::vector<Value> items, Kind kind) {
  charge(1 + items.size());
  return lists_.emplace_back(Value::of(std::move(items), kind));
}

Value Interpreter::text(std::string characters) {
  if (characters.size() > longest_text) cannot_follow("a string has more than {} characters", longest_text);
  return characters;
}

Value Interpreter::unknown(Failure failure) {
  if (failure.line == 0) failure.line = line_;
  failure.letter = !failure.mistake && (failure.number || !live_);
  Value value(fmt::format("size_{}", ++letters_[""]), Kind::name);
  value.held = std::make_shared<Failure>(std::move(failure));
  return value;
}

Value Interpreter::unknown(const InputError& error) {
  const std::string_view message = error.what();
  const bool placed = message.starts_with("line ") || message.starts_with("layer ");
  return unknown({.message = fmt::format("{}{}", placed ? "" : layers::at_line(line_), message),
                  .mistake = dynamic_cast<const Unsupported*>(&error) == nullptr});
}

Value Interpreter::unknown_number() {
  return unknown({.message = layers::at_line(line_) +
                             "this cannot be worked out with letters; give --shape with numbers, "
                             "and a value to each name that the model leaves open",
                  .number = true});
}

Value Interpreter::derived(const Value& from, const std::string& name) {
  const Failure* cause = failure_of(from);
  Value value = unknown(cause ? *cause
                              : Failure{.message = fmt::format("line {}: the text does not give '{}' a value",
                                                               line_, from.text)});
  auto& failure = *static_cast<Failure*>(value.held.get());
  failure.letter = !cause || cause->letter;
  failure.named = false;
  if (!name.empty() && name.size() < longest_text) value.text = name;
  return value;
}

Value Interpreter::unknown_result(const Value& from) {
  Value value = derived(from);
  auto& failure = *static_cast<Failure*>(value.held.get());
  if (live_) failure.letter = failure.number = false;
  return value;
}

Value Interpreter::named(Value value, const std::string& variable) {
  const Failure* cause = failure_of(value);
  if (!cause || cause->named) return value;
  // Two unknown sizes must not pass for one because their variables have one name.
  const int earlier = letters_[variable]++;
  value = derived(value, earlier == 0 ? variable : fmt::format("{}_{}", variable, earlier + 1));
  static_cast<Failure*>(value.held.get())->named = true;
  return value;
}

void Interpreter::raise(const Value& name) const {
  const Failure* failure = failure_of(name);
  if (!failure) cannot_follow("the text does not give '{}' a value", name.text);
  if (failure->mistake) throw InputError(failure->message);
  if (failure->callee.empty()) throw Unsupported(failure->message);
  const std::string word = failure->callee.substr(failure->callee.rfind('.') + 1);
  const bool is_class = !word.empty() && std::isupper(word[0]) != 0 && !layers::find_layer(word, dialect_);
  throw Unsupported(layers::at_line(failure->line) +
                    (is_class ? layers::unknown_layer(word, dialect_)
                              : fmt::format("convolt does not know '{:.80}'", failure->callee)));
}

}  // namespace convolt::source

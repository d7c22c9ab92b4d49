// Arithmetic, comparison and formatting.
#include <algorithm>
#include <cmath>

#include "host/base/formula.hpp"
#include "host/import/source/interpreter.hpp"

namespace convolt::source {
namespace {

const std::map<std::string_view, const char*> tensor_operators{
    {"+", "add"},       {"-", "sub"},           {"*", "mul"},       {"/", "div"}, {"**", "pow"},
    {"@", "matmul"},    {"//", "floor_divide"}, {"%", "remainder"}, {"<", "lt"},  {"<=", "le"},
    {">", "gt"},        {">=", "ge"},           {"==", "eq"},       {"!=", "ne"}, {"&", "bitwise_and"},
    {"|", "bitwise_or"}};

/// A class or function of a framework, as against a name that the text leaves open.
bool is_library_name(const Value& value) {
  return value.is(Value::Kind::name) && !failure_of(value) &&
         (layers::is_layer_name(value.word()) ||
          is_among(value.word(), "partial Sequential int float str list tuple dict bool") ||
          is_among(value.text.substr(0, value.text.find('.')), "torch nn F tf tensorflow keras"));
}

Size floor_quotient(const Size& a, const Size& b) {
  if (b == 0) throw input_error("division by zero");
  return b.known() && b.number() < 0 ? (0 - a) / (0 - b) : a / b;
}

Value real_arithmetic(const std::string& sign, double x, double y) {
  if (sign == "**") return std::pow(x, y);
  if (sign == "+" || sign == "-") return sign == "+" ? x + y : x - y;
  if (sign == "*") return x * y;
  if (y == 0) throw input_error("division by zero");
  return sign == "/" ? x / y : sign == "//" ? std::floor(x / y) : x - std::floor(x / y) * y;
}

}  // namespace

Value Interpreter::arithmetic(const std::string& sign, const Value& a, const Value& b) {
  const auto size_of = [&](const Value& value) {
    if (!value.is_number() && !value.is(Kind::name))
      cannot_follow("'{}' is not followed for {} and {}", sign, a.describe(), b.describe());
    return value.is(Kind::name) ? value.as_size() : value.size;
  };
  const Size x = size_of(a);
  const Size y = size_of(b);
  const bool is_real =
      a.is(Kind::real) || b.is(Kind::real) || sign == "/" || (sign == "**" && y.known() && y.number() < 0);
  if (is_real && is_among(sign, "+ - * / // % **"))
    return x.known() && y.known() ? real_arithmetic(sign, a.as_real(), b.as_real()) : unknown_number();
  charge(x.terms().size() + y.terms().size());
  if (sign == "+" || sign == "-") return sign == "+" ? x + y : x - y;
  if (sign == "*") return x * y;
  if (sign == "//" || sign == "%") return sign == "//" ? floor_quotient(x, y) : x - floor_quotient(x, y) * y;
  if (is_real || !y.known()) return unknown_number();
  if (is_among(sign, "** << >>")) {
    if (y.number() < 0 || y.number() > 63) throw input_error("the power {} is too large", y.number());
    const Size power = product(Sizes(y.number(), sign == "**" ? x : 2));
    return sign == "**" ? power : sign == "<<" ? x * power : x / power;
  }
  if (!x.known() || sign == "@") return unknown_number();
  return sign == "&"   ? x.number() & y.number()
         : sign == "|" ? x.number() | y.number()
                       : x.number() ^ y.number();
}

Value Interpreter::binary(const std::string& sign, const Value& a, const Value& b) {
  if (sign == "is" || sign == "is not") {
    for (const Value* value : {&a, &b}) {
      if (failure_of(*value) && !failure_of(*value)->number) return derived(*value);
    }
    return (a.kind == b.kind && a.held == b.held && a.size == b.size && a.word() == b.word()) ==
           (sign == "is");
  }
  if (sign == "in" || sign == "not in") {
    if (a.is(Kind::text) && b.is(Kind::text))
      return (b.text.find(a.text) != std::string::npos) == (sign == "in");
    return std::ranges::any_of(iterate(b), [&](const Value& each) { return equal(a, each); }) ==
           (sign == "in");
  }
  if ((a.is(Kind::tensor) || b.is(Kind::tensor)) && !a.is(Kind::none) && !b.is(Kind::none) &&
      tensor_operators.contains(sign))
    return call_function(tensor_operators.at(sign), {{"", a}, {"", b}});
  for (const Value* value : {&a, &b}) {
    const Failure* failure = failure_of(*value);
    const Value& other = value == &a ? b : a;
    if (failure ? !failure->letter || !(other.is_number() || other.is(Kind::name))
                : value->is(Kind::name) && !is_library_name(*value) &&
                      (other.is(Kind::text) || other.is_sequence()))
      return derived(*value);
  }
  if (sign == "==" || sign == "!=") return equal(a, b) == (sign == "==");
  if (sign == "<" || sign == ">=") return less(a, b) == (sign == "<");
  if (sign == ">" || sign == "<=") return less(b, a) == (sign == ">");
  if ((a.is_sequence() && a.text == "array") || (b.is_sequence() && b.text == "array"))
    cannot_follow("NumPy's arithmetic is not followed");
  if (sign == "%" && a.is(Kind::text))
    return formatted(a.text, "%", b.is(Kind::tuple) ? b.items() : std::vector{b});
  if (sign == "+" && a.is(Kind::text) && b.is(Kind::text)) return text(a.text + b.text);
  if (sign == "+" && a.is_sequence() && b.is_sequence()) {
    std::vector<Value> items = iterate(a);
    std::ranges::move(iterate(b), std::back_inserter(items));
    return sequence(std::move(items), a.kind);
  }
  if (sign == "+" && module_of(a) && module_of(b) && module_of(a)->role == Module::Role::sequential)
    return call_name({"Sequential", Kind::name},
                     layers::by_position({sequence(iterate(a)), sequence(iterate(b))}));
  if (sign == "*" && (a.is_sequence() || b.is_sequence())) {
    const Value& items = a.is_sequence() ? a : b;
    const Value& times = a.is_sequence() ? b : a;
    if (!times.is_number() || times.is(Kind::real) || !times.size.known() || times.size.number() > 10'000)
      cannot_follow("a list cannot be repeated {} times", times.describe());
    std::vector<Value> repeated;
    for (std::int64_t i = 0; i < times.size.number(); ++i)
      std::ranges::move(iterate(items), std::back_inserter(repeated));
    charge(std::max<std::int64_t>(times.size.number(), 0));
    return sequence(std::move(repeated), items.kind);
  }
  return arithmetic(sign, a, b);
}

Value Interpreter::unary(const std::string& sign, const Value& value) {
  if (sign == "not") return !truth(value);
  if (sign == "+") return value;
  if (value.is(Kind::tensor)) return call_function(sign == "-" ? "neg" : "bitwise_not", {{"", value}});
  return binary("-", sign == "-" ? 0 : -1, value);
}

bool Interpreter::truth(const Value& value) {
  if (value.is(Kind::tensor)) cannot_follow("this branch depends on a tensor's values");
  if (value.is(Kind::name) && !is_library_name(value)) {
    // Which device a model runs on changes no shape.
    std::string word(value.word());
    std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
    if (word.find("cuda") != std::string::npos || word.find("gpu") != std::string::npos) return false;
    raise(value);
  }
  if (value.is_number()) return !equal(value, 0);
  if (value.is_sequence()) return !items_of(value).empty();
  const Module* module = module_of(value);
  const bool has_length = module
                              ? module->role == Module::Role::sequential || module->role == Module::Role::list
                              : value.is(Kind::text) || object_of(value, Object::Kind::dict);
  return has_length ? !iterate(value).empty() : !value.is(Kind::none);
}

bool Interpreter::equal(const Value& a, const Value& b) {
  const Level level = deeper();
  if (a.is_sequence() && b.is_sequence())
    return std::ranges::equal(items_of(a), items_of(b),
                              [&](const Value& x, const Value& y) { return equal(x, y); });
  const auto is_size = [](const Value& value) {
    return value.is_number() || (value.is(Kind::name) && !is_library_name(value));
  };
  if (is_size(a) && is_size(b)) return !less(a, b) && !less(b, a);
  for (const Value* value : {&a, &b}) {
    const bool is_open_word =
        value->is(Kind::name) && !is_library_name(*value) && !a.is(Kind::none) && !b.is(Kind::none);
    if (failure_of(*value) || is_open_word) raise(*value);
  }
  return a.kind == b.kind && a.held == b.held && a.word() == b.word();
}

bool Interpreter::less(const Value& a, const Value& b) {
  if (a.is(Kind::text) && b.is(Kind::text)) return a.text < b.text;
  const Value lead = arithmetic("-", a, b);
  if (!layers::is_open(lead)) return lead.as_real() < 0;
  if (failure_of(a) || failure_of(b)) raise(failure_of(a) ? a : b);
  cannot_follow(
      "{} and {} cannot be compared; give --shape with numbers, and a value to each name that the model "
      "leaves open",
      a.describe(), b.describe());
}

std::string Interpreter::shown(const Value& value) {
  const Level level = deeper();
  if (value.is(Kind::name) && !is_library_name(value)) raise(value);
  if (value.is(Kind::text) || value.is(Kind::name)) return value.text;
  if (!value.is_sequence()) return value.describe();
  std::string all = "(";
  for (const Value& each : items_of(value)) text(all.append(all.size() > 1 ? ", " : "").append(shown(each)));
  return all + ")";
}

/// Fills in "%d", "%02d" and "%s", or "{}", "{0}" and "{:02d}".
Value Interpreter::formatted(std::string_view pattern, std::string_view mark,
                             const std::vector<Value>& values) {
  std::string result;
  std::size_t next = 0;
  for (std::size_t at = 0; (at = pattern.find(mark)) != std::string_view::npos;) {
    const std::size_t end =
        mark == "%" ? pattern.find_first_not_of("0123456789", at + 1) : pattern.find('}', at);
    std::string_view form =
        end == std::string_view::npos ? "?" : pattern.substr(at + 1, end - at - (mark == "%" ? 0 : 1));
    const bool numbered = mark == "{" && !form.empty() && std::isdigit(form[0]) != 0;
    const std::size_t index = numbered ? form[0] - '0' : next++;
    if (mark == "{")
      form.remove_prefix(std::min<std::size_t>(
          form.size(), (numbered ? 1 : 0) + (form.find(':') == std::string_view::npos ? 0 : 1)));
    if (form.ends_with('d') || form.ends_with('i') || form.ends_with('s')) form.remove_suffix(1);
    if (index >= values.size() || !(form.empty() || is_among(form, "01 02 03 04")))
      return unknown({.message = layers::at_line(line_) + "this format is not followed"});
    if (values[index].is(Kind::name)) return derived(values[index]);
    const std::string field = fmt::format("{:0>{}}", shown(values[index]), form.empty() ? 0 : form[1] - '0');
    result = text(result.append(pattern.substr(0, at)).append(field)).text;
    pattern.remove_prefix(end + 1);
  }
  return text(result.append(pattern));
}

}  // namespace convolt::source

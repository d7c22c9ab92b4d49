#include "host/import/layers/arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <numeric>

#include "host/base/error.hpp"

namespace convolt::layers {
namespace {

using Kind = Value::Kind;

// Keywords that PyTorch's functions take in place of others.
constexpr std::array<std::array<std::string_view, 2>, 8> keyword_aliases{
    {{"axis", "dim"},
     {"dims", "dim"},
     {"keepdims", "keepdim"},
     {"shape", "size"},
     {"split_size_or_sections", "split_size"},
     {"sizes", "unflattened_size"},
     {"exponent", "other"},
     {"mat2", "other"}}};

const Argument* find_key(std::span<const Argument> given, std::string_view key) {
  const auto found = std::ranges::find(given, key, &Argument::key);
  return found == given.end() ? nullptr : &*found;
}

Value preset_of(std::string_view text) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return text == "True";
  if (text.starts_with('\'')) return std::string(text.substr(1, text.size() - 2));
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  if (text.find_first_of(".e") != std::string_view::npos) return number;
  return static_cast<std::int64_t>(number);
}

/// PyTorch prints a lazy layer with a 0 for the size that it lacks.
bool prints_lazy_size(std::span<const Argument> given) {
  return !given.empty() && given[0].value.is(Kind::size) && given[0].value.size == 0;
}

struct Binding {
  enum class Fault { none, surplus, unknown, twice, missing };

  std::vector<std::string_view> keys;  ///< Empty for an argument that is passed over.
  Fault fault = Fault::none;
  std::string_view name;
};

Binding bind_keys(std::span<const Argument> given, const Signature& signature, bool lazy) {
  using enum Binding::Fault;
  Binding binding;
  std::size_t position = lazy && !prints_lazy_size(given) ? 1 : 0;
  for (const Argument& argument : given) {
    const Signature::Parameter* parameter = nullptr;
    if (argument.key.empty()) {
      if (signature.gathers && position + 1 >= signature.positional) {
        binding.keys.push_back(signature.parameters[signature.positional - 1].name);
        continue;
      }
      if (position >= signature.positional) return {.fault = surplus};
      parameter = &signature.parameters[position++];
    } else {
      parameter = signature.find(argument.key);
      for (const auto& [alias, name] : keyword_aliases) {
        if (!parameter && argument.key == alias) parameter = signature.find(name);
      }
    }
    if (!parameter && !signature.takes_any_keyword) return {.fault = unknown, .name = argument.key};
    if (parameter && std::ranges::count(binding.keys, parameter->name) > 0)
      return {.fault = twice, .name = parameter->name};
    binding.keys.push_back(parameter ? std::string_view(parameter->name) : "");
  }
  for (const auto& [name, preset] : std::span(signature.parameters).subspan(lazy ? 1 : 0)) {
    if (!preset && std::ranges::count(binding.keys, name) == 0) return {.fault = missing, .name = name};
  }
  return binding;
}

[[noreturn]] void refuse_binding(const Callee& callee, std::span<const Argument> given,
                                 const Signature& signature, const Binding& binding) {
  using enum Binding::Fault;
  std::vector<std::string_view> names;
  names.reserve(signature.parameters.size());
  for (const Signature::Parameter& parameter : signature.parameters) names.emplace_back(parameter.name);
  if (binding.fault == unknown) {
    throw input_error("{}{} has no argument '{:.60}'{}", at_line(find_key(given, binding.name)->line),
                      callee.type, binding.name, suggestion(binding.name, names));
  }
  const std::string fault = binding.fault == surplus ? "is given too many arguments"
                            : binding.fault == twice ? fmt::format("is given '{}' twice", binding.name)
                                                     : fmt::format("needs '{}'", binding.name);
  throw input_error("{}{} {}; it takes ({})", at_line(callee.line), callee.type, fault,
                    fmt::join(std::span(names).first(signature.positional), ", "));
}

/// Insertions, deletions, replacements and swaps of neighbours, whatever the case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](std::size_t i, std::size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] =
          std::min({cost[i - 1][j - 1] + (same(i, j) ? 0 : 1), cost[i - 1][j] + 1, cost[i][j - 1] + 1});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j))
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

template <class Read>
auto naming(std::string_view name, Read read) try {
  return read();
} catch (const InputError& error) {
  throw input_error("{}: {}", name, error.what());
}

}  // namespace

Signature::Signature(std::string_view by_position, std::string_view by_keyword) {
  const auto declare = [&](std::string_view text) {
    for (const std::string_view entry : split(text, ", ")) {
      const std::size_t equals = entry.find('=');
      if (entry == "**") {
        takes_any_keyword = true;
      } else if (entry.starts_with('*')) {
        gathers = true;
        parameters.push_back({std::string(entry.substr(1)), Value::of({})});
      } else if (equals == std::string_view::npos) {
        parameters.push_back({std::string(entry)});
      } else {
        parameters.push_back({std::string(entry.substr(0, equals)), preset_of(entry.substr(equals + 1))});
      }
    }
  };
  declare(by_position);
  positional = parameters.size();
  declare(by_keyword);
}

const Signature::Parameter* Signature::find(std::string_view name) const {
  const auto found = std::ranges::find(parameters, name, &Parameter::name);
  return found == parameters.end() ? nullptr : &*found;
}

bool Signature::accepts(std::span<const Argument> given, bool lazy) const {
  return bind_keys(given, *this, lazy).fault == Binding::Fault::none;
}

Arguments::Arguments(Callee callee, std::vector<Argument> given, const Signature& signature, bool lazy)
    : callee_(std::move(callee)), signature_(&signature) {
  const Binding binding = bind_keys(given, signature, lazy);
  if (binding.fault != Binding::Fault::none) refuse_binding(callee_, given, signature, binding);
  const std::string_view rest =
      signature.gathers ? std::string_view(signature.parameters[signature.positional - 1].name) : "";
  std::vector<Value> gathered;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (binding.keys[i].empty()) continue;
    if (binding.keys[i] == rest) {
      gathered.push_back(std::move(given[i].value));
    } else {
      given_.push_back({std::string(binding.keys[i]), std::move(given[i].value), given[i].line});
    }
  }
  if (!gathered.empty()) set(rest, gathered.size() == 1 ? gathered[0] : Value::of(std::move(gathered)));
  if (lazy && first().is(Kind::size) && first().size == 0) set(signature.parameters[0].name, {});
}

const Value& Arguments::operator[](std::string_view name) const {
  static const Value none;
  if (const Argument* argument = find_key(given_, name)) return argument->value;
  const Signature::Parameter* parameter = signature_->find(name);
  return parameter && parameter->preset ? *parameter->preset : none;
}

const Value& Arguments::first() const {
  return (*this)[signature_->parameters.empty() ? std::string_view() : signature_->parameters[0].name];
}

void Arguments::set(std::string_view name, Value value) {
  std::erase_if(given_, [&](const Argument& argument) { return argument.key == name; });
  given_.push_back({std::string(name), std::move(value)});
}

Size Arguments::size(std::string_view name) const {
  return naming(name, [&] { return (*this)[name].as_size(); });
}

Size Arguments::positive(std::string_view name) const {
  Size value = size(name);
  if (value.known() && value.number() < 1)
    throw input_error("{} must be at least 1, not {}", name, value.number());
  return value;
}

std::int64_t Arguments::integer(std::string_view name) const {
  return naming(name, [&] { return (*this)[name].as_size().number(); });
}

double Arguments::real(std::string_view name) const {
  return naming(name, [&] { return (*this)[name].as_real(); });
}

bool Arguments::flag(std::string_view name) const {
  const Value& value = (*this)[name];
  if (value.is(Kind::none)) return false;
  if ((!value.is(Kind::flag) && !value.is(Kind::size)) || (value.size != 0 && value.size != 1)) {
    throw input_error("{} must be True or False, not {}", name, value.describe());
  }
  return value.size == 1;
}

Sizes Arguments::sizes(std::string_view name) const {
  return naming(name, [&] {
    Sizes values;
    for (const Value& item : tuple(name)) values.push_back(item.as_size());
    return values;
  });
}

std::string_view Arguments::choice(std::string_view name,
                                   std::initializer_list<std::string_view> words) const {
  const Value& value = (*this)[name];
  const auto* found = std::ranges::find(words, value.word());
  if (found == words.end()) {
    throw input_error("{} cannot be {}{}", name, value.describe(), suggestion(value.word(), words));
  }
  return *found;
}

std::vector<std::string_view> unprinted_arguments(std::string_view type) {
  if (type.starts_with("AvgPool")) return {"ceil_mode", "count_include_pad"};
  if (type == "Upsample") return {"align_corners", "recompute_scale_factor"};
  return {};
}

std::string suggestion(std::string_view word, std::span<const std::string_view> known) {
  if (known.empty()) return "";
  word = word.substr(0, 60);
  const std::size_t close = word.size() < 4 ? 0 : word.size() < 10 ? 1 : 2;
  // A word that starts another, as "kernel" does "kernel_size", is nearer to it than its edits say.
  const auto distance = [&](std::string_view other) {
    const std::size_t edits = edit_distance(word, other);
    const bool abbreviates = word.size() > 3 && other.starts_with(word);
    return std::pair(abbreviates ? std::min(edits, close) : edits, other.size() != word.size());
  };
  const std::string_view nearest = std::ranges::min(known, {}, distance);
  if (!word.empty() && distance(nearest).first <= close) return fmt::format("; did you mean '{}'?", nearest);
  constexpr std::size_t few = 24;
  return known.size() <= few ? fmt::format("; choose from {}", fmt::join(known, ", ")) : "";
}

std::string at_line(int line) { return line == 0 ? "" : fmt::format("line {}: ", line); }

std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(separator));
    if (!part.empty()) parts.push_back(part);
    text.remove_prefix(std::min(part.size() + separator.size(), text.size()));
  }
  return parts;
}

}  // namespace convolt::layers

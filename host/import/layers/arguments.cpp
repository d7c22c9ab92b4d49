#include "host/import/layers/arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "host/base/error.hpp"

namespace convolt::layers {
namespace {

using Kind = Syntax::Kind;

const Syntax* find_key(const std::vector<Syntax>& items, std::string_view key) {
  const auto found = std::ranges::find(items, key, &Syntax::key);
  return found == items.end() ? nullptr : &*found;
}

/// PyTorch prints a lazy layer with a 0 for the size that it lacks.
bool prints_lazy_size(const Syntax& call) {
  return !call.items.empty() && call.items[0].kind == Kind::size && call.items[0].size == 0;
}

struct Binding {
  enum class Fault { none, surplus, unknown, twice, missing };

  std::vector<std::string_view> keys;
  Fault fault = Fault::none;
  std::string_view name;
};

Binding bind(const Syntax& call, const Signature& signature, bool lazy) {
  using enum Binding::Fault;
  Binding binding;
  std::size_t position = lazy && !prints_lazy_size(call) ? 1 : 0;
  for (const Syntax& item : call.items) {
    if (item.key.empty() && position >= signature.positional) return {.fault = surplus};
    const std::string& key = item.key.empty() ? signature.parameters[position++].key : item.key;
    if (!find_key(signature.parameters, key)) return {.fault = unknown, .name = key};
    if (std::ranges::count(binding.keys, key) > 0) return {.fault = twice, .name = key};
    binding.keys.push_back(key);
  }
  for (const Syntax& parameter : std::span(signature.parameters).subspan(lazy ? 1 : 0)) {
    if (parameter.kind == Kind::name && std::ranges::count(binding.keys, parameter.key) == 0) {
      return {.fault = missing, .name = parameter.key};
    }
  }
  return binding;
}

[[noreturn]] void refuse_binding(const Syntax& call, const Signature& signature, const Binding& binding) {
  using enum Binding::Fault;
  std::vector<std::string_view> names;
  names.reserve(signature.parameters.size());
  for (const Syntax& parameter : signature.parameters) names.emplace_back(parameter.key);
  if (binding.fault == unknown) {
    throw input_error("line {}: {} has no argument '{:.60}'{}", find_key(call.items, binding.name)->line,
                      call.text, binding.name, suggestion(binding.name, names));
  }
  const std::string fault = binding.fault == surplus ? "is given too many arguments"
                            : binding.fault == twice ? fmt::format("is given '{}' twice", binding.name)
                                                     : fmt::format("needs '{}'", binding.name);
  throw input_error("line {}: {} {}; it takes ({})", call.line, call.text, fault,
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

Signature::Signature(std::string_view by_position, std::string_view by_keyword)
    : parameters(parse_expression(fmt::format("[{}]", by_position)).items), positional(parameters.size()) {
  std::ranges::move(parse_expression(fmt::format("[{}]", by_keyword)).items, std::back_inserter(parameters));
  for (Syntax& parameter : parameters) {
    if (parameter.key.empty()) parameter.key = parameter.text;
  }
}

bool Signature::accepts(const Syntax& call, bool lazy) const {
  return bind(call, *this, lazy).fault == Binding::Fault::none;
}

Arguments::Arguments(Syntax call, const Signature& signature, bool lazy)
    : call_(std::move(call)), signature_(&signature) {
  const Binding binding = bind(call_, signature, lazy);
  if (binding.fault != Binding::Fault::none) refuse_binding(call_, signature, binding);
  for (std::size_t i = 0; i < binding.keys.size(); ++i) {
    if (call_.items[i].key.empty()) call_.items[i].key = binding.keys[i];
  }
  if (!lazy) return;
  if (prints_lazy_size(call_)) call_.items[0].kind = Kind::none;
  call_.items.push_back({.key = signature.parameters[0].key});
}

const Syntax& Arguments::operator[](std::string_view name) const {
  static const Syntax none;
  const Syntax* value = find_key(call_.items, name);
  if (!value) value = find_key(signature_->parameters, name);
  return value ? *value : none;
}

bool Arguments::is_unknown(std::string_view name) const {
  if (const Syntax* value = find_key(call_.items, name))
    return value->kind == Kind::none && value->text == "?";
  return call_.labelled && std::ranges::count(unprinted_arguments(type()), name) > 0;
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
  const Syntax& value = (*this)[name];
  if (value.kind == Kind::none) return false;
  if ((value.kind != Kind::flag && value.kind != Kind::size) || (value.size != 0 && value.size != 1)) {
    throw input_error("{} must be True or False, not {}", name, value.describe());
  }
  return value.size == 1;
}

std::span<const Syntax> Arguments::tuple(std::string_view name) const {
  const Syntax& value = (*this)[name];
  return value.kind == Kind::list ? std::span(value.items) : std::span(&value, 1);
}

Sizes Arguments::sizes(std::string_view name) const {
  return naming(name, [&] {
    Sizes values;
    for (const Syntax& item : tuple(name)) values.push_back(item.as_size());
    return values;
  });
}

std::string_view Arguments::choice(std::string_view name,
                                   std::initializer_list<std::string_view> words) const {
  const Syntax& value = (*this)[name];
  const auto* found = std::ranges::find(words, value.text);
  if (found == words.end() || value.kind == Kind::call) {
    throw input_error("{} cannot be {}{}", name, value.describe(), suggestion(value.text, words));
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
  // A word that starts another, as "kernel" does "kernel_size", is nearer to it than its edits say.
  const auto distance = [&](std::string_view other) {
    const bool abbreviates = word.size() > 2 && other.starts_with(word);
    const std::size_t edits =
        std::min(edit_distance(word, other), abbreviates ? 2 : other.size() + word.size());
    return std::pair(edits, other.size() != word.size());
  };
  const std::string_view nearest = std::ranges::min(known, {}, distance);
  if (!word.empty() && distance(nearest).first <= std::max<std::size_t>(2, word.size() / 3)) {
    return fmt::format("; did you mean '{}'?", nearest);
  }
  constexpr std::size_t few = 12;
  return known.size() <= few ? fmt::format("; choose from {}", fmt::join(known, ", "))
                             : fmt::format("; the nearest known name is '{}'", nearest);
}

}  // namespace convolt::layers

// Prints a config as the C++ initialiser that NVRTC compiles, the cache is keyed on and errors quote.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace convolt {

/// Takes the first off a list of names that a macro has turned into text.
inline std::string_view take_name(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(','));
  names.remove_prefix(std::min(names.size(), name.size() + 2));
  return name;
}

/// As in "Storage::f16", of an enum that CONVOLT_ENUM declared.
template <class Enum>
const std::string& qualified_name(Enum value) {
  static const std::vector<std::string> names = [] {
    std::string_view list = spelling_of(Enum{});
    const std::string prefix = std::string(take_name(list)) + "::";
    std::vector<std::string> all;
    while (!list.empty()) all.push_back(prefix + std::string(take_name(list)));
    return all;
  }();
  return names[static_cast<int>(value)];
}

template <class Value>
bool is_zero(const Value& value) {
  if constexpr (std::is_scalar_v<Value>) {
    return value == Value{};
  } else if constexpr (std::is_array_v<Value>) {
    return std::ranges::all_of(value, [](const auto& element) { return is_zero(element); });
  } else {
    bool zero = true;
    value.visit_fields([&](const char*, const auto&... fields) { zero = (is_zero(fields) && ...); });
    return zero;
  }
}

/// Zeros are left out, which the initialiser fills in again.
template <class Value>
void append_config(std::string& text, const Value& value) {
  if (is_zero(value)) {
    text += "{}";
  } else if constexpr (std::is_enum_v<Value>) {
    text += qualified_name(value);
  } else if constexpr (std::is_same_v<Value, bool>) {
    text += "true";
  } else if constexpr (std::is_integral_v<Value>) {
    text += std::to_string(value);
  } else {
    text += '{';
    if constexpr (std::is_array_v<Value>) {
      std::size_t count = std::size(value);
      while (is_zero(value[count - 1])) --count;
      for (const auto& element : std::span(value, count)) {
        append_config(text, element);
        text += ", ";
      }
    } else {
      value.visit_fields([&](std::string_view names, const auto&... fields) {
        const auto append = [&](const auto& field) {
          const std::string_view name = take_name(names);
          if (is_zero(field)) return;
          append_config(text.append(".").append(name).append(" = "), field);
          text += ", ";
        };
        (append(fields), ...);
      });
    }
    text.resize(text.size() - 2);
    text += '}';
  }
}

}  // namespace convolt

// Prints a config as the C++ initialiser that NVRTC compiles, the cache is keyed on and errors quote.
#pragma once

#include <algorithm>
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

/// Zeros are left out, which the initialiser fills in again. So `text` stays as it is for a value of zeros.
template <class Value>
void append_config(std::string& text, const Value& value) {
  const std::size_t start = text.size();
  if constexpr (std::is_enum_v<Value>) {
    if (value != Value{}) text += qualified_name(value);
  } else if constexpr (std::is_same_v<Value, bool>) {
    if (value) text += "true";
  } else if constexpr (std::is_integral_v<Value>) {
    if (value != 0) text += std::to_string(value);
  } else {
    text += '{';
    std::size_t end = start;
    const auto append = [&](const auto& member, std::string_view label) {
      const std::size_t before = text.size();
      text += label;
      append_config(text, member);
      if (text.size() > before + label.size()) {
        end = text.size();
        text += ", ";
      } else {
        text.resize(before);
        if (label.empty()) text += "{}, ";
      }
    };
    if constexpr (std::is_array_v<Value>) {
      for (const auto& element : value) append(element, "");
    } else {
      value.visit_fields([&](std::string_view names, const auto&... fields) {
        (append(fields, "." + std::string(take_name(names)) + " = "), ...);
      });
    }
    text.resize(end);
    if (end > start) text += '}';
  }
}

}  // namespace convolt

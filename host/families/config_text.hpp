// Prints a config as the C++ initialiser that NVRTC compiles, the cache is keyed on and errors quote.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

namespace convolt {

/// Zeros are left out, which the initialiser fills in again. So `text` stays as it is for a value of zeros.
template <class Value>
void append_config(std::string& text, const Value& value) {
  const std::size_t start = text.size();
  if constexpr (std::is_enum_v<Value>) {
    if (value != Value{}) text += "Number{" + std::to_string(static_cast<int>(value)) + "}";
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
        const auto next_label = [&] {
          const std::string_view name = names.substr(0, names.find(','));
          names.remove_prefix(std::min(names.size(), name.size() + 2));
          return "." + std::string(name) + " = ";
        };
        (append(fields, next_label()), ...);
      });
    }
    text.resize(end);
    if (end > start) text += '}';
  }
}

}  // namespace convolt

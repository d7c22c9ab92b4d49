#include "host/base/printable.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

namespace convolt {
namespace {

/// A UTF-8 sequence, or else one byte.
std::string_view first_character(std::string_view text) {
  const std::size_t length = std::countl_one(static_cast<unsigned char>(text[0]));
  const bool whole =
      length >= 2 && length <= std::min<std::size_t>(text.size(), 4) &&
      std::ranges::all_of(text.substr(1, length - 1), [](char c) { return (c & 0xC0) == 0x80; });
  return text.substr(0, whole ? length : 1);
}

/// UTF-8 sorts as its code points do.
bool is_control(std::string_view character) {
  // NOLINTBEGIN(misc-misleading-bidirectional): escapes mislead no reader
  constexpr std::array<std::array<std::string_view, 2>, 4> ranges{
      {{"", "\x1F"}, {"\x7F", "\u009F"}, {"\u202A", "\u202E"}, {"\u2066", "\u2069"}}};
  // NOLINTEND(misc-misleading-bidirectional)
  return std::ranges::any_of(
      ranges, [&](const auto& range) { return character >= range[0] && character <= range[1]; });
}

}  // namespace

std::string printable(std::string_view text, std::string_view kept) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    text.remove_prefix(character.size());
    const bool is_stray = character.size() == 1 && (character[0] & 0x80) != 0;
    if ((is_stray || is_control(character)) && kept.find(character) == std::string_view::npos) {
      for (const char byte : character) shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    } else {
      shown += character;
    }
  }
  return shown;
}

}  // namespace convolt

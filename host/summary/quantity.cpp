#include "host/summary/quantity.hpp"

#include <fmt/format.h>

#include <array>

namespace convolt {
namespace {

std::string scaled(std::int64_t count, double base, const std::array<std::string_view, 6>& units,
                   int digits) {
  auto value = static_cast<double>(count) / base;
  std::size_t unit = 0;
  for (; value >= base && unit + 1 < units.size(); ++unit) value /= base;
  return fmt::format("{:.{}f} {}", value, digits, units[unit]);
}

}  // namespace

std::string with_commas(const Size& count) {
  return count.known() ? fmt::to_string(fmt::group_digits(count.number())) : to_string(count);
}

std::string in_thousands(const Size& count) {
  if (!count.known() || count.number() < 1000) return to_string(count);
  return scaled(count.number(), 1000, {"k", "M", "G", "T", "P", "E"}, 2);
}

std::string in_bytes(const Size& bytes) {
  if (!bytes.known()) return to_string(bytes);
  if (bytes.number() < 1024) return fmt::format("{} B", bytes.number());
  return scaled(bytes.number(), 1024, {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}, 1);
}

}  // namespace convolt

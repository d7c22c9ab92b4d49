#include <fmt/core.h>

#include <algorithm>

#include "host/compare/report.hpp"

namespace convolt {
namespace {

using Line = std::vector<std::string>;

/// `sides` has '<' or '>' for each column.
std::string aligned(const std::vector<Line>& lines, std::string_view sides) {
  std::vector<std::size_t> widths(sides.size());
  for (const Line& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  std::string text;
  for (const Line& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) {
      const std::string gap(widths[i] - line[i].size(), ' ');
      text += (sides[i] == '<' ? line[i] + gap : gap + line[i]) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

}  // namespace

std::string to_table(std::span<const Compiled> launches) {
  std::vector<Line> lines{{"layer", "batch", "mode", "registers", "spill bytes", "kernel"}};
  for (const Compiled& launch : launches) {
    lines.push_back({launch.name, std::to_string(launch.batch), launch.mode, std::to_string(launch.registers),
                     std::to_string(launch.spill_bytes),
                     launch.candidate.empty() ? launch.family : launch.candidate});
  }
  return aligned(lines, "<><>><");
}

}  // namespace convolt

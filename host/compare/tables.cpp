#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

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

std::string figure(double value) { return value == 0 ? "-" : fmt::format("{:.2f}", value); }

double ratio(double over, double under) { return under == 0 ? 0 : over / under; }

std::string title_of(const Row& row) {
  return fmt::format("{} at batch {} in {}", row.name, row.batch, row.mode);
}

/// The geometric mean of those that were measured.
class Mean {
 public:
  void add(double value) {
    if (value == 0) return;
    logarithms_ += std::log(value);
    ++count_;
  }
  double value() const { return count_ == 0 ? 0 : std::exp(logarithms_ / count_); }
  int count() const { return count_; }

 private:
  double logarithms_ = 0;
  int count_ = 0;
};

std::string checks_table(std::span<const Row> rows) {
  std::vector<Line> lines{
      {"layer", "batch", "mode", "family", "vs reference", "error", "vs cuDNN", "error", "verdict"}};
  const auto share = [](std::int64_t checked, double worst) {
    return checked == 0 ? "-" : fmt::format("{:.2f}", worst);
  };
  for (const Row& row : rows) {
    lines.push_back({row.name, std::to_string(row.batch), row.mode, row.family, std::to_string(row.checked),
                     share(row.checked, row.worst), std::to_string(row.cudnn_checked),
                     share(row.cudnn_checked, row.cudnn_worst), row.failed() ? "FAILED" : "ok"});
  }
  return aligned(lines, "<><<>>>><") +
         "Elements compared, and the largest error as a share of what is allowed.\n";
}

std::string times_table(std::span<const Row> rows) {
  std::vector<Line> lines{
      {"layer", "batch", "mode", "us", "default", "cuDNN", "floor", "speed-up", "kernel"}};
  for (const Row& row : rows) {
    lines.push_back({row.name, std::to_string(row.batch), row.mode, figure(row.us), figure(row.default_us),
                     figure(row.cudnn_us), figure(row.floor_us), figure(ratio(row.cudnn_us, row.us)),
                     row.failed() ? "FAILED" : row.candidate});
  }
  return aligned(lines, "<><>>>>><");
}

std::string means_table(std::span<const Row> rows) {
  std::map<std::string, std::array<Mean, 3>> groups;
  for (const Row& row : rows) {
    if (row.cudnn_us == 0 || row.us == 0) continue;
    for (const std::string& group : {std::string("all"), "mode " + row.mode, "class " + row.kind}) {
      auto& [tuned, untuned, floor] = groups[group];
      tuned.add(row.cudnn_us / row.us);
      untuned.add(ratio(row.cudnn_us, row.default_us));
      floor.add(ratio(row.us, row.floor_us));
    }
  }
  if (groups.empty()) return {};
  std::vector<Line> lines{{"geometric mean", "cases", "speed-up", "untuned", "over floor"}};
  for (const auto& [group, means] : groups) {
    lines.push_back({group, std::to_string(means[0].count()), figure(means[0].value()),
                     figure(means[1].value()), figure(means[2].value())});
  }
  return "\n" + aligned(lines, "<>>>>");
}

std::string losses(std::span<const Row> rows) {
  std::multimap<double, std::string> worst_first;
  for (const Row& row : rows) {
    if (row.cudnn_us > 0 && row.us > row.cudnn_us) worst_first.emplace(row.cudnn_us / row.us, title_of(row));
  }
  std::string text = worst_first.empty() ? "" : "\nSlower than cuDNN:\n";
  for (const auto& [speed_up, title] : worst_first) text += fmt::format("  {:.2f}  {}\n", speed_up, title);
  return text;
}

std::string remarks(const Row& row) {
  std::string text;
  if (!row.note.empty()) text += fmt::format("note: {}: {}\n", title_of(row), row.note);
  if (!row.error.empty()) text += fmt::format("FAILED: {}: {}\n", title_of(row), row.error);
  for (const Lap& lap : row.candidates) {
    if (!lap.fault.empty())
      text += fmt::format("FAILED: {}, by {}: {}\n", title_of(row), lap.name, lap.fault);
  }
  return text;
}

}  // namespace

std::string to_table(const Results& results) {
  std::vector<Row> rows = results.cases;
  std::map<std::pair<std::string, std::string>, std::size_t> first_seen;
  for (const Row& row : rows) first_seen.emplace(std::pair(row.kind, row.name), first_seen.size());
  std::ranges::stable_sort(rows, {}, [&](const Row& row) { return first_seen.at({row.kind, row.name}); });
  if (results.network) rows.push_back(*results.network);

  const bool is_check = results.command == "check";
  std::string text = fmt::format("{}, {}\n", results.device,
                                 results.cudnn.empty() ? "without cuDNN" : "cuDNN " + results.cudnn);
  if (results.simulated && !is_check)
    text += "These are the simulator's times. They say nothing about a GPU.\n";
  text += is_check ? checks_table(rows) : times_table(rows) + means_table(rows) + losses(rows);
  for (const Row& row : rows) text += remarks(row);
  return text + fmt::format("{} done, {} failed\n", rows.size(), std::ranges::count_if(rows, &Row::failed));
}

std::string to_line(const Row& row) {
  if (row.failed()) return remarks(row).substr(0, remarks(row).size() - 1);
  const std::string rival = row.cudnn_us == 0 ? "" : fmt::format(", cuDNN {:.2f} us", row.cudnn_us);
  return fmt::format("{}: {}{}", title_of(row), row.us == 0 ? "ok" : figure(row.us) + " us", rival);
}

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

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "host/base/printable.hpp"
#include "host/compare/report.hpp"
#include "host/compare/score.hpp"

namespace convolt {
namespace {

using Line = std::vector<std::string>;

/// `sides` has '<' or '>' for each column.
std::string aligned(std::vector<Line> lines, std::string_view sides) {
  std::vector<std::size_t> widths(sides.size());
  for (Line& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) {
      line[i] = printable(line[i]);
      widths[i] = std::max(widths[i], line[i].size());
    }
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
  return fmt::format("{} at batch {} in {}", printable(row.name), row.batch, row.mode);
}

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
    if (speed_up(row, row.us) == 0) continue;
    for (const std::string& group : {std::string("all"), "mode " + row.mode, "class " + row.kind}) {
      auto& [tuned, untuned, floor] = groups[group];
      tuned.add(speed_up(row, row.us));
      untuned.add(speed_up(row, row.default_us));
      floor.add(ratio(row.us, row.floor_us));
    }
  }
  std::vector<Line> lines{{"geometric mean", "cases", "speed-up", "untuned", "over floor"}};
  for (const auto& [group, means] : groups) {
    lines.push_back({group, std::to_string(means[0].count()), figure(means[0].value()),
                     figure(means[1].value()), figure(means[2].value())});
  }
  return "\n" + aligned(lines, "<>>>>");
}

std::string headlines(const Results& results) {
  std::string text;
  const auto add = [&](const char* title, const Mean& mean) {
    if (mean.count() > 0)
      text += fmt::format("{}: {:.2f} over {} cases\n", title, mean.value(), mean.count());
  };
  add("Headline, in the three default modes", headline(results.cases));
  add("f16-nhwc at the listed batch", listed_f16_nhwc(results.cases));
  if (!text.empty() && results.pending > 0)
    text += fmt::format("{} cases are still to do.\n", results.pending);
  return text.empty() ? "" : "\n" + text;
}

std::string losses(std::span<const Row> rows) {
  std::multimap<double, std::string> worst_first;
  for (const Row& row : rows) {
    if (const double score = speed_up(row, row.us); score > 0 && score < 1)
      worst_first.emplace(score, title_of(row) + (row.error.empty() ? "" : ", which failed"));
  }
  std::string text = worst_first.empty() ? "" : "\nSlower than cuDNN:\n";
  for (const auto& [score, title] : worst_first) text += fmt::format("  {:.2f}  {}\n", score, title);
  return text;
}

std::string remarks(const Row& row) {
  std::string text;
  if (!row.note.empty()) text += fmt::format("note: {}: {}\n", title_of(row), row.note);
  if (!row.error.empty()) text += fmt::format("FAILED: {}: {}\n", title_of(row), row.error);
  if (!row.cudnn_error.empty()) text += fmt::format("FAILED: {}: {}\n", title_of(row), row.cudnn_error);
  for (const Measurement& measured : row.candidates) {
    if (!measured.fault.empty())
      text += fmt::format("FAILED: {}, by {}: {}\n", title_of(row), measured.name, measured.fault);
  }
  return printable(text, "\n");
}

std::string remarks(const Results& results) {
  std::string text;
  if (!results.cudnn_error.empty()) text += fmt::format("FAILED: {}\n", results.cudnn_error);
  for (const Casualty& casualty : results.casualties)
    text += fmt::format("hung or faulted: {}: {}\n", casualty.step, casualty.message);
  if (!results.barred.empty()) {
    text += fmt::format(
        "FAILED: {} kept hanging or faulting, and was barred from {} cases; --retry does them again\n",
        fmt::join(results.barred, ", "),
        std::ranges::count_if(results.cases, [](const Row& row) { return !row.without.empty(); }));
  }
  return printable(text, "\n");
}

}  // namespace

std::string to_table(const Results& results) {
  std::vector<Row> rows = results.cases;
  std::map<std::pair<std::string, std::string>, std::size_t> first_seen;
  for (const Row& row : rows) first_seen.emplace(std::pair(row.kind, row.name), first_seen.size());
  std::ranges::stable_sort(rows, {}, [&](const Row& row) { return first_seen.at({row.kind, row.name}); });
  if (results.network) rows.push_back(*results.network);

  const bool is_check = results.command == "check";
  std::string text = fmt::format("{}, {}{}\n", results.device,
                                 results.cudnn.empty() ? "without cuDNN" : "cuDNN " + results.cudnn,
                                 results.nvrtc.empty() ? "" : ", NVRTC " + results.nvrtc);
  if (results.simulated && !is_check)
    text += "These are the simulator's times. They say nothing about a GPU.\n";
  text += is_check ? checks_table(rows) : times_table(rows);
  if (has_cudnn_times(rows)) text += means_table(rows) + headlines(results) + losses(rows);
  for (const Row& row : rows) text += remarks(row);
  text += remarks(results);
  return text + fmt::format("{} done, {} failed\n", rows.size(), std::ranges::count_if(rows, &Row::failed));
}

std::string to_line(const Row& row) {
  if (row.failed()) return remarks(row).substr(0, remarks(row).size() - 1);
  const std::string baseline = row.cudnn_us == 0 ? "" : fmt::format(", cuDNN {:.2f} us", row.cudnn_us);
  return fmt::format("{}: {}{}", title_of(row), row.us == 0 ? "ok" : figure(row.us) + " us", baseline);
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

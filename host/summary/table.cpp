#include <algorithm>
#include <array>
#include <ostream>

#include "convolt/summary.hpp"
#include "host/base/error.hpp"
#include "host/base/printable.hpp"
#include "host/summary/quantity.hpp"

namespace convolt {
namespace {

using Row = std::array<std::string, 7>;

// One very long name or formula must not widen every line.
constexpr std::size_t widest_column = 60;

Row row_of(const LayerSummary& layer) {
  const auto count = [](const Size& size) { return size == 0 ? "-" : with_commas(size); };
  return {
      printable(layer.name),
      layer.in_features ? fmt::format("{} (in {})", layer.type, to_string(*layer.in_features)) : layer.type,
      to_string(layer.output),
      count(layer.params),
      count(layer.mult_adds),
      with_commas(layer.bytes),
      layer.receptive_field.empty() ? "" : to_string(layer.receptive_field)};
}

/// The first `text_columns` are aligned to the left, and the rest to the right.
std::string aligned(const std::vector<Row>& rows, std::size_t text_columns) {
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::clamp(row[i].size(), widths[i], widest_column);
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += i < text_columns ? fmt::format("{:<{}}  ", row[i], widths[i])
                               : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string totals(const Summary& summary) {
  std::string text;
  const auto line = [&](std::string_view label, const std::string& value) {
    text += fmt::format("{:<16}{}\n", label, value);
  };
  const auto port_bytes = [&](const std::vector<Summary::Port>& ports) {
    Size count;
    for (const auto& port : ports) count = count + product(port.shape);
    return count * element_bytes(summary.dtype);
  };
  for (const auto& [name, shape] : summary.outputs) {
    line("Output", to_string(shape) + (summary.outputs.size() > 1 ? " (" + printable(name) + ")" : ""));
  }
  const Size weights = summary.weight_bytes;
  line("Parameters", with_commas(summary.params));
  line("Multiply-adds", in_thousands(summary.mult_adds));
  if (summary.arena) {
    const Size ports = port_bytes(summary.inputs) + port_bytes(summary.outputs);
    line("Arena", fmt::format("{} bytes", with_commas(summary.arena->bytes)));
    line("Peak memory",
         fmt::format("{} in {}: arena {}, weights {}, inputs and outputs {}",
                     in_bytes(summary.arena->bytes + weights + ports), to_string(summary.dtype),
                     in_bytes(summary.arena->bytes), in_bytes(weights), in_bytes(ports)));
  }
  if (summary.smallest_input) line("Smallest input", to_string(*summary.smallest_input));
  return text;
}

}  // namespace

std::string to_string(const Summary& summary) {
  std::vector<Row> rows{{"Layer", "Type", "Output", "Params", "Mult-adds", "Bytes", "Receptive field"}};
  for (const auto& [name, shape] : summary.inputs) {
    rows.push_back({printable(name), "Input", to_string(shape), "-", "-",
                    with_commas(product(shape) * element_bytes(summary.dtype))});
  }
  std::string remarks;
  for (const std::string& note : summary.notes) remarks += printable(note) + "\n";
  for (const LayerSummary& layer : summary.layers) {
    rows.push_back(row_of(layer));
    for (const auto& remark : layer.remarks) {
      remarks += fmt::format("Layer {} ({}): {}.\n", printable(layer.name), layer.type, remark);
    }
  }
  return aligned(rows, 3) + "\n" + totals(summary) + (remarks.empty() ? "" : "\n" + remarks);
}

std::string to_string(const std::vector<LaunchSummary>& launches) {
  std::vector<Row> rows{{"Layer", "Kernel", "Blocks", "Threads", "Shared bytes"}};
  for (const auto& [layer, kernel, blocks, threads, shared_bytes] : launches)
    rows.push_back(
        {printable(layer), kernel, with_commas(blocks), with_commas(threads), with_commas(shared_bytes)});
  return aligned(rows, 2);
}

std::ostream& operator<<(std::ostream& stream, const Summary& summary) {
  return stream << to_string(summary);
}

}  // namespace convolt

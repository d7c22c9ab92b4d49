#include "host/compare/csv.hpp"

#include <algorithm>

#include "host/base/error.hpp"

namespace convolt {
namespace {

std::string trimmed(std::string_view text) {
  for (std::size_t size = 0; size != text.size();) {
    size = text.size();
    for (const std::string_view space : {" ", "\t", "\u00a0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return std::string(text);
}

}  // namespace

std::vector<CsvRow> split_csv(std::string_view text, char separator) {
  std::vector<CsvRow> rows;
  CsvRow row{1};
  std::string cell;
  int line = 1;
  bool quoted = false;
  const auto end_cell = [&] { row.cells.push_back(trimmed(std::exchange(cell, {}))); };
  const auto end_row = [&] {
    end_cell();
    if (!std::ranges::all_of(row.cells, &std::string::empty)) rows.push_back(std::move(row));
    row = {line};
  };
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (text.substr(at, 2) == "\r\n") continue;
    const bool ends_line = c == '\n' || c == '\r';
    if (ends_line) ++line;
    if (quoted && text.substr(at, 2) == "\"\"") {
      cell += text[at++];
    } else if (c == '"' && (quoted || cell.empty())) {
      quoted = !quoted;
    } else if (!quoted && ends_line) {
      end_row();
    } else if (!quoted && c == separator) {
      end_cell();
    } else if (c != ' ' || !cell.empty()) {
      cell += c;
    }
  }
  if (quoted) throw input_error("line {}: a quote is never closed", row.line);
  end_row();
  return rows;
}

}  // namespace convolt

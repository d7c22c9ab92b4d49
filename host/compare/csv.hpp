#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace convolt {

struct CsvRow {
  int line = 0;
  std::vector<std::string> cells;  ///< Unquoted and trimmed.
};

/// The rows that are not blank. Throws InputError for a quote that is never closed.
std::vector<CsvRow> split_csv(std::string_view text, char separator);

}  // namespace convolt

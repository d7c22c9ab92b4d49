#include "host/compare/suite.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <span>

#include "host/base/error.hpp"
#include "host/compare/csv.hpp"
#include "host/graph/single_op.hpp"
#include "host/io/extension.hpp"
#include "host/io/file.hpp"

namespace convolt {
namespace {

constexpr std::size_t max_suite_bytes = 1 << 20;
constexpr std::array<std::string_view, 13> column_names{
    "class",  "name",   "op",      "batch",    "c",      "size",          "k",
    "kernel", "stride", "padding", "dilation", "groups", "output_padding"};

using Columns = std::map<std::string, std::size_t, std::less<>>;

/// As a column's or an operator's name is compared: "Output Padding" is output_padding.
std::string keyword(std::string text) {
  for (char& c : text)
    c = c == ' ' || c == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

std::optional<std::int64_t> whole_number(std::string_view text) {
  // A spreadsheet may show decimals. Three zeros could be thousands, so they are not dropped.
  for (const std::string_view zeros : {".0", ".00", ",00"}) {
    if (text.ends_with(zeros)) text.remove_suffix(zeros.size());
  }
  std::int32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end() || value < 0) return std::nullopt;
  return value;
}

class Cells {
 public:
  Cells(const Columns& columns, const CsvRow& row) : columns_(columns), row_(row) {}

  /// Only a column that the table lacks has a default, since an empty cell may be a slip.
  std::string text(std::string_view column, std::string_view otherwise = {}) const {
    const auto found = columns_.find(column);
    if (found == columns_.end() && !otherwise.empty()) return std::string(otherwise);
    if (found == columns_.end()) throw input_error("the table needs a column '{}'", column);
    if (found->second >= row_.cells.size() || row_.cells[found->second].empty())
      throw input_error("'{}' is empty", column);
    return row_.cells[found->second];
  }

  Shape numbers(std::string_view column, std::string_view otherwise = {}) const {
    const std::string cell = text(column, otherwise);
    Shape values;
    for (std::size_t start = 0; start <= cell.size();) {
      const std::size_t end = std::min(cell.find_first_of("xX", start), cell.size());
      const std::optional<std::int64_t> value =
          whole_number(std::string_view(cell).substr(start, end - start));
      if (!value)
        throw input_error("'{}' is '{}'; write whole numbers in plain digits, as 4096 or 3x3", column, cell);
      values.push_back(*value);
      start = end + 1;
    }
    return values;
  }

  std::int64_t count(std::string_view column, std::string_view otherwise = {}) const {
    const Shape values = numbers(column, otherwise);
    if (values.size() != 1 || values[0] < 1)
      throw input_error("'{}' must be one positive number, not {}", column, to_string(values));
    return values[0];
  }

 private:
  const Columns& columns_;
  const CsvRow& row_;
};

void read_conv(const Cells& cells, bool transposed, SuiteLayer& layer) {
  const ConvOptions options{.stride = cells.numbers("stride", "1"),
                            .padding = cells.numbers("padding", "0"),
                            .dilation = cells.numbers("dilation", "1"),
                            .groups = cells.count("groups", "1"),
                            .transposed = transposed,
                            .output_padding = cells.numbers("output_padding", "0")};
  const std::int64_t c = layer.x[1];
  const std::int64_t k = cells.count("k");
  if (c % options.groups != 0 || k % options.groups != 0)
    throw input_error("groups ({}) must divide both c ({}) and k ({})", options.groups, c, k);
  layer.w = transposed ? Shape{c, k / options.groups} : Shape{k, c / options.groups};
  Shape kernel = cells.numbers("kernel");
  if (kernel.size() == 1) kernel = Shape(layer.x.size() - 2, kernel[0]);
  layer.w.insert(layer.w.end(), kernel.begin(), kernel.end());
  layer.options = options;
}

SuiteLayer read_layer(const Cells& cells) {
  SuiteLayer layer{
      cells.text("class", "layers"), cells.text("name"), {cells.count("batch", "1"), cells.count("c")}};
  const Shape size = cells.numbers("size");
  layer.x.insert(layer.x.end(), size.begin(), size.end());
  const std::string op = keyword(cells.text("op", "conv"));
  if (op == "conv" || op == "conv_transpose") {
    read_conv(cells, op == "conv_transpose", layer);
  } else if (op == "max_pool" || op == "avg_pool") {
    layer.options = PoolOptions{.kind = op == "max_pool" ? PoolKind::max : PoolKind::average,
                                .kernel = cells.numbers("kernel"),
                                .stride = cells.numbers("stride", cells.text("kernel")),
                                .padding = cells.numbers("padding", "0"),
                                .dilation = cells.numbers("dilation", "1")};
  } else {
    throw input_error("unknown op '{}'; choose from conv, conv_transpose, max_pool, avg_pool",
                      cells.text("op"));
  }
  layer.operation(layer.x[0], {});
  return layer;
}

bool is_header(const CsvRow& row) {
  return std::ranges::count(row.cells, "name", keyword) > 0 &&
         std::ranges::count(row.cells, "kernel", keyword) > 0;
}

/// An unknown column is a remark if the table has all of its own, and else may be one of those misspelt.
Columns read_header(const CsvRow& row) {
  Columns columns;
  std::string unknown;
  for (std::size_t i = 0; i < row.cells.size(); ++i) {
    const std::string name = keyword(row.cells[i]);
    if (std::ranges::count(column_names, name) == 0) {
      if (unknown.empty()) unknown = row.cells[i];
    } else if (!columns.emplace(name, i).second) {
      throw input_error("the column '{}' is there twice", name);
    }
  }
  for (const std::string_view name : column_names) {
    if (!unknown.empty() && !columns.contains(name))
      throw input_error("there is an unknown column '{}' and no column '{}'; rename the one or add the other",
                        unknown, name);
  }
  return columns;
}

std::vector<SuiteLayer> read_table(std::span<const CsvRow> rows) {
  std::vector<SuiteLayer> layers;
  Columns columns;
  std::size_t width = 0;
  for (const CsvRow& row : rows) {
    try {
      if (is_header(row)) {
        columns = read_header(row);
        width = row.cells.size();
      } else if (!row.cells[0].starts_with('#')) {
        const auto extra = std::span(row.cells).subspan(std::min(width, row.cells.size()));
        if (!std::ranges::all_of(extra, &std::string::empty))
          throw input_error("it has {} cells, and the header has {}", row.cells.size(), width);
        layers.push_back(read_layer({columns, row}));
      }
    } catch (const InputError& error) {
      throw input_error("line {}: {}", row.line, error.what());
    }
  }
  if (layers.empty()) throw input_error("the suite has no layers");
  return layers;
}

}  // namespace

Mode parse_mode(std::string_view text) {
  const std::size_t dash = text.find('-');
  if (dash == std::string_view::npos)
    throw input_error("a mode is a type and a layout, as f16-nhwc, not '{}'", text);
  return {parse_dtype(text.substr(0, dash)), parse_layout(text.substr(dash + 1))};
}

std::string to_string(Mode mode) {
  return fmt::format("{}-{}", to_string(mode.dtype), to_string(mode.layout));
}

Operation SuiteLayer::operation(std::int64_t batch, Mode mode) const {
  Shape input = x;
  input[0] = batch;
  const auto* conv = std::get_if<ConvOptions>(&options);
  return only_operation(
      conv ? conv_graph(input, w, false, *conv) : pool_graph(input, std::get<PoolOptions>(options)),
      mode.dtype, mode.layout);
}

std::vector<SuiteLayer> parse_suite(std::string_view text) {
  if (text.find('\0') != std::string_view::npos)
    throw input_error("this is not UTF-8 text; save the suite as \"CSV UTF-8\"");
  for (const char separator : {',', ';', '\t'}) {
    const std::vector<CsvRow> rows = split_csv(text, separator);
    const auto header = std::ranges::find_if(rows, is_header);
    if (header != rows.end()) return read_table({header, rows.end()});
  }
  throw input_error(
      "no line is a header; a suite needs at least the columns name, c, size, k and kernel, parted by "
      "commas");
}

std::vector<SuiteLayer> load_suite(const std::filesystem::path& path) {
  const std::string text = read_text(path, max_suite_bytes);
  return naming_file(path, [&] { return parse_suite(text); });
}

bool is_suite_path(const std::filesystem::path& path) { return has_extension(path, {".csv", ".tsv"}); }

}  // namespace convolt

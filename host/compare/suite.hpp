// A suite is a table of layers. docs/benchmarking.md gives its columns.
#pragma once

#include <filesystem>
#include <variant>

#include "convolt/options.hpp"
#include "host/graph/operation.hpp"

namespace convolt {

/// A type and a layout, written as "f16-nhwc".
struct Mode {
  DType dtype = f32;
  Layout layout = nchw;

  bool operator==(const Mode&) const = default;
};

Mode parse_mode(std::string_view text);
std::string to_string(Mode mode);

struct SuiteLayer {
  std::string kind;  ///< The `class` column.
  std::string name;
  Shape x;  ///< At its listed batch.
  Shape w;
  std::variant<ConvOptions, PoolOptions> options;

  Operation operation(std::int64_t batch, Mode mode) const;
};

/// Both throw InputError, naming the line.
std::vector<SuiteLayer> parse_suite(std::string_view text);
std::vector<SuiteLayer> load_suite(const std::filesystem::path& path);

bool is_suite_path(const std::filesystem::path& path);

}  // namespace convolt

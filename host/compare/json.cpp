#include <nlohmann/json.hpp>

#include <cmath>

#include "host/base/error.hpp"
#include "host/compare/report.hpp"
#include "host/compare/score.hpp"
#include "host/io/file.hpp"

namespace convolt {
namespace {

using Json = nlohmann::ordered_json;

/// Names come from users' files, and need not be UTF-8. As ASCII, they hold nothing that a terminal obeys.
std::string text_of(const Json& json) { return json.dump(-1, ' ', true, Json::error_handler_t::replace); }

// Each record's fields are listed once, for writing and for reading. One that is zero or empty is left out,
// or is null if readers count on it.
enum class Absent { omitted, null };

template <class Record, class Visit>
void visit_fields(Record& it, const Visit& field) {
  using Kind = std::remove_const_t<Record>;
  if constexpr (std::is_same_v<Kind, Measurement>) {
    field("name", it.name), field("cost", it.cost), field("us", it.us), field("fault", it.fault);
  } else if constexpr (std::is_same_v<Kind, Casualty>) {
    field("id", it.id), field("step", it.step), field("message", it.message);
  } else if constexpr (std::is_same_v<Kind, Ceilings>) {
    field("launch_us", it.launch_us), field("bytes_per_us", it.bytes_per_us);
    field("multiply_adds_per_us", it.multiply_adds_per_us);
  } else if constexpr (std::is_same_v<Kind, Row>) {
    field("class", it.kind), field("name", it.name), field("batch", it.batch), field("mode", it.mode);
    field("listed", it.listed);
    field("family", it.family, Absent::null), field("us", it.us, Absent::null);
    field("default_us", it.default_us, Absent::null), field("cudnn_us", it.cudnn_us, Absent::null);
    field("floor_us", it.floor_us, Absent::null), field("candidate", it.candidate);
    field("cudnn_plan", it.cudnn_plan), field("cudnn_timed", it.cudnn_timed),
        field("cudnn_untried", it.cudnn_untried);
    field("checked", it.checked), field("worst", it.worst);
    field("cudnn_checked", it.cudnn_checked), field("cudnn_worst", it.cudnn_worst);
    field("note", it.note), field("error", it.error), field("cudnn_error", it.cudnn_error);
    field("without", it.without), field("retry", it.retry), field("operation", it.operation);
    field("id", it.id), field("candidates", it.candidates);
  } else {
    field("command", it.command), field("device", it.device), field("simulated", it.simulated);
    field("cudnn", it.cudnn, Absent::null), field("cudnn_error", it.cudnn_error), field("nvrtc", it.nvrtc);
    field("family", it.family), field("ceilings", it.ceilings), field("pending", it.pending);
    field("casualties", it.casualties), field("barred", it.barred), field("network", it.network);
  }
}

template <class Value>
constexpr bool is_scalar = std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>;

/// Null for a value that is absent.
template <class Value>
Json written(const Value& value) {
  Json json;
  if constexpr (std::is_same_v<Value, double>) {
    // JSON has no infinity, and digits past the sixth are noise.
    if (value != 0) json = std::stod(fmt::format("{:.6g}", std::min(value, 1e300)));
  } else if constexpr (is_scalar<Value>) {
    if (value != Value{}) json = value;
  } else if constexpr (requires { value.has_value(); }) {
    if (value) json = written(*value);
  } else if constexpr (requires { value.begin(); }) {
    for (const auto& element : value) json.push_back(written(element));
  } else {
    visit_fields(value, [&](const char* name, const auto& member, Absent absent = Absent::omitted) {
      if (Json part = written(member); !part.is_null() || absent == Absent::null)
        json[name] = std::move(part);
    });
  }
  return json;
}

template <class Value>
void read(const Json& json, Value& value) {
  if constexpr (is_scalar<Value>) {
    json.get_to(value);
  } else if constexpr (requires { value.has_value(); }) {
    read(json, value.emplace());
  } else if constexpr (requires { value.begin(); }) {
    for (const Json& element : json) read(element, value.emplace_back());
  } else {
    visit_fields(value, [&](const char* name, auto& member, Absent = {}) {
      if (json.contains(name) && !json[name].is_null()) read(json[name], member);
    });
  }
}

}  // namespace

std::string to_json(const Results& results) {
  const bool scored = has_cudnn_times(results.cases);
  // These are for other programs, and are not read back.
  const auto add_score = [&](Json& record, const char* name, double score) {
    if (scored && score > 0) record[name] = written(score);
  };
  Json top = written(results);
  add_score(top, "headline", headline(results.cases).value());
  add_score(top, "listed_f16_nhwc", listed_f16_nhwc(results.cases).value());
  // A case to a line, so that two runs can be compared as text.
  std::string text = text_of(top);
  text.back() = ',';
  text += R"("cases":[)";
  for (const Row& row : results.cases) {
    Json line = written(row);
    add_score(line, "speed_up", speed_up(row, row.us));
    text += (text.back() == '[' ? "\n" : ",\n") + text_of(line);
  }
  return text + "\n]}\n";
}

Results load_results(const std::filesystem::path& path) try {
  const Json json = Json::parse(read_text(path));
  Results results;
  read(json, results);
  read(json.at("cases"), results.cases);
  return results;
} catch (const Json::exception& error) {
  throw input_error("{} does not hold convolt's results: {}", path.string(), error.what());
}

std::string to_json(std::span<const Compiled> launches) {
  Json rows = Json::array();
  for (const Compiled& launch : launches) {
    rows.push_back({{"name", launch.name},
                    {"batch", launch.batch},
                    {"mode", launch.mode},
                    {"family", launch.family},
                    {"candidate", launch.candidate},
                    {"candidates", launch.families},
                    {"registers", launch.registers},
                    {"spill_bytes", launch.spill_bytes}});
  }
  return text_of({{"kernels", rows}}) + "\n";
}

}  // namespace convolt

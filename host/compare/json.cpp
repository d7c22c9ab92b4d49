#include <nlohmann/json.hpp>

#include "host/compare/report.hpp"

namespace convolt {
namespace {

using Json = nlohmann::ordered_json;

/// Names come from users' files, and need not be UTF-8.
std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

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

#include <nlohmann/json.hpp>

#include "convolt/summary.hpp"

namespace convolt {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const Size& size) { return size.known() ? Json(size.number()) : Json(to_string(size)); }

Json json_of(const Sizes& sizes) {
  Json list = Json::array();
  for (const Size& size : sizes) list.push_back(json_of(size));
  return list;
}

Json json_of(const LayerSummary& layer) {
  Json row{{"name", layer.name},
           {"type", layer.type},
           {"output", json_of(layer.output)},
           {"params", json_of(layer.params)},
           {"mult_adds", json_of(layer.mult_adds)},
           {"bytes", json_of(layer.bytes)}};
  if (layer.in_features) row["in_features"] = json_of(*layer.in_features);
  if (!layer.remarks.empty()) row["remarks"] = layer.remarks;
  return row;
}

}  // namespace

std::string to_json(const Summary& summary) {
  Json json{{"layers", Json::array()},
            {"output", summary.outputs.empty() ? Json() : json_of(summary.outputs[0].shape)},
            {"params", json_of(summary.params)},
            {"mult_adds", json_of(summary.mult_adds)},
            {"arena_bytes", summary.arena ? Json(summary.arena->bytes) : Json()}};
  for (const LayerSummary& layer : summary.layers) json["layers"].push_back(json_of(layer));
  if (summary.outputs.size() > 1) {
    for (const auto& [name, shape] : summary.outputs) json["outputs"][name] = json_of(shape);
  }
  if (summary.arena) json["launches"] = Json::array();
  for (const auto& [layer, kernel, blocks, threads, shared_bytes] : summary.launches) {
    json["launches"].push_back({{"layer", layer},
                                {"kernel", kernel},
                                {"blocks", blocks},
                                {"threads", threads},
                                {"shared_bytes", shared_bytes}});
  }
  if (!summary.notes.empty()) json["notes"] = summary.notes;
  // As ASCII, so that no name has a character that a terminal obeys.
  return json.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace convolt

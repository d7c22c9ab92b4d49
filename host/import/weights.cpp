#include "host/import/weights.hpp"

#include <unordered_set>

#include "convolt/files.hpp"
#include "host/base/error.hpp"
#include "host/graph/definition.hpp"
#include "host/import/onnx/model.hpp"
#include "host/import/onnx/onnx.hpp"
#include "host/io/file.hpp"
#include "host/io/safetensors.hpp"
#include "host/reference/evaluate.hpp"

namespace convolt {

Weights load_weights(const std::filesystem::path& path) {
  if (is_onnx_path(path)) {
    const onnx::Model model = onnx::load_model(path);
    return naming_file(path, [&] { return onnx_weights(model); });
  }
  const MappedFile file(path);
  return naming_file(path, [&] { return parse_safetensors(file.bytes()); });
}

void require_weights(const Network& network, const Graph& graph, const Weights& weights, bool strict) {
  std::unordered_set<const HostTensor*> read;
  for (const Node& node : graph.nodes) {
    if (node.as<op::Weight>()) read.insert(&weight_of(node, weights));
  }
  if (!strict) return;
  constexpr int most_shown = 12;
  std::string names;
  int unread = 0;
  for (const auto& [name, tensor] : weights) {
    // A batch norm counts its training steps in the state dict, and inference has no use for that.
    const bool is_count = ("." + name).ends_with(".num_batches_tracked");
    if (read.contains(&tensor) || is_count || network.definition().has_own_weight(name, tensor)) continue;
    if (++unread <= most_shown) names += fmt::format("{}'{}'", unread > 1 ? ", " : "", name);
  }
  if (unread == 0) return;
  if (unread > most_shown) names += fmt::format(" and {} more", unread - most_shown);
  throw input_error(
      "the network never reads the weight{} {}; look for a layer or a bias that it leaves out. To ignore "
      "such "
      "weights, set `strict` to false, or give --no-strict",
      unread > 1 ? "s" : "", names);
}

}  // namespace convolt

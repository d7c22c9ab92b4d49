// Names and the order of nodes: what is settled before a model is scheduled.
#pragma once

#include <span>

#include "host/import/onnx/model.hpp"

namespace convolt::onnx {

/// Renames what a subgraph defines if that name is taken, and moves its tensors to the model. Puts each node
/// after those that it reads, and otherwise keeps their order.
void flatten_scopes(Model& model);

/// Makes these values the outputs, and drops the inputs that they do not need. A node's name stands for its
/// first result. With no names nothing changes.
void cut_at(Model& model, std::span<const std::string> outputs);

}  // namespace convolt::onnx

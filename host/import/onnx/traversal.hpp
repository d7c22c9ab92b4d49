// A trace of a model that can be watched, node by node.
#pragma once

#include <functional>

#include "host/import/onnx/schedule.hpp"

namespace convolt::onnx {

/// Sees each node once it has run, with its first result.
using Observer = std::function<void(const Step&, const Call&, const Value&)>;

/// Traces the nodes as they are written, whatever sizes the model declares. The observer may be empty.
using Traversal = std::function<Trace(const std::vector<Sizes>&, Tracer::Goal, const Observer&)>;

}  // namespace convolt::onnx

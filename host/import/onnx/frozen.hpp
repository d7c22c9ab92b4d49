// Inputs of other sizes than a model declares. An exporter that is given fixed sizes writes them into the
// model's constants, which then go wrong in silence.
#pragma once

#include "host/import/onnx/traversal.hpp"

namespace convolt::onnx {

/// The model as it stands, if it does not depend on the sizes that differ. Else in pieces of its own batch,
/// if that is all that it depends on and its samples are separate. Else an InputError that names the node.
Trace trace_resized(const Model& model, const Traversal& traverse, const std::vector<Sizes>& shapes,
                    Tracer::Goal goal);

}  // namespace convolt::onnx

// Casts need the types of a model's values, which nothing else does.
#pragma once

#include "host/import/onnx/model.hpp"

namespace convolt::onnx {

/// Gives each node and output its data types. Turns CastLike into Cast, and gives each Cast the attribute
/// "from".
void resolve_types(Model& model);

}  // namespace convolt::onnx

// Casts need the types of a model's values, which nothing else does.
#pragma once

#include "host/import/onnx/model.hpp"

namespace convolt::onnx {

/// Makes each CastLike a Cast, and gives each Cast the attribute "from": the data type of its input.
void resolve_casts(Model& model);

}  // namespace convolt::onnx

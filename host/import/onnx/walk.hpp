#pragma once

#include "host/import/onnx/traversal.hpp"

namespace convolt::onnx {

/// One trace of a model. It takes one branch of each If, and unrolls each Loop.
std::vector<TracedOutput> walk(const Model& model, const Schedule& schedule, Tracer& tracer,
                               const std::vector<Traced>& inputs, const Observer& observe = {});

}  // namespace convolt::onnx

#pragma once

#include "convolt/network.hpp"
#include "host/shape/tracer.hpp"

namespace convolt {

/// The summary and graph of a network at these sizes, or at the model's own if none are given.
Trace trace(const Network& network, const std::vector<Shape>& inputs, DType dtype = f32);

}  // namespace convolt

#pragma once

#include "convolt/network.hpp"
#include "host/graph/tracer.hpp"

namespace convolt {

/// The summary and graph of a network at these sizes, or at the model's own if none are given.
Trace trace(const Network& network, const std::vector<Shape>& inputs, DType dtype = f32);

/// The same for a graph that will not be run, so that its `doubt` is no error.
Trace trace_for_sizes(const Network& network, const std::vector<Shape>& inputs, DType dtype);

}  // namespace convolt

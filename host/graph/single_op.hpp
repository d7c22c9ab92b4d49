// The networks of the one-call forms.
#pragma once

#include "convolt/options.hpp"
#include "host/graph/graph.hpp"

namespace convolt {

/// The inputs are "x", "w" and, if there is one, "bias". The output is "y".
Graph conv_graph(const Shape& x, const Shape& w, bool has_bias, const ConvOptions& options);

/// The input is "x" and the output "y".
Graph pool_graph(const Shape& x, const PoolOptions& options);

}  // namespace convolt

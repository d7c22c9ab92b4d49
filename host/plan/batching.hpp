#pragma once

#include "host/graph/graph.hpp"

namespace convolt {

/// Whether running `piece` on successive stretches of the first axis of the inputs gives the stretches of the
/// outputs of `whole`. Both are one network, traced at two batch sizes. It is not so where the first axis is
/// time, or where a softmax or a mean runs along it.
bool runs_in_pieces(const Graph& whole, const Graph& piece);

}  // namespace convolt

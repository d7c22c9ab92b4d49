// Runs a graph that holds its batch size on any number of samples.
#pragma once

#include "host/graph/graph.hpp"

namespace convolt {

/// A graph that does what `piece` does to each `batch` of `samples`, with zeros after the last.
///
/// The pieces run side by side, each tensor's first axis growing by their count, so there are as many
/// launches as for one piece. `held` is what `follow_samples` found, and it found no mixing. `outputs`
/// are the shapes for all the samples.
Graph in_pieces(const Graph& piece, const std::vector<bool>& held, std::int64_t batch, std::int64_t samples,
                const std::vector<Shape>& outputs);

}  // namespace convolt

// How the data of `run` goes through the network.
#pragma once

#include "convolt/network.hpp"
#include "host/graph/graph.hpp"

namespace convolt::cli {

struct Schedule {
  std::vector<Shape> shapes;  ///< Of one batch.
  Graph graph;                ///< Likewise.
  std::int64_t batches = 1;
  std::vector<Shape> outputs;  ///< Of all the data.

  std::int64_t batch() const { return shapes[0][0]; }
};

/// For inputs of these shapes, `asked` samples at a time, or as many as suit if that is zero.
Schedule schedule_for(const Network& network, const std::vector<Shape>& shapes, std::int64_t asked);

}  // namespace convolt::cli

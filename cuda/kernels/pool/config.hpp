#pragma once

#include "cuda/core/layer.hpp"
#include "cuda/core/pooling.hpp"
#include "cuda/core/team.hpp"

namespace convolt {

struct PoolConfig {
  LayerConfig layer;
  PoolRule rule;
  int run;       ///< Channels that a team takes together.
  int vector;    ///< Taps that a thread reads together, in a global pool of channels-first.
  int together;  ///< Loads that it keeps in flight.
  Teams teams;
  CONVOLT_FIELDS(layer, rule, run, vector, together, teams)

  constexpr int threads() const { return teams.threads; }
  constexpr int shared_bytes() const { return teams.shared_bytes(run); }
};

struct PoolArgs {
  LayerArgs layer;
  Offset runs;  ///< In the output.
};

}  // namespace convolt

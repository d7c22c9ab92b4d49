#pragma once

#include "cuda/core/layer.hpp"
#include "cuda/core/pooling.hpp"
#include "cuda/core/team.hpp"

namespace convolt {

struct PoolConfig {
  LayerConfig layer;
  PoolRule rule;
  int channel_vector;  ///< Channels that a team takes together.
  int tap_vector;      ///< Taps that a thread reads together, in a global pool of channels-first.
  int loads_in_flight;
  Teams teams;
  CONVOLT_FIELDS(layer, rule, channel_vector, tap_vector, loads_in_flight, teams)

  constexpr int threads() const { return teams.threads; }
  constexpr int shared_bytes() const { return teams.shared_bytes(channel_vector); }
};

struct PoolArgs {
  LayerArgs layer;
  Offset vectors;  ///< In the output.
};

}  // namespace convolt

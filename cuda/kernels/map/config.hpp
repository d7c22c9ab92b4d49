#pragma once

#include "cuda/core/expression.hpp"
#include "cuda/core/space.hpp"
#include "cuda/core/team.hpp"

namespace convolt {

struct MapConfig {
  SpaceConfig space;
  int kept;  ///< The axes from this one on are those that the expression reduces.
  Teams teams;
  StaticExpression expression;
  SpaceTensor y;
  int operand_count;
  SpaceTensor operands[max_operands];
  CONVOLT_FIELDS(space, kept, teams, expression, y, operand_count, operands)

  constexpr int threads() const { return teams.threads; }
  constexpr int shared_bytes() const { return teams.shared_bytes(space.vector); }
};

struct MapArgs {
  SpaceSizes sizes;
  Offset rows;     ///< Vectors on the kept axes.
  Offset columns;  ///< Vectors on the reduced axes.
  SpaceStrides y;
  SpaceStrides operands[max_operands];
};

}  // namespace convolt

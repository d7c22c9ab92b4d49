#pragma once

#include "cuda/core/expression.hpp"
#include "cuda/core/space.hpp"
#include "cuda/core/team.hpp"

namespace convolt {

/// An expression finds so many constants of its launch as the operands from `max_operands` on.
constexpr int max_map_constants = 8;

/// The index space is a matrix: the kept axes number its rows, and the others its columns.
struct MapConfig {
  SpaceConfig space;
  int kept;  ///< The axes from this one on are those that the expression reduces, if it does.
  Teams teams;
  int held;  ///< Vectors of a row that each lane keeps in registers. With 0, each pass reads the row again.
  StaticExpression expression;
  int result_count;
  int results[max_operands];  ///< The steps that are stored.
  SpaceTensor y;
  int operand_count;
  SpaceTensor operands[max_operands];
  CONVOLT_FIELDS(space, kept, teams, held, expression, result_count, results, y, operand_count, operands)

  constexpr int threads() const { return teams.threads; }
  constexpr int shared_bytes() const { return teams.shared_bytes(space.vector); }
  constexpr bool varies_along_row(const SpaceTensor& tensor) const { return tensor.axes >> kept != 0; }
  /// Only such an operand is held. The caches serve one that is broadcast.
  constexpr bool is_full(const SpaceTensor& tensor) const { return tensor.axes + 1 == 1 << space.rank; }
};

struct MapArgs {
  SpaceSizes sizes;
  Offset rows;          ///< In vectors,
  Offset columns;       ///< and so are these.
  Offset result_bytes;  ///< From one result's tensor to the next's.
  SpaceStrides y;
  SpaceStrides operands[max_operands];
  float constants[max_map_constants];
};

}  // namespace convolt

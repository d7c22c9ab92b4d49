// Which values outgrow 16 bits, told from how they are made. Planning reads no weights and no data, so this
// follows orders of magnitude: if inputs and convolutions' results fit a type, their squares may not.
#pragma once

#include "host/graph/graph.hpp"

namespace convolt {

struct Growth {
  /// The model's own casts to f32. The later in this list prevails.
  enum class Upcast { none, until_convolution, until_rounded };

  /// The value is of the order of an activation to this power: 2 for a square, -1 for a reciprocal, and 0
  /// for what is bounded, such as a sigmoid.
  double degree = 1;
  bool varies = true;    ///< It depends on an input.
  bool fragile = false;  ///< It needs f32 whatever its degree: a sum, an integer, or what holds an epsilon.
  bool has_floor = false;
  bool has_ceiling = false;
  Upcast upcast = Upcast::none;

  /// The margin is for a cube root whose exponent is rounded.
  bool is_raised() const { return degree > 1.01; }
  bool needs_f32() const { return is_raised() || degree < 0 || fragile || upcast != Upcast::none; }
};

/// That of each step of a Map node, given that of each earlier node.
std::vector<Growth> growth_of_steps(const Node& map, const std::vector<Growth>& nodes);

/// That of a node other than a Conv, whose type decides it.
Growth growth_of(const Node& node, const std::vector<Growth>& nodes);

double degree_of_product(double a, double b);

/// Whether a step of a Map node multiplies a value by itself.
bool is_square(const Node& map, const Expression::Step& step);

}  // namespace convolt

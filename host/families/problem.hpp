#pragma once

#include "cuda/core/pooling.hpp"
#include "host/families/region.hpp"

namespace convolt {

/// The region of a convolution or pool in the kernels' terms: what a family is asked to run.
struct Problem {
  /// Whether a layer, an epilogue and a fused pool cover its operators.
  static bool can_express(const Region& region);
  explicit Problem(Region of);

  Region region;
  Operation operation;
  FusedPool pool;

  /// Ready for a family's config and arguments. A pool has a group for each channel.
  LayerConfig layer{};
  LayerArgs args{};

  /// The sizes that may differ when the chosen config runs (host/plan/size_class.hpp). A config must not hold
  /// one, nor count on more than that its grain divides it. The grain of a fixed size is that size.
  bool batch_varies = false;
  std::array<bool, 3> varies{};
  Extents in_grain{};
  Extents out_grain{};  ///< After a fused pool.
  /// The fewest inputs from the start of the last window to the end of the axis.
  Extents last_window{};

  bool pixels_vary() const { return varies[0] || varies[1] || varies[2]; }
  bool sizes_vary() const { return batch_varies || pixels_vary(); }
  /// The same at the typical sizes of its class. Any config for that can be built for this one.
  Problem typical() const;

  /// It has a pool, moments or a prologue, which no family need take in.
  bool can_run_apart() const { return pool.size() > 1 || layer.takes_moments || layer.has_prologue(); }

  Offset input_pixels() const { return args.in[0].value * args.in[1].value * args.in[2].value; }
  Offset output_pixels() const { return args.out[0].value * args.out[1].value * args.out[2].value; }

  /// The elements in one access that runs across pixels, where a sample is cut into segments of `segment`.
  int input_vector(Offset segment) const;
  /// Equal only for problems that can share a Call.
  std::string key() const;
  /// The least that must cross the memory bus: the input that windows touch, the weights, the operands and
  /// the output.
  double traffic_bytes = 0;
};

PoolRule pool_rule(const op::Pool& pool);

/// The expression has at most `max_steps` steps.
StaticExpression to_static(const Expression& expression);

/// Whether indices up to `largest` need 64 bits. It leaves room for tiles that overhang a tensor.
constexpr bool needs_wide_index(Offset largest) { return largest >= (Offset{1} << 31) - (1 << 24); }

}  // namespace convolt

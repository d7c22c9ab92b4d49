// The arguments of a single convolution or pool. They mean what they do in PyTorch.
#pragma once

#include "convolt/types.hpp"

namespace convolt {

struct ConvOptions {
  PerAxis stride = 1;
  PerAxis padding = 0;
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  bool same_padding = false;  ///< Pad so that the size is kept, in place of `padding`.
  bool transposed = false;    ///< The filter is then [in, out / groups, kernel...].
  PerAxis output_padding = 0;
  bool relu = false;

  bool operator==(const ConvOptions&) const = default;
};

enum class PoolKind { max, average };

struct PoolOptions {
  PoolKind kind = PoolKind::max;
  PerAxis kernel;
  PerAxis stride;  ///< The kernel, if left out.
  PerAxis padding = 0;
  PerAxis dilation = 1;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::int64_t divisor_override = 0;
  PerAxis output_size;  ///< Makes the pool adaptive, in place of `kernel`.

  bool operator==(const PoolOptions&) const = default;
};

}  // namespace convolt

// Matrix products, as linear layers.
#pragma once

#include "host/graph/rules.hpp"

namespace convolt::emit {

/// A vector, a matrix, or a batch of matrices.
struct Factor {
  Traced stored;
  bool transposed = false;  ///< Its last two axes are to change places first.
  bool constant = false;    ///< It depends on no input.
};

/// NumPy's `matmul`, and so PyTorch's: batch axes broadcast, and a vector gains an axis that the result
/// loses.
Traced matmul(Tracer& tracer, Factor a, Factor b);

}  // namespace convolt::emit

// cuDNN's older API. It is deprecated, yet sometimes the faster, and it has the shape functions.
#pragma once

#include "host/compare/cudnn_layer.hpp"

namespace convolt::cudnn {

/// Its padding is the same at both ends, and its sizes are ints.
bool fits_legacy(const Layer& layer);

/// The shape that cuDNN gives to `layer.windows()`. It needs no GPU.
Shape legacy_shape(const Layer& layer);

/// The pool, or every algorithm with every allowed kind of arithmetic: all that cuDNN's Find functions try.
std::vector<Algorithm> legacy_algorithms(const Stage& stage);

}  // namespace convolt::cudnn

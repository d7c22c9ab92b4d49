#pragma once

#include <functional>

#include "convolt/plan_options.hpp"
#include "python/native/bindings.hpp"

namespace convolt::python {

/// A network with all that keeps it alive.
struct Source {
  Network network;
  std::function<Weights()> own_weights;  ///< Of an ONNX model.
  nb::object bytes;                      ///< What an ONNX model has views of.
};

using Name = std::optional<std::string>;

}  // namespace convolt::python

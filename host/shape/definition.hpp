// What stands behind a Network: a layer list, a builder's graph or an ONNX model.
#pragma once

#include "convolt/network.hpp"
#include "host/shape/tracer.hpp"

namespace convolt {

class Definition {
 public:
  virtual ~Definition() = default;

  virtual std::vector<Network::Input> inputs() const = 0;

  /// Where the model's inputs and outputs have their channel axis.
  virtual Layout axis_order() const { return nchw; }

  /// Runs each layer's rule (host/shape/rules.hpp) inside `tracer.layer`. It gets a value for each of
  /// `inputs()`, and may be called many times, on any thread. It may refuse sizes that are formulas.
  virtual std::vector<TracedOutput> trace(Tracer& tracer, const std::vector<Traced>& inputs) const = 0;
};

}  // namespace convolt

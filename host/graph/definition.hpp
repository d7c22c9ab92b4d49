// What stands behind a Network: a layer list, a builder's graph or an ONNX model.
#pragma once

#include "convolt/network.hpp"
#include "host/graph/tracer.hpp"

namespace convolt {

class Definition {
 public:
  virtual ~Definition() = default;

  virtual std::vector<Network::Input> inputs() const = 0;

  /// Where the model's inputs and outputs have their channel axis.
  virtual Layout axis_order() const { return nchw; }

  /// Runs each layer's rule (host/graph/rules.hpp) inside `tracer.layer`. It gets a value for each of
  /// `inputs()`, and may be called many times, on any thread. It may refuse sizes that are formulas.
  virtual std::vector<TracedOutput> trace(Tracer& tracer, const std::vector<Traced>& inputs) const = 0;

  /// One whole trace. A model that may hold the sizes that it declares checks `shapes` against those.
  virtual Trace trace_at(const std::vector<Sizes>& shapes, DType dtype, Tracer::Goal goal) const;

  /// Whether a weight that the graph does not read loses nothing by that, as it is the model's own.
  virtual bool has_own_weight(std::string_view /*name*/, const HostTensor& /*given*/) const { return false; }

 protected:
  std::vector<Traced> add_inputs(Tracer& tracer, const std::vector<Sizes>& shapes) const;
};

}  // namespace convolt

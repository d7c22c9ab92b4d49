// The Definition behind layer lists and the C++ builder.
#pragma once

#include "host/graph/definition.hpp"
#include "host/import/layers/catalog.hpp"

namespace convolt::layers {

class LayerGraph : public Definition {
 public:
  using Rule = std::function<Traced(Tracer&, const std::vector<Traced>&)>;

  /// These return the number of the new value.
  int add_input(Network::Input input);
  int add_step(LayerLabel label, std::vector<int> operands, Rule rule);
  int add_layer(std::string name, std::shared_ptr<const BoundLayer> layer, int operand, int line = 0);

  void add_output(std::string name, int value);
  void set_axis_order(Layout order) { axis_order_ = order; }

  std::size_t step_count() const { return steps_.size() - inputs_.size(); }
  bool has_outputs() const { return !outputs_.empty(); }

  std::vector<Network::Input> inputs() const override { return inputs_; }
  Layout axis_order() const override { return axis_order_; }
  std::vector<TracedOutput> trace(Tracer& tracer, const std::vector<Traced>& inputs) const override;

 private:
  struct Step {
    LayerLabel label;
    std::vector<int> operands;
    Rule rule;  ///< Empty for an input.
  };

  void check_value(int value) const;

  std::vector<Network::Input> inputs_;
  std::vector<Step> steps_;
  std::vector<std::pair<std::string, int>> outputs_;
  Layout axis_order_ = nchw;
};

}  // namespace convolt::layers

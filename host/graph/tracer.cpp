#include "host/graph/tracer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "host/base/error.hpp"

namespace convolt {

Tracer::Tracer(DType dtype, Goal goal) : goal_(goal) { trace_.summary.dtype = dtype; }

void Tracer::within(const LayerLabel& label, const std::function<void()>& body) {
  row_ = {.name = label.name, .type = label.type};
  row_weights_.clear();
  try {
    body();
  } catch (InputError& error) {
    // A caller may go on by another way, and then counts these in another row.
    for (const std::string& name : row_weights_) weights_.erase(name);
    reword(error, fmt::format("layer {} ({}{}): {}", label.name, row_.type,
                              label.line == 0 ? "" : fmt::format(", line {}", label.line), error.what()));
    throw;
  }
}

Traced Tracer::layer(const LayerLabel& label, const std::function<Traced()>& body) {
  Traced result;
  within(label, [&] {
    result = body();
    row_.output = result.shape;
    row_.bytes = product(result.shape) * element_bytes(trace_.summary.dtype);
  });
  result.source = static_cast<int>(trace_.summary.layers.size());
  trace_.summary.layers.push_back(std::exchange(row_, {}));
  return result;
}

std::string Tracer::source_of(const Traced& value) const {
  return value.source < 0 ? "the input" : "layer " + trace_.summary.layers[value.source].name;
}

Traced Tracer::input(const std::string& name, const Sizes& shape) {
  if (builds_graph() && !known(shape)) {
    throw input_error("input '{}' has the shape {}; give --shape with numbers in place of the letters", name,
                      to_string(shape));
  }
  if (std::ssize(shape) > max_rank)
    throw Unsupported(
        fmt::format("input '{}' has {} axes, and the limit is {}", name, shape.size(), max_rank));
  Traced value = add(op::Input{}, {}, shape);
  if (builds_graph()) trace_.graph.nodes.back().layer = name;
  trace_.summary.inputs.push_back({name, shape});
  trace_.graph.inputs.push_back({name, value.node});
  return value;
}

Traced Tracer::constant(std::shared_ptr<const HostTensor> value) {
  Sizes shape = to_sizes(value->shape);
  return add(op::Constant{std::move(value)}, {}, std::move(shape));
}

Traced Tracer::weight(const std::string& name, const Sizes& shape, bool counted) {
  const auto [place, fresh] = weights_.try_emplace(name);
  if (fresh) {
    row_weights_.push_back(name);
    place->second = add(op::Weight{name}, {}, shape);
    if (counted) count_params(product(shape));
  }
  if (place->second.shape != shape) {
    throw input_error("the weight '{}' is used as {} and as {}", name, to_string(place->second.shape),
                      to_string(shape));
  }
  return place->second;
}

Traced Tracer::shape_only(Sizes shape, std::string_view what) {
  Traced result{.shape = std::move(shape), .lack = static_cast<int>(lacks_.size())};
  result.field.lose();
  lacks_.push_back(
      fmt::format("convolt knows the shape of {} in layer {}, but cannot compute it", what, row_.name));
  return result;
}

NodeId Tracer::node_of(const Traced& value) const {
  if (builds_graph() && value.lack >= 0) throw Unsupported(lacks_.at(value.lack));
  return value.node;
}

Traced Tracer::add(Op op, std::span<const Traced> inputs, Sizes shape) {
  Traced result{.shape = std::move(shape)};
  if (result.rank() > max_rank)
    throw Unsupported(fmt::format("a tensor has {} axes, and the limit is {}", result.rank(), max_rank));
  for (const Traced& input : inputs) {
    result.field.include(input.field);
    result.unbatched = result.unbatched || (input.unbatched && input.rank() == result.rank());
  }
  if (!builds_graph() && !known(result.shape)) return result;

  Node node{.op = std::move(op), .shape = to_shape(result.shape), .layer = row_.name};
  element_count(node.shape);
  if (!builds_graph()) return result;
  if (trace_.graph.size() == max_nodes)
    throw input_error("the network has more than {} operations", max_nodes);
  for (const Traced& input : inputs) node.inputs.push_back(node_of(input));
  result.node = trace_.graph.add(std::move(node));
  return result;
}

bool Tracer::assume_equal(const Size& a, const Size& b) {
  const Size excess = a - b;
  if (excess.known()) return excess == 0;
  trace_.conditions.push_back({excess, true});
  std::string remark = fmt::format("needs {} == {}", to_string(a), to_string(b));
  if (std::ranges::count(row_.remarks, remark) == 0) row_.remarks.push_back(std::move(remark));
  return true;
}

bool Tracer::assume_at_least(const Size& size, const Size& bound) {
  const Size excess = size - bound;
  if (excess.known()) return excess.number() >= 0;
  trace_.conditions.push_back({excess, false});
  return true;
}

void Tracer::doubt(std::string_view reason) {
  trace_.doubt +=
      fmt::format("{}layer {} ({}): {}", trace_.doubt.empty() ? "" : "\n", row_.name, row_.type, reason);
}

void Tracer::count_idle_params(const Size& count, std::span<const std::string> layers) {
  if (count == 0) return;
  trace_.summary.params = trace_.summary.params + count;
  constexpr std::size_t most_shown = 5;
  note(
      fmt::format("The total includes {} parameters that the model has and does not use: {}{}.",
                  to_string(count), fmt::join(layers.first(std::min(layers.size(), most_shown)), ", "),
                  layers.size() > most_shown ? fmt::format(" and {} more", layers.size() - most_shown) : ""));
}

Trace Tracer::finish(const std::vector<TracedOutput>& outputs, Layout axis_order) && {
  Summary& summary = trace_.summary;
  for (const auto& [name, value] : outputs) {
    summary.outputs.push_back({name, value.shape});
    trace_.graph.outputs.push_back({name, node_of(value)});
  }
  const auto total = [&](Size LayerSummary::* count) {
    Sizes counts;
    for (const LayerSummary& layer : summary.layers) counts.push_back(layer.*count);
    return sum(counts);
  };
  summary.params = summary.params + total(&LayerSummary::params);
  summary.mult_adds = total(&LayerSummary::mult_adds);
  summary.axis_order = trace_.graph.axis_order = axis_order;
  return std::move(trace_);
}

}  // namespace convolt

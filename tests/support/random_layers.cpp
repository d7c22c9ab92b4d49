#include "tests/support/random_layers.hpp"

#include "host/graph/activations.hpp"

namespace convolt::test {
namespace {

/// A batch, and sizes that leave a few hundred pixels at any rank, times `growth` on each axis.
Shape random_input(Dice& dice, std::int64_t channels, const Shape& kernel, const Shape& dilation,
                   int growth) {
  const std::int64_t slack = growth * (kernel.size() == 1 ? 150 : kernel.size() == 2 ? 14 : 4);
  Shape shape{dice.between(1, 3 * growth), channels};
  for (std::size_t a = 0; a < kernel.size(); ++a)
    shape.push_back(dilation[a] * (kernel[a] - 1) + 1 + dice.between(0, slack));
  if (dice.chance(0.4)) shape.back() = round_up(shape.back(), 8);
  return shape;
}

}  // namespace

Operation random_conv(Dice& dice, const ConvDraw& draw, DType dtype, Layout layout) {
  const std::size_t rank = dice.between(1, 3);
  const Shape kernel = dice.each(rank, 1, rank == 3 ? 3 : 5);
  ConvOptions options{.stride = dice.each(rank, 1, dice.pick({1, 2, 3})),
                      .padding = dice.each(rank, 0, dice.pick({0, 1, 3})),
                      .dilation = dice.each(rank, 1, dice.pick({1, 1, 3})),
                      .groups = draw.groups,
                      .transposed = draw.transposed};
  Shape x = random_input(dice, draw.groups * draw.channels, kernel, options.dilation.values, draw.growth);
  Shape w{draw.groups * draw.filters, draw.channels};
  if (draw.transposed) {
    w = {draw.groups * draw.channels, draw.filters};
    options.output_padding = options.stride;
    for (std::size_t a = 0; a < rank; ++a) {
      options.output_padding.values[a] = dice.between(0, options.stride.values[a] - 1);
      x[2 + a] = x[2 + a] / 2 + 1 + 2 * options.padding.values[a] / options.stride.values[a] + 1;
    }
  }
  w.insert(w.end(), kernel.begin(), kernel.end());
  return conv_operation(x, w, options, dtype, layout);
}

void skew_padding(Dice& dice, Operation& operation) {
  for (Axis& axis : std::span(std::get<op::Conv>(operation.op).window).last(operation.x.size() - 2)) {
    const std::int64_t moved = dice.between(-3, 3);
    axis.pad_begin += moved;
    axis.pad_end -= moved;
  }
}

Operation random_pool(Dice& dice, std::int64_t channels, DType dtype, Layout layout, int growth) {
  const std::size_t rank = dice.between(1, 3);
  PoolOptions options{.kind = dice.pick({PoolKind::max, PoolKind::average})};
  const Shape kernel = dice.each(rank, 1, rank == 3 ? 3 : 7);
  const Shape dilation = dice.each(rank, 1, options.kind == PoolKind::max ? 2 : 1);
  if (dice.chance(0.25)) {
    options.output_size = dice.each(rank, 1, dice.pick({1, 5}));
  } else {
    options.kernel = kernel;
    options.dilation = dilation;
    options.stride = dice.each(rank, 1, 3);
    options.padding = kernel;
    for (std::int64_t& pad : options.padding.values) pad = dice.between(0, pad / 2);
    options.ceil_mode = dice.chance(0.5);
    options.count_include_pad = dice.chance(0.5);
  }
  return pool_operation(random_input(dice, channels, kernel, dilation, growth), options, dtype, layout);
}

Graph with_epilogue(const Operation& operation) {
  Graph graph = to_graph(operation);
  const NodeId residual = graph.add({op::Input{}, {}, operation.y, "residual"});
  graph.inputs.push_back({"residual", residual});
  NodeId& y = graph.outputs.front().node;
  y = graph.add({op::Map{activation::relu(operand(0) + operand(1))}, {y, residual}, operation.y, "y"});
  return graph;
}

}  // namespace convolt::test

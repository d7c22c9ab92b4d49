#include "host/graph/lowerings.hpp"

#include "host/base/error.hpp"

namespace convolt::emit {
namespace {

Traced apply_affine(Tracer& tracer, Expression result, std::vector<Traced> operands, const Affine& affine,
                    const std::vector<int>& axes) {
  const auto next = [&](const Traced& value) {
    operands.push_back(value);
    return operand(static_cast<int>(operands.size()) - 1);
  };
  if (affine.scale) result = result * next(*affine.scale);
  if (affine.shift) result = result + next(*affine.shift);
  return map(tracer, result, operands, axes);
}

/// torchinfo counts a normalisation's parameters once a sample.
void count_affine(Tracer& tracer, const Traced& x, const Affine& affine) {
  for (const auto& part : {affine.scale, affine.shift}) {
    if (part) tracer.count_mult_adds(product(part->shape) * x.shape.at(0));
  }
}

}  // namespace

Traced filled(Tracer& tracer, float value, const Sizes& shape) {
  return expand(tracer, tracer.constant(std::make_shared<HostTensor>(HostTensor{{}, {value}})), shape);
}

Traced along_axis(Tracer& tracer, const Traced& vector, const Traced& x, int axis) {
  const Size& length = x.shape.at(resolve_axis(axis, x.rank()));
  if (vector.rank() != 1 || !tracer.assume_equal(length, vector.shape[0])) {
    throw input_error("a vector of {} does not fit axis {} of {}", to_string(vector.shape), axis,
                      to_string(x.shape));
  }
  Sizes shape(x.rank() - axis, 1);
  shape[0] = vector.shape[0];
  return reshape(tracer, vector, std::move(shape));
}

Traced add_bias(Tracer& tracer, const Traced& x, const Traced& bias, int axis) {
  tracer.count_mult_adds(product(x.shape));
  return map(tracer, operand(0) + operand(1), {x, along_axis(tracer, bias, x, axis)});
}

Traced linear(Tracer& tracer, const Traced& x, const Traced& w, const std::optional<Traced>& bias) {
  if (x.rank() == 0) throw input_error("the input is a scalar, and has no axis of features");
  Sizes shape(x.shape.begin(), x.shape.end() - 1);
  Traced y = conv(tracer, reshape(tracer, x, {product(shape), x.shape.back()}), w, {});
  if (bias) y = add_bias(tracer, y, *bias, 1);
  tracer.row().in_features = w.shape[1];
  shape.push_back(w.shape[0]);
  return reshape(tracer, y, std::move(shape));
}

Traced batch_norm(Tracer& tracer, const Traced& x, const BatchNormSpec& spec) {
  const auto spread = [&](const Traced& vector) { return along_axis(tracer, vector, x, spec.axis); };
  const auto& [gain, offset] = spec.affine;
  const Expression deviation = apply(Fn::sqrt, operand(0) + spec.epsilon);
  const Traced scale = gain ? map(tracer, operand(1) / deviation, {spread(spec.variance), spread(*gain)})
                            : map(tracer, 1.0 / deviation, {spread(spec.variance)});
  const Expression moved = operand(0) * operand(1);
  const Traced shift = offset ? map(tracer, operand(2) - moved, {spread(spec.mean), scale, spread(*offset)})
                              : map(tracer, -moved, {spread(spec.mean), scale});
  count_affine(tracer, x, spec.affine);
  return apply_affine(tracer, operand(0), {x}, {scale, shift}, {});
}

Traced normalize(Tracer& tracer, const Traced& x, const std::vector<int>& axes, double epsilon,
                 const Affine& affine) {
  Size count = 1;
  for (const int axis : axes) count = count * x.shape.at(axis);
  count_affine(tracer, x, affine);
  const Expression standard =
      activation::standardize(operand(0), static_cast<double>(tracer.attribute(count)), epsilon);
  return apply_affine(tracer, standard, {x}, affine, axes);
}

Traced group_norm(Tracer& tracer, const Traced& x, const Size& groups, double epsilon, const Affine& affine) {
  const Size width = per_group(tracer, x.shape[resolve_axis(1, x.rank())], groups);
  const auto grouped = [&](const std::optional<Traced>& vector) -> std::optional<Traced> {
    if (!vector) return {};
    return reshape(tracer, *vector, {groups, width, 1});
  };
  const Traced split =
      reshape(tracer, x, {x.shape[0], groups, width, product(std::span(x.shape).subspan(2))});
  const Affine parts{grouped(affine.scale), grouped(affine.shift)};
  return reshape(tracer, normalize(tracer, split, {2, 3}, epsilon, parts), x.shape);
}

Traced depth_to_space(Tracer& tracer, const Traced& x, const Size& block, DepthOrder order) {
  const Sizes& in = x.shape;
  const Size channels = per_group(tracer, in[1], block * block);
  const auto split = [&](const Size& a, const Size& b, const Size& c) {
    return reshape(tracer, x, {in[0], a, b, c, in[2], in[3]});
  };
  const Traced moved = order == DepthOrder::block_first
                           ? permute(tracer, split(block, block, channels), {0, 3, 4, 1, 5, 2})
                           : permute(tracer, split(channels, block, block), {0, 1, 4, 2, 5, 3});
  return reshape(tracer, moved, {in[0], channels, in[2] * block, in[3] * block});
}

Traced space_to_depth(Tracer& tracer, const Traced& x, const Size& block, DepthOrder order) {
  const Sizes& in = x.shape;
  const Traced blocks = reshape(tracer, x, {in[0], in[1], in[2] / block, block, in[3] / block, block});
  const Traced moved = order == DepthOrder::block_first ? permute(tracer, blocks, {0, 3, 5, 1, 2, 4})
                                                        : permute(tracer, blocks, {0, 1, 3, 5, 2, 4});
  return flatten(tracer, moved, 1, 3);
}

}  // namespace convolt::emit

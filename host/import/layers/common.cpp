#include "host/import/layers/common.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "host/base/error.hpp"

namespace convolt::layers {

Traced dropout(const Call& call, std::string_view name) {
  // A probability may be a variable that the text does not define, as it has no effect on inference.
  if (is_open(call.args[name])) return call.x;
  const double probability = call.args.real(name);
  if (probability < 0 || probability > 1)
    throw input_error("{} must be from 0 to 1, not {}", name, probability);
  return call.x;
}

void refuse_rank(const Call& call, std::string_view layout) {
  const std::string message =
      fmt::format("expects the axes [{}], but {} gives {} ({})", layout, call.tracer.source_of(call.x),
                  call.x.rank(), to_string(call.x.shape));
  if (call.x.unbatched)
    throw MissingBatch(message + "; the batch seems to be missing from the input's shape");
  throw InputError(message);
}

std::string_view spatial_names(int rank) {
  return rank == 1 ? "length" : rank == 2 ? "height, width" : "depth, height, width";
}

std::vector<int> axes_of(const Call& call, std::string_view name, int rank) {
  std::vector<int> axes;
  for (const Size& axis : call.args.sizes(name)) axes.push_back(emit::resolve_axis(axis.number(), rank));
  return axes;
}

Traced attention_weights(Tracer& tracer, const Traced& query, const Traced& key,
                         std::optional<double> scale) {
  if (query.rank() < 2 || key.rank() < 2)
    throw input_error("queries and keys need axes of positions and of features");
  const Traced scores = emit::matmul(tracer, {query}, {key, true});
  if (!scale) scale = 1 / std::sqrt(static_cast<double>(tracer.attribute(query.shape.back())));
  return emit::map(tracer, activation::softmax(operand(0) * *scale), {scores}, {scores.rank() - 1});
}

Traced look_up(Tracer& tracer, const Traced& indices, const Traced& table) {
  if (table.rank() != 2) throw input_error("the table must be a matrix, not {}", to_string(table.shape));
  Sizes shape = indices.shape;
  shape.push_back(table.shape[1]);
  // Indices are floats like any other element, and must be exact in the plan's type.
  const int bits = tracer.dtype() == bf16 ? 8 : tracer.dtype() == f16 ? 11 : 24;
  if (!tracer.builds_graph() || table.shape[0].number() > 1 << bits)
    return tracer.shape_only(
        shape, fmt::format("a look-up among more than {} rows in {}", 1 << bits, to_string(tracer.dtype())));

  // No operator reads at an address that is data, so each row is kept or dropped, and the rows are summed.
  auto numbers = std::make_shared<HostTensor>(HostTensor{{table.shape[0].number(), 1}});
  numbers->values.resize(numbers->shape[0]);
  std::iota(numbers->values.begin(), numbers->values.end(), 0.0F);
  const Expression ahead = operand(1) - operand(0);
  const Expression kept =
      apply(Fn::if_positive, ahead, 0.0, apply(Fn::if_positive, ahead + 1.0, operand(2), 0.0));
  const Traced column = emit::reshape(tracer, indices, {product(indices.shape), 1, 1});
  return emit::reshape(
      tracer, emit::map(tracer, apply(Fn::sum_over, kept), {column, tracer.constant(numbers), table}, {1}),
      shape);
}

std::optional<Traced> parameter_if(bool wanted, const Call& call, std::string_view name, const Sizes& shape) {
  if (!wanted) return {};
  return call.parameter(name, shape);
}

AxisMap resize_map(Sampling sampling, std::int64_t numerator, std::int64_t denominator) {
  using enum Sampling;
  const std::int64_t shared = std::gcd(numerator, denominator);
  AxisMap map{.scale = numerator / shared, .divisor = denominator / shared};
  if (map.scale == map.divisor) return map;
  constexpr std::int64_t finest = std::int64_t{1} << 31;
  if (std::max(map.scale, map.divisor) > finest) {
    throw input_error("an axis cannot be resized by {}/{}: both must be at most 2^31", map.divisor,
                      map.scale);
  }
  map.linear = sampling == linear_centre || sampling == linear_start;
  map.border = AxisMap::Border::edge;
  if (sampling == nearest_centre || sampling == linear_centre) {
    // Element i covers [i, i + 1), and a blend is between the elements' centres.
    map.shift = map.scale - (map.linear ? map.divisor : 0);
    map.scale *= 2;
    map.divisor *= 2;
  }
  return map;
}

}  // namespace convolt::layers

// What the rules of both dialects' layers share.
#pragma once

#include "host/graph/lowerings.hpp"
#include "host/graph/products.hpp"
#include "host/import/layers/catalog.hpp"

namespace convolt::layers {

inline Traced unchanged(const Call& call) { return call.x; }

inline Traced activate(const Call& call, const Expression& function) {
  return emit::map(call.tracer, function, {call.x});
}

/// The rule of an activation that has no arguments.
template <Expression (*function)(const Expression&)>
Traced plain_activation(const Call& call) {
  return activate(call, function(operand(0)));
}

/// The rule of a dropout layer, whose probability is the argument `name`.
Traced dropout(const Call& call, std::string_view name);

/// Refuses an input that does not have the axes that `layout` names, such as "batch, time, features".
[[noreturn]] void refuse_rank(const Call& call, std::string_view layout);

/// Such as "height, width".
std::string_view spatial_names(int rank);

/// The axes that the argument `name` lists, of a tensor of that rank.
std::vector<int> axes_of(const Call& call, std::string_view name, int rank);

inline Traced matmul(Tracer& tracer, const Traced& a, const Traced& b) {
  return emit::matmul(tracer, {a}, {b});
}

/// The weights [..., queries, keys] of scaled dot-product attention.
Traced attention_weights(Tracer& tracer, const Traced& query, const Traced& key,
                         std::optional<double> scale = {});

/// The rows of `table` that the elements of `indices` number.
Traced look_up(Tracer& tracer, const Traced& indices, const Traced& table);

/// The layer's parameter `name`, if `wanted`.
std::optional<Traced> parameter_if(bool wanted, const Call& call, std::string_view name, const Sizes& shape);

/// Where output `i` of a resized axis lies, if each is `numerator / denominator` inputs from the last.
enum class Sampling { nearest_start, nearest_centre, linear_centre, linear_start };
AxisMap resize_map(Sampling sampling, std::int64_t numerator, std::int64_t denominator);

}  // namespace convolt::layers

// Gathers, by known indices or by data, and scatters by known indices.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/selection.hpp"
#include "host/import/onnx/constant_indices.hpp"
#include "host/import/onnx/operators.hpp"
#include "host/io/strided.hpp"

namespace convolt::onnx {
namespace {

Size inside_axis(const Size& index, const Sizes& shape, int axis) {
  Size at = is_negative(index) ? index + shape[axis] : index;
  if (is_negative(at) || is_negative(shape[axis] - at - 1))
    throw input_error("index {} is outside axis {} of {}", to_string(index), axis, to_string(shape));
  return at;
}

/// Every `stride`th index from `first` on, counted from the start of an axis.
IndexList along(const Indices& indices, const Sizes& shape, int axis, std::size_t first = 0,
                std::size_t stride = 1) {
  const std::int64_t length = shape[axis].number();
  IndexList list;
  for (std::size_t i = first; i < indices.values.size(); i += stride) {
    const std::int64_t index = indices.values[i];
    list.push_back(index >= 0 && index < length ? index : inside_axis(index, shape, axis).number());
  }
  return list;
}

/// For each element of `shape`, its index on one axis.
IndexList own_index(const Shape& shape, int axis) {
  const std::int64_t stride = strides_of(shape)[axis];
  IndexList list(element_count(shape));
  for (std::int64_t i = 0; i < std::ssize(list); ++i) list[i] = i / stride % shape[axis];
  return list;
}

Traced indices_as_node(const Call& call, const std::optional<Indices>& given) {
  if (!given) return call.tensor(1);
  return call.tracer.constant(std::make_shared<const HostTensor>(
      HostTensor{given->shape, std::vector<float>(given->values.begin(), given->values.end())}));
}

Traced gather_axis(const Call& call) {
  Tracer& tracer = call.tracer;
  const Traced x = call.tensor(0);
  const int axis = call.axis(0);
  const Sizes index_shape = call.shape(1);
  Sizes shape = x.shape;
  shape.insert(shape.erase(shape.begin() + axis), index_shape.begin(), index_shape.end());
  const std::optional<Indices> given = call.indices(1);
  if (given && x.shape[axis].known())
    return emit::reshape(tracer, pick(tracer, x, {along(*given, x.shape, axis)}, axis), shape);
  // Where a size is a letter, the summary needs only shapes, and the conditions of a single index.
  if (product(index_shape) == 1 && (given || call.is_integer(1))) {
    const Size index = inside_axis(given ? given->values[0] : call.integers(1).values[0], x.shape, axis);
    return emit::reshape(tracer, emit::slice(tracer, x, axis, index, 1), shape);
  }
  Sizes column(x.rank(), 1);
  column[axis] = product(index_shape);
  const Traced indices = emit::reshape(tracer, indices_as_node(call, given), column);
  return emit::reshape(tracer, emit::gather(tracer, x, {.axes = {{axis}}}, {indices}), shape);
}

/// The input cut to the indices' size on every other axis, as GatherElements and ScatterElements see it.
Sizes reach_of_elements(const Call& call, int axis) {
  const Sizes full = call.shape(0);
  Sizes reach = call.shape(1);
  bool fits = reach.size() == full.size();
  for (int i = 0; fits && i < std::ssize(full); ++i)
    fits = i == axis || call.tracer.assume_at_least(full[i], reach[i]);
  if (!fits) throw input_error("indices of {} do not fit {}", to_string(reach), to_string(full));
  reach[axis] = full[axis];
  return reach;
}

Points points_of_elements(const Indices& indices, const Sizes& shape, int axis) {
  Points points;
  for (int i = 0; i < std::ssize(shape); ++i)
    points.push_back(i == axis ? along(indices, shape, axis) : own_index(indices.shape, i));
  return points;
}

Traced gather_elements(const Call& call) {
  Traced x = call.tensor(0);
  const int axis = call.axis(0);
  const Sizes reach = reach_of_elements(call, axis);
  const std::optional<Indices> given = call.indices(1);
  if (const auto grid = given ? as_grid(points_of_elements(*given, x.shape, axis)) : std::nullopt)
    return emit::reshape(call.tracer, pick(call.tracer, x, *grid), call.shape(1));
  for (int i = 0; i < x.rank(); ++i) x = emit::slice(call.tracer, x, i, 0, reach[i]);
  return emit::gather(call.tracer, x, {.axes = {{axis}}}, {indices_as_node(call, given)});
}

/// The layout of GatherND and ScatterND: the indices' last axis lists positions on `depth` axes of the input,
/// which follow `batch` axes that the two share.
struct Tuples {
  explicit Tuples(const Call& call) : input(call.shape(0)), list(call.shape(1)) {
    const std::int64_t shared = call.node.integer("batch_dims", 0);
    const std::int64_t length = list.empty() ? 0 : list.back().number();
    bool fits =
        shared >= 0 && shared < std::ssize(list) && length > 0 && length <= std::ssize(input) - shared;
    for (int i = 0; fits && i < shared; ++i) fits = call.tracer.assume_equal(input[i], list[i]);
    if (!fits) {
      throw input_error("indices of {} do not fit {} with {} batch axes", to_string(list), to_string(input),
                        shared);
    }
    batch = static_cast<int>(shared);
    depth = static_cast<int>(length);
    list.pop_back();
  }

  /// `leading`, and then the axes that are not indexed.
  Sizes with_rest(Sizes leading) const {
    leading.insert(leading.end(), input.begin() + batch + depth, input.end());
    return leading;
  }

  Points points(const Indices& indices) const {
    Points all;
    for (int axis = 0; axis < batch + depth; ++axis)
      all.push_back(axis < batch ? own_index(to_shape(list), axis)
                                 : along(indices, input, axis, axis - batch, depth));
    return all;
  }

  Sizes input;
  Sizes list;
  int batch = 0;
  int depth = 0;
};

Traced gather_tuples(const Call& call) {
  Tracer& tracer = call.tracer;
  const Traced x = call.tensor(0);
  const Tuples tuples(call);
  const Sizes shape = tuples.with_rest(tuples.list);
  const std::optional<Indices> given = call.indices(1);
  if (const auto grid = given ? as_grid(tuples.points(*given)) : std::nullopt)
    return emit::reshape(tracer, pick(tracer, x, *grid), shape);

  // The results line up along the first indexed axis.
  Sizes column(tuples.list.begin(), tuples.list.begin() + tuples.batch);
  column.push_back(product(std::span(tuples.list).subspan(tuples.batch)));
  column.resize(x.rank(), 1);
  const Traced indices = indices_as_node(call, given);
  op::Gather spec;
  std::vector<Traced> coordinates;
  for (int i = 0; i < tuples.depth; ++i) {
    spec.axes.push_back({tuples.batch + i});
    coordinates.push_back(
        emit::reshape(tracer, emit::slice(tracer, indices, indices.rank() - 1, i, 1), column));
  }
  return emit::reshape(tracer, emit::gather(tracer, x, spec, coordinates), shape);
}

std::optional<Fn> combination_of(const NodeProto& node) {
  const std::string_view name = node.text("reduction", "none");
  if (name == "none") return {};
  for (const auto& [known, fn] :
       {std::pair{"add", Fn::add}, {"mul", Fn::mul}, {"max", Fn::max}, {"min", Fn::min}}) {
    if (name == known) return fn;
  }
  throw input_error("reduction is '{}', not none, add, mul, max or min", name);
}

/// `updates` must have the shape `listed`, and is taken as `rows`.
Traced scatter_at(const Call& call, const Sizes& listed, const Sizes& rows, const auto& points_of) {
  const Traced x = call.tensor(0);
  const Traced updates = call.tensor(2);
  bool fits = updates.shape.size() == listed.size();
  for (int i = 0; fits && i < updates.rank(); ++i)
    fits = call.tracer.assume_equal(updates.shape[i], listed[i]);
  if (!fits) throw input_error("the updates are {}, not {}", to_string(updates.shape), to_string(listed));
  const std::optional<Indices> given = call.indices(1);
  // Indices that follow a size which is a letter are not known, and a summary has no need of them.
  if (!given && !call.tracer.builds_graph()) return call.tracer.add(op::Reshape{}, {&x, 1}, x.shape);
  if (!given) throw input_error("input 1 must be known when planning");
  return scatter(call, x, points_of(*given), emit::reshape(call.tracer, updates, rows),
                 combination_of(call.node));
}

Traced scatter_tuples(const Call& call) {
  const Tuples tuples(call);
  return scatter_at(call, tuples.with_rest(tuples.list), tuples.with_rest({product(tuples.list)}),
                    [&](const Indices& indices) { return tuples.points(indices); });
}

Traced scatter_elements(const Call& call) {
  const int axis = call.axis(0);
  reach_of_elements(call, axis);
  return scatter_at(call, call.shape(1), {product(call.shape(1))},
                    [&](const Indices& indices) { return points_of_elements(indices, call.shape(0), axis); });
}

Operator indexed(std::string_view type, Traced trace(const Call&), bool by_data) {
  return {.type = type,
          .trace = trace,
          .work = Operator::Work::movement,
          .known_inputs = by_data ? 0U : 2U,
          .integer_data = Operator::IntegerData::any,
          .index_input = 1};
}

}  // namespace

Operators gather_operators() {
  return {indexed("Gather", gather_axis, true),        indexed("GatherElements", gather_elements, true),
          indexed("GatherND", gather_tuples, true),    indexed("ScatterElements", scatter_elements, false),
          indexed("Scatter", scatter_elements, false), indexed("ScatterND", scatter_tuples, false)};
}

}  // namespace convolt::onnx

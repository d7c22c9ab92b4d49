#include "host/plan/lower_reductions.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "host/families/glue.hpp"
#include "host/plan/split_expression.hpp"

namespace convolt {
namespace {

/// How rows divide into chunks. In memory order, the outermost first, the reduced axes are
///
///   outer..., cut, inner...   and perhaps, past a kept axis, a few short ones
///
/// A chunk is `length` indices of the cut axis, with all of the inner axes. The short axes are the channels
/// of a channels-last group. Each of their indices has chunks of its own, so that vectors can run across
/// groups.
struct Chunks {
  std::vector<int> outer;  ///< The innermost first, as are the others.
  int cut = -1;
  std::vector<int> inner;
  std::vector<int> short_axes;
  Offset length = 0;
};

std::optional<Chunks> chunks_of(const View& x, const std::vector<int>& reduced, const DeviceFacts& device) {
  std::vector<int> order = axis_order(x);
  std::ranges::reverse(order);
  std::erase_if(order, [&](int axis) { return x.is_unit(axis); });
  std::ranges::stable_partition(order, [&](int axis) { return x.strides[axis] != 0; });
  const auto is_reduced = [&](int axis) { return std::ranges::count(reduced, axis) > 0; };
  const auto elements = [&](auto first, auto end) {
    return std::accumulate(first, end, Offset{1},
                           [&](Offset count, int axis) { return count * x.typical(axis); });
  };
  const Offset line = 8 * chunk_elements(x.type);
  const auto first_kept = std::ranges::find_if_not(order, is_reduced);
  auto start = std::find_if(first_kept, order.end(), is_reduced);
  if (start == order.end() || elements(order.begin(), first_kept) > line) start = order.begin();
  Chunks chunks{.short_axes = {order.begin(), std::min(start, first_kept)}};
  start = std::find_if(start, order.end(), is_reduced);

  // A block takes a chunk of each of the rows that share a cache line. Small tensors get small chunks, and so
  // enough blocks.
  const Offset share = element_count(x.typical_shape()) / (4 * device.multiprocessors);
  const int in_block =
      next_power_of_two(static_cast<int>(std::clamp<Offset>(share, held_by_block / 4, held_by_block)) + 1) /
      2;
  Offset room = in_block / next_power_of_two(static_cast<int>(lesser(elements(order.begin(), start), line)));
  for (; start != order.end(); ++start) {
    if (!is_reduced(*start)) continue;
    if (chunks.cut >= 0) {
      chunks.outer.push_back(*start);
    } else if (x.shape[*start] > room || x.varies(*start)) {
      chunks.cut = *start;
    } else {
      chunks.inner.push_back(*start);
      room /= x.shape[*start];
    }
  }
  if (chunks.cut < 0) return std::nullopt;
  if (x.varies(chunks.cut)) {
    chunks.length = next_power_of_two(static_cast<int>(lesser(room, x.typical(chunks.cut))) + 1) / 2;
    return chunks;
  }
  // A length that leaves no remainder saves a launch. It must not narrow the vectors.
  const Offset size = x.shape[chunks.cut];
  const int step = x.strides[chunks.cut] == 1 ? power_of_two_in(size | room, chunk_elements(x.type)) : 1;
  chunks.length = room;
  while (2 * chunks.length > room && size % chunks.length != 0) chunks.length -= step;
  if (2 * chunks.length <= room) chunks.length = room;
  return chunks;
}

/// Renumbers the operands that `values` read from 0, and gives their old numbers.
std::vector<int> drop_unused_operands(std::vector<Expression>& values) {
  std::vector<int> used;
  std::vector<Expression> renumbered;
  for (const Expression& value : values) {
    for (const Expression::Step& step : value.steps()) {
      if (step.fn != Fn::operand || std::ranges::count(used, step.a) > 0) continue;
      if (step.a >= std::ssize(renumbered)) renumbered.resize(step.a + 1, 0.0);
      renumbered[step.a] = operand(static_cast<int>(used.size()));
      used.push_back(step.a);
    }
  }
  for (Expression& value : values) value = value.substitute(renumbered);
  return used;
}

/// `values`, with `with` for operand `index`.
std::vector<Expression> with_operand(std::vector<Expression> values, int index, const Expression& with) {
  std::vector<Expression> operands;
  for (int i = 0; i <= index + max_steps; ++i) operands.push_back(i == index ? with : operand(i));
  for (Expression& value : values) value = value.substitute(operands);
  return values;
}

bool fits_a_kernel(std::vector<Expression> values) {
  const Expression all = std::accumulate(values.begin(), values.end(), Expression(0.0));
  // A reduction may need one more operand, for its shape.
  return values.size() <= max_operands && all.steps().size() < max_steps &&
         drop_unused_operands(values).size() + (all.reduces() ? 1 : 0) <= max_operands;
}

Placement with_first_axis(Placement place, Offset size, Offset stride, Spread spread = {}) {
  View& view = place.view;
  view.spreads.resize(view.rank());
  view.spreads.insert(view.spreads.begin(), spread);
  view.shape.insert(view.shape.begin(), size);
  view.strides.insert(view.strides.begin(), stride);
  return place;
}

/// Index `index` of the first axis.
Placement entry_of(const Placement& place, Offset index) {
  const auto& [shape, strides, type, alignment, spreads] = place.view;
  Placement entry =
      place.part(index * strides[0], {shape.begin() + 1, shape.end()}, {strides.begin() + 1, strides.end()});
  if (!spreads.empty()) entry.view.spreads = {spreads.begin() + 1, spreads.end()};
  return entry;
}

/// Only one axis is cut, so neighbours that vary are made one where every tensor allows it. The outer is left
/// with size 1. The tensors have one rank.
void merge_varying_axes(const std::vector<View*>& views, const View& lead, const std::vector<int>& reduced) {
  for (std::size_t i = 0; i + 1 < reduced.size(); ++i) {
    const int outer = reduced[i];
    const int inner = outer + 1;
    const auto merges = [&](const View* view) {
      if (view->is_unit(outer) && view->is_unit(inner)) return true;
      return view->shape[outer] == lead.shape[outer] && view->shape[inner] == lead.shape[inner] &&
             view->strides[outer] == view->strides[inner] * view->shape[inner];
    };
    if (reduced[i + 1] != inner || lead.merged_spread(outer, inner + 1).typical == 0 ||
        !std::ranges::all_of(views, merges))
      continue;
    for (View* view : views) {
      view->spreads.resize(view->rank());
      view->spreads[inner] = view->merged_spread(outer, inner + 1);
      view->spreads[outer] = {};
      view->shape[inner] *= std::exchange(view->shape[outer], 1);
      view->strides[outer] = 0;
    }
  }
}

/// The launches of one Map. Its operands are broadcast to the shape that it works over.
class ChunkedMap {
 public:
  ChunkedMap(ProgramBuilder& builder, Placement y, std::vector<Placement> operands, const Placement& lead,
             Chunks chunks, std::optional<Placement> moments)
      : builder_(builder),
        y_(std::move(y)),
        operands_(std::move(operands)),
        lead_(lead),
        chunks_(std::move(chunks)),
        moments_(std::move(moments)),
        count_(static_cast<int>(operands_.size())),
        shape_(lead.view.shape),
        row_shape_(shape_),
        row_spreads_(lead.view.spreads),
        cut_varies_(!moments_ && lead.view.varies(chunks_.cut)),
        whole_((shape_[chunks_.cut] - (cut_varies_ ? 1 : 0)) / chunks_.length),
        remainder_(shape_[chunks_.cut] - whole_ * chunks_.length) {
    row_spreads_.resize(shape_.size());
    for (const std::vector<int>& axes : {std::vector{chunks_.cut}, chunks_.inner, chunks_.outer}) {
      for (const int axis : axes) {
        row_shape_[axis] = 1;
        row_spreads_[axis] = {};
        divided_.push_back(axis);
      }
    }
  }

  std::optional<SplitExpression> split(const op::Map& map) const {
    std::vector<bool> same(count_);
    for (int i = 0; i < count_; ++i) same[i] = is_of_row(operands_[i].view);
    std::optional<SplitExpression> split = split_to_fit(map.expression, same);
    for (int i = count_ - 1; i >= 0 && !split; --i) {
      same[i] = false;  // The join has no room for it, and the rest may.
      split = split_to_fit(map.expression, same);
    }
    return split;
  }

  bool add(const op::Map& map) {
    const Placement& y = y_;
    const std::optional<SplitExpression> split = this->split(map);
    if (!split) return false;

    // The join works over [chunk, row_shape...].
    std::vector<Placement> of_chunks;
    of_chunks.reserve(count_ + 1 + split->of_chunk.size());
    for (const Placement& place : operands_) {
      Placement row = place.part(0, row_shape_, place.view.strides);
      row.view.spreads = row_spreads_;
      of_chunks.push_back(with_first_axis(row, 1, 0));
    }
    of_chunks.emplace_back();
    const Placement partial = moments_ ? *moments_ : add_chunk_statistics(split->of_chunk);
    for (Offset i = 0; i < partial.view.shape[0]; ++i) of_chunks.push_back(entry_of(partial, i));
    const Expression count = remainder_ == 0 && !moments_ ? Expression(elements_in(chunks_.length))
                                                          : operand(static_cast<int>(of_chunks.size()) - 1);
    op::Statistics join{with_operand(split->of_row, count_, count), {0}};
    for (const int axis : chunks_.short_axes) join.axes.push_back(axis + 1);
    std::ranges::sort(join.axes);

    if (split->rest == operand(count_ + 1) && is_of_row(y.view.broadcast_to(shape_)) &&
        join.values.size() == 1) {
      add_statistics(join, with_first_axis(with_first_axis(y, 1, 0), 1, 0), of_chunks, of_chunks.back());
      return true;
    }
    std::vector<int> order{0};
    for (const int axis : axis_order(lead_.view)) order.push_back(axis + 1);
    const View rows =
        with_first_axis({.view = {.shape = row_shape_, .spreads = row_spreads_}}, std::ssize(join.values), 0)
            .view;
    const Shape& shape = rows.shape;
    const Placement joined = builder_.temporary(shape, order, Storage::f32, rows.spreads);
    add_statistics(
        join, with_first_axis(with_first_axis(entry_of(joined, 0), 1, 0), shape[0], joined.view.strides[0]),
        of_chunks, of_chunks.back());

    std::vector<Placement> all = operands_;
    all.emplace_back();
    for (Offset i = 0; i < shape[0]; ++i) all.push_back(entry_of(joined, i));
    std::vector rest{split->rest};
    const std::vector<Placement> read = used_by(rest, all, rest[0].reduces() ? &lead_ : nullptr);
    add_any_map(builder_, {rest[0], rest[0].reduces() ? map.axes : std::vector<int>{}}, y, read);
    return true;
  }

 private:
  bool is_of_row(const View& view) const {
    return std::ranges::all_of(divided_,
                               [&](int axis) { return view.strides[axis] == 0 || shape_[axis] == 1; });
  }

  double elements_in(Offset length) const {
    for (const int axis : chunks_.inner) length *= shape_[axis];
    return static_cast<double>(length);
  }

  /// With only the row's values that the rest reads. If chunks differ in size, that is their last statistic.
  std::optional<SplitExpression> split_to_fit(const Expression& expression,
                                              const std::vector<bool>& same) const {
    SplitExpression split = split_expression(expression, same);
    if (moments_) {
      const auto x =
          std::ranges::find_if(operands_, [&](const Placement& each) { return each.coincides(lead_); });
      const auto changed = in_terms_of_moments(split, static_cast<int>(x - operands_.begin()), count_);
      if (!changed) return std::nullopt;
      split = *changed;
    }
    std::vector rest{split.rest};
    std::vector<Expression> read;
    std::vector<Expression> of_row;
    for (const int old : drop_unused_operands(rest)) {
      if (old > count_) of_row.push_back(split.of_row[old - count_ - 1]);
      read.push_back(operand(old > count_ ? count_ + static_cast<int>(of_row.size()) : old));
    }
    split.rest = rest[0].substitute(read);
    split.of_row = std::move(of_row);
    const auto counts = [&](const Expression& value) {
      return std::ranges::count(value.steps(), operand(count_).steps()[0]) > 0;
    };
    if (remainder_ > 0 && std::ranges::any_of(split.of_row, counts))
      split.of_chunk.push_back(operand(count_));
    const bool fits =
        fits_a_kernel(split.of_chunk) && fits_a_kernel(split.of_row) && fits_a_kernel({split.rest});
    return fits && !split.of_row.empty() ? std::optional(std::move(split)) : std::nullopt;
  }

  /// Gives them as [value, chunk, row_shape...]. A row's chunks lie together, so that a team can join them.
  Placement add_chunk_statistics(const std::vector<Expression>& values) {
    const Offset along_cut = whole_ + (remainder_ > 0 ? 1 : 0);
    Shape shape = row_shape_;
    Shape outer_strides(shape.size());
    Offset count = along_cut;
    for (const int axis : chunks_.outer) outer_strides[axis] = std::exchange(count, count * shape_[axis]);
    shape.insert(shape.begin(), {std::ssize(values), count});
    std::vector<int> order{0};
    for (const int axis : axis_order(lead_.view)) order.push_back(axis + 2);
    order.push_back(1);
    const View& x = lead_.view;
    const Spread of_cut =
        cut_varies_ ? Spread{ceil_div(x.typical(chunks_.cut), chunks_.length), 1} : Spread{};
    Spread of_count{ceil_div(x.typical(chunks_.cut), chunks_.length), 1};
    for (const int axis : chunks_.outer) of_count.typical *= x.typical(axis);
    Spreads spreads = row_spreads_;
    const bool count_varies = std::ranges::any_of(divided_, [&](int axis) { return x.varies(axis); });
    spreads.insert(spreads.begin(), {Spread{}, count_varies ? of_count : Spread{}});
    const Placement partial = builder_.temporary(shape, order, Storage::f32, spreads);

    // Each launch works over [chunk along the cut, shape...].
    std::vector<int> axes{chunks_.cut + 1};
    for (const int axis : chunks_.inner) axes.push_back(axis + 1);
    std::ranges::sort(axes);
    const auto add_run = [&](Offset first, Offset chunks, Spread of_chunks, Offset length, Spread of_length) {
      const auto cut = [&](const Placement& place) {
        const Offset apart = chunks_.length * place.view.strides[chunks_.cut];
        Placement part = place.part(first * apart, shape_, place.view.strides);
        part.view.shape[chunks_.cut] = length;
        part.view.spreads = x.spreads;
        if (cut_varies_) part.view.spreads[chunks_.cut] = of_length;
        return with_first_axis(part, chunks, apart, of_chunks);
      };
      std::vector<Placement> operands(count_);
      std::ranges::transform(operands_, operands.begin(), cut);
      Placement y = partial.part(first, shape, partial.view.strides);
      y.view.shape[1] = chunks;
      y.view.spreads = spreads;
      y.view.spreads[1] = of_chunks;
      for (const int axis : chunks_.outer) {
        y.view.shape[axis + 2] = shape_[axis];
        y.view.spreads[axis + 2] = x.spread(axis);
        y.view.strides[axis + 2] = outer_strides[axis];
      }
      add_statistics({with_operand(values, count_, elements_in(length)), axes}, y, operands, cut(lead_));
    };
    const Spread of_remainder{chunks_.length, std::gcd(chunks_.length, x.grain(chunks_.cut))};
    if (whole_ > 0) add_run(0, whole_, of_cut, chunks_.length, {});
    if (remainder_ > 0) add_run(whole_, 1, {}, remainder_, of_remainder);
    return partial;
  }

  /// Only operands tell how long a reduced axis is, so `full` is among them unless another has its shape.
  static std::vector<Placement> used_by(std::vector<Expression>& values, const std::vector<Placement>& all,
                                        const Placement* full) {
    std::vector<Placement> used;
    for (const int old : drop_unused_operands(values)) used.push_back(all.at(old));
    const auto is_full = [&](const Placement& place) {
      return place.view.shape == full->view.shape && place.view.typical_shape() == full->view.typical_shape();
    };
    if (full && std::ranges::none_of(used, is_full)) used.push_back(*full);
    return used;
  }

  void add_statistics(op::Statistics statistics, const Placement& y, const std::vector<Placement>& operands,
                      const Placement& full) {
    const std::vector<Placement> read = used_by(statistics.values, operands, &full);
    builder_.add_map(builder_.map({std::move(statistics), y.view.shape}, y, read));
  }

  ProgramBuilder& builder_;
  Placement y_;
  std::vector<Placement> operands_;
  Placement lead_;
  Chunks chunks_;
  std::optional<Placement> moments_;  ///< As `add_chunk_statistics` would give them.
  int count_;
  Shape shape_;
  Shape row_shape_;  ///< With size 1 on the axes that chunks divide.
  Spreads row_spreads_;
  std::vector<int> divided_;
  bool cut_varies_;  ///< Then the last chunk is always apart, so that all sizes have the same kernels.
  Offset whole_;     ///< Chunks of full length along the cut axis.
  Offset remainder_;
};

/// Nothing, unless the Map has long rows and can use the moments that it is given.
std::optional<ChunkedMap> in_chunks(ProgramBuilder& builder, const op::Map& map, Placement y,
                                    std::vector<Placement> operands, const Moments* moments) {
  if (!map.expression.reduces() ||
      !has_long_rows(builder.map({map, y.view.shape}, y, operands).region, builder.device())) {
    return std::nullopt;
  }
  std::vector<Shape> shapes(operands.size());
  std::ranges::transform(operands, shapes.begin(), [](const Placement& place) { return place.view.shape; });
  const Shape shape = common_shape(y.view.shape, shapes);
  for (Placement& place : operands) place.view = place.view.broadcast_to(shape);
  // An operand that is broadcast along an axis does not know how that varies.
  Spreads spreads(shape.size());
  for (const Placement& place : operands) {
    for (int axis = 0; axis < place.view.rank(); ++axis) {
      if (place.view.varies(axis)) spreads[axis] = place.view.spreads[axis];
    }
  }
  for (Placement& place : operands) place.view.spreads = spreads;
  const Placement& lead =
      *std::ranges::max_element(operands, {}, [](const Placement& place) { return place.view.span(); });
  if (!moments) {
    std::vector views{&y.view};
    for (Placement& place : operands) views.push_back(&place.view);
    merge_varying_axes(views, lead.view, map.axes);
    std::optional<Chunks> chunks = chunks_of(lead.view, map.axes, builder.device());
    if (!chunks) return std::nullopt;
    return ChunkedMap(builder, y, operands, lead, std::move(*chunks), std::nullopt);
  }

  const std::optional<Moments::Seen> seen = moments->seen_through(lead);
  if (!seen) return std::nullopt;
  const std::vector<int>& pixels = seen->pixel_axes;
  Chunks chunks{.cut = pixels[0], .inner = {pixels.begin() + 1, pixels.end()}, .length = shape[pixels[0]]};
  std::ranges::set_difference(map.axes, pixels, std::back_inserter(chunks.short_axes));
  if (!std::ranges::includes(map.axes, pixels)) return std::nullopt;
  return ChunkedMap(builder, y, operands, lead, std::move(chunks), seen->table);
}

}  // namespace

bool add_in_chunks(ProgramBuilder& builder, const op::Map& map, const Placement& y,
                   const std::vector<Placement>& operands, const Moments* moments) {
  std::optional<ChunkedMap> chunked = in_chunks(builder, map, y, operands, moments);
  return chunked && chunked->add(map);
}

bool can_use_moments(ProgramBuilder& builder, const op::Map& map, const Placement& y,
                     const std::vector<Placement>& operands, const Placement& x) {
  const Moments moments{x};
  const std::optional<ChunkedMap> chunked = in_chunks(builder, map, y, operands, &moments);
  return chunked && chunked->split(map);
}

void add_any_map(ProgramBuilder& builder, const op::Map& map, const Placement& y,
                 const std::vector<Placement>& operands, const Moments* moments) {
  if (!add_in_chunks(builder, map, y, operands, moments))
    builder.add_map(builder.map({map, y.view.shape}, y, operands));
}

}  // namespace convolt

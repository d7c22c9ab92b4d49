// PyTorch's ways to rearrange, index, split and join tensors.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/base/formula.hpp"
#include "host/import/layers/torch/torch.hpp"

namespace convolt::layers {
namespace {

using Kind = Value::Kind;

constexpr std::int64_t most_pieces = 1 << 12;

/// Marks rows that hold less or more than the `sample` that they were meant to, for a Linear to refuse.
Traced not_samples(const Call& call, Traced rows, const Sizes& sample) {
  rows.flattened = sample;
  rows.unbatched = call.x.unbatched;
  if (rows.unbatched && product(sample) != rows.shape.back()) {
    call.tracer.row().remarks.push_back(
        fmt::format("the batch seems to be missing from the input's shape; with one, {} gives {} features",
                    to_string(sample), to_string(product(sample))));
  }
  return rows;
}

Traced flatten(const Call& call) {
  if (call.x.rank() == 0 && !call.is_layer()) return emit::unsqueeze(call.tracer, call.x, 0);
  const int first = axis_of(call, "start_dim");
  const int last = axis_of(call, "end_dim");
  const Traced y = emit::flatten(call.tracer, call.x, first, last);
  return call.x.unbatched && first == 1 && y.rank() == 2 ? not_samples(call, y, call.x.shape) : y;
}

/// Whether a matrix of this shape only merges axes of `from`, or parts its last.
bool keeps_axes_whole(const Sizes& from, const Sizes& matrix) {
  const Size& width = matrix[1];
  if (width.known() && width.number() > 0 && from.back() / width * width == from.back()) return true;
  for (std::size_t cut = 0; cut <= from.size(); ++cut) {
    if (width == -1 ? product(std::span(from).first(cut)) == matrix[0]
                    : product(std::span(from).subspan(cut)) == width)
      return true;
  }
  return false;
}

void remark_on_batch(const Call& call, const Traced& y) {
  if (known(y.shape) && !call.x.unbatched && y.shape[0] != call.x.shape[0]) {
    call.tracer.row().remarks.push_back(fmt::format("the first axis changes from {} to {}",
                                                    to_string(call.x.shape[0]), to_string(y.shape[0])));
  }
}

/// `view(-1, N)` and its like, which nearly always mean a row for each sample.
Traced view_as_rows(const Call& call, const Sizes& matrix) {
  Tracer& tracer = call.tracer;
  const Traced& x = call.x;
  const Sizes sample(x.shape.begin() + (x.unbatched ? 0 : 1), x.shape.end());
  const Size features = product(sample);
  const Size batch = x.unbatched ? 1 : x.shape[0];
  const bool by_width = matrix[1] != -1;
  const Size& given = matrix[by_width ? 1 : 0];
  if (keeps_axes_whole(x.shape, matrix) || (by_width && matrix[0] != -1 && matrix[0] != batch) ||
      (given.known() && given.number() < 1)) {
    const Traced y = emit::reshape(tracer, x, matrix);
    remark_on_batch(call, y);
    const bool is_one_channel =
        x.rank() == 4 && x.field.spatial_rank() == 2 && y.shape[1] == x.shape[2] * x.shape[3];
    return y.shape[1] == features || x.unbatched || is_one_channel ? not_samples(call, y, sample) : y;
  }
  const bool fits = tracer.assume_equal(by_width ? features : batch, given);
  if (fits || call.place.mend) {
    if (!fits) tracer.row().remarks.emplace_back("it is taken to keep the batch");
    return not_samples(call, emit::reshape(tracer, x, {batch, features}), sample);
  }
  if (const Size count = product(x.shape);
      count.known() && count / given * given == count && (!by_width || matrix[0] == -1)) {
    const Traced y = emit::reshape(tracer, x, matrix);
    remark_on_batch(call, y);
    return not_samples(call, y, sample);
  }
  throw input_error(
      "{0}({1}, {2}) does not fit, as {3} gives {4} features a sample ({5}); write Linear({4}, ...) for the "
      "next layer, and {0}(-1, {4}) here",
      call.args.type(), to_string(matrix[0]), to_string(matrix[1]), tracer.source_of(x), to_string(features),
      to_string(sample));
}

Traced view(const Call& call) {
  const Sizes shape = call.args.sizes("size");
  if (shape.size() == 2 && call.x.rank() > (call.x.unbatched ? 1 : 2)) return view_as_rows(call, shape);
  Traced y = emit::reshape(call.tracer, call.x, shape);
  if (call.x.rank() == 2 && shape.size() > 3 && shape[0] == -1) remark_on_batch(call, y);
  return y;
}

Traced view_as(const Call& call) {
  return emit::reshape(call.tracer, call.x, call.tensor(call.args["other"]).shape);
}

Traced unflatten(const Call& call) {
  const Sizes parts = call.args.sizes("unflattened_size");
  Sizes shape = call.x.shape;
  shape.insert(shape.erase(shape.begin() + axis_of(call, "dim")), parts.begin(), parts.end());
  return emit::reshape(call.tracer, call.x, shape);
}

Traced squeeze(const Call& call) {
  const int rank = call.x.rank();
  const bool any = !call.args.has("dim") || call.args.tuple("dim").empty() || rank == 0;
  const std::vector<int> axes = any ? emit::axes_between(0, rank) : axes_of(call, "dim", rank);
  Sizes shape;
  for (int axis = 0; axis < rank; ++axis) {
    const Size& size = call.x.shape[axis];
    if (std::ranges::count(axes, axis) == 0) {
      shape.push_back(size);
    } else if (size != 1) {
      // An axis that is named is meant to go, though its size is a formula.
      if (any || size.known() || !call.tracer.assume_equal(size, 1)) shape.push_back(size);
    }
  }
  return emit::reshape(call.tracer, call.x, shape);
}

Traced unsqueeze(const Call& call) { return emit::unsqueeze(call.tracer, call.x, axis_of(call, "dim", 1)); }
Traced permute(const Call& call) {
  return emit::permute(call.tracer, call.x, axes_of(call, "dim", call.x.rank()));
}
Traced move_axis(const Call& call) {
  return emit::move_axis(call.tracer, call.x, axis_of(call, "source"), axis_of(call, "destination"));
}

Traced transpose(const Call& call) {
  std::vector<int> order = emit::axes_between(0, call.x.rank());
  if (call.args.has("dim0")) {
    std::swap(order[axis_of(call, "dim0")], order[axis_of(call, "dim1")]);
  } else {
    std::ranges::reverse(order);
  }
  return emit::permute(call.tracer, call.x, order);
}

Traced expand(const Call& call) {
  Sizes shape = call.args.has("other") ? call.tensor(call.args["other"]).shape : call.args.sizes("size");
  std::ranges::replace(shape, Size(-1), Size(1));
  return emit::expand(call.tracer, call.x, shape);
}

/// Copies of the whole axis one after another, or else of each element.
Traced repeat_axis(Tracer& tracer, const Traced& x, int axis, const Size& times, bool whole) {
  if (times == 1) return x;
  const int added = axis + (whole ? 0 : 1);
  Sizes copies(x.rank() + 1, 1);
  copies[added] = times;
  return emit::flatten(tracer, emit::expand(tracer, emit::unsqueeze(tracer, x, added), copies), axis,
                       axis + 1);
}

Traced repeat(const Call& call) {
  Sizes times = call.args.sizes("dim");
  Traced y = call.x;
  while (y.rank() < std::ssize(times)) y = emit::unsqueeze(call.tracer, y, 0);
  times.insert(times.begin(), y.rank() - times.size(), 1);
  for (int axis = 0; axis < y.rank(); ++axis) y = repeat_axis(call.tracer, y, axis, times[axis], true);
  return y;
}

Traced repeat_interleave(const Call& call) {
  return repeat_axis(call.tracer, call.x, axis_of(call, "dim"), call.args.positive("repeats"), false);
}

Traced flip(const Call& call) {
  Traced y = call.x;
  for (const int axis : axes_of(call, "dim", y.rank()))
    y = emit::slice(call.tracer, y, axis, y.shape[axis] - 1, y.shape[axis], -1);
  return y;
}

Traced roll(const Call& call) {
  Tracer& tracer = call.tracer;
  const Sizes shifts = call.args.sizes("shifts");
  const std::vector<int> axes = axes_of(call, "dim", call.x.rank());
  if (shifts.size() != axes.size()) throw input_error("shifts and dims must have as many values");
  Traced y = call.x;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size length = y.shape[axes[i]];
    const Size moved = shifts[i] - shifts[i] / length * length;
    if (moved == 0) continue;
    y = emit::concat(tracer,
                     {emit::slice(tracer, y, axes[i], length - moved, moved),
                      emit::slice(tracer, y, axes[i], 0, length - moved)},
                     axes[i]);
  }
  return y;
}

/// An index that may count from the end, as one that does not. A formula does if it falls as its letters
/// grow.
Size position_of(const Size& index, const Size& length) {
  const bool from_end =
      index.known() ? index.number() < 0 : index.terms()[0].times < 0 && index.constant() <= 0;
  return from_end ? index + length : index;
}

Traced narrow(const Call& call) {
  const int axis = axis_of(call, "dim");
  return emit::slice(call.tracer, call.x, axis, position_of(call.args.size("start"), call.x.shape[axis]),
                     call.args.size("length"));
}

Traced element_of(Tracer& tracer, const Traced& x, int axis, const Size& index) {
  return emit::squeeze(tracer, emit::slice(tracer, x, axis, position_of(index, x.shape[axis]), 1), axis);
}

Traced select(const Call& call) {
  return element_of(call.tracer, call.x, axis_of(call, "dim"), call.args.size("index"));
}

Traced sliced(Tracer& tracer, const Traced& x, int axis, const std::vector<Value>& slice) {
  const Size& length = x.shape[axis];
  const auto bound = [&](const Value& index, const Size& preset) {
    const Size position = index.is(Kind::none) ? preset : position_of(index.as_size(), length);
    return position.known() && length.known() ? min(max(position, 0), length) : position;
  };
  const std::int64_t step = slice[2].is(Kind::none) ? 1 : slice[2].as_size().number();
  if (step < 1) throw input_error("a slice's step must be at least 1, not {}", step);
  const Size start = bound(slice[0], 0);
  const Size count = (bound(slice[1], length) - start + (step - 1)) / step;
  return emit::slice(tracer, x, axis, start, count.known() ? max(count, 0) : count, step);
}

Traced picked(Tracer& tracer, const Traced& x, int axis, const std::vector<Value>& indices) {
  std::vector<Traced> parts;
  parts.reserve(indices.size());
  for (const Value& index : indices)
    parts.push_back(emit::slice(tracer, x, axis, position_of(index.as_size(), x.shape[axis]), 1));
  return emit::concat(tracer, parts, axis);
}

Traced get_item(const Call& call) {
  Tracer& tracer = call.tracer;
  const Value& index = call.args["index"];
  const std::span<const Value> items = index.is(Kind::tuple) ? index.spread() : std::span(&index, 1);
  const auto count = [](std::span<const Value> some, Kind kind) {
    return static_cast<int>(std::ranges::count(some, kind, &Value::kind));
  };
  // Where a list meets another list or a number, their axes are merged, and may move.
  const int lists = count(items, Kind::list) + count(items, Kind::tuple);
  if (count(items, Kind::tensor) > 0 || lists > 1 || (lists == 1 && count(items, Kind::size) > 0))
    throw Unsupported("only numbers, slices and one list can index a tensor");
  Traced y = call.x;
  int axis = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Value& item = items[i];
    if (item.is(Kind::none)) {
      y = emit::unsqueeze(tracer, y, axis++);
    } else if (item.is(Kind::ellipsis)) {
      const std::span<const Value> later = items.subspan(i + 1);
      axis = std::max(axis, y.rank() - static_cast<int>(later.size()) + count(later, Kind::none));
    } else if (axis >= y.rank()) {
      throw input_error("there are too many indices for {}", to_string(call.x.shape));
    } else if (item.is(Kind::slice)) {
      y = sliced(tracer, y, axis++, item.items());
    } else {
      y = item.is_sequence() ? picked(tracer, y, axis++, item.items())
                             : element_of(tracer, y, axis, item.as_size());
    }
  }
  return y;
}

Value pieces_of(const Call& call, const Sizes& lengths) {
  const int axis = axis_of(call, "dim");
  if (!call.tracer.assume_equal(sum(lengths), call.x.shape[axis]))
    throw input_error("the pieces have {} in all, but axis {} of {} has another size",
                      to_string(sum(lengths)), axis, to_string(call.x.shape));
  std::vector<Value> pieces;
  Size start = 0;
  for (const Size& length : lengths) {
    pieces.emplace_back(emit::slice(call.tracer, call.x, axis, start, length));
    start = start + length;
  }
  return Value::of(std::move(pieces));
}

/// `count` pieces of `each`, the last of which has what is left.
Value even_pieces(const Call& call, const Size& each, const Size& count) {
  if (count.number() > most_pieces)
    throw Unsupported(fmt::format("a tensor is cut into at most {} pieces", most_pieces));
  Sizes lengths(std::max<std::int64_t>(count.number() - 1, 0), each);
  lengths.push_back(call.x.shape[axis_of(call, "dim")] - sum(lengths));
  return pieces_of(call, lengths);
}

Value split_axis(const Call& call) {
  if (call.args["split_size"].is_sequence()) return pieces_of(call, call.args.sizes("split_size"));
  const Size each = call.args.positive("split_size");
  return even_pieces(call, each, (call.x.shape[axis_of(call, "dim")] + each - 1) / each);
}

Value chunk(const Call& call) {
  const Size& length = call.x.shape[axis_of(call, "dim")];
  const Size count = call.args.positive("chunks");
  const Size each = (length + count - 1) / count;
  return even_pieces(call, each, length.known() && length != 0 ? (length + each - 1) / each : count);
}

Value unbind(const Call& call) {
  const int axis = axis_of(call, "dim");
  Value pieces = even_pieces(call, 1, call.x.shape[axis]);
  for (Value& piece : pieces.items()) piece = emit::squeeze(call.tracer, piece.tensor().traced, axis);
  return pieces;
}

Traced cat(const Call& call) {
  std::vector<Traced> parts = call.tensors(call.args["tensors"]);
  // An empty vector joins anything, so caches start as one.
  std::erase_if(parts, [](const Traced& part) { return part.shape == Sizes{0}; });
  if (parts.empty()) return call.x;
  return emit::concat(call.tracer, parts, emit::resolve_axis(call.args.integer("dim"), parts[0].rank()));
}

Traced stack(const Call& call) {
  std::vector<Traced> parts = call.tensors(call.args["tensors"]);
  for (Traced& part : parts)
    part = emit::unsqueeze(call.tracer, part, emit::resolve_axis(call.args.integer("dim"), part.rank() + 1));
  return emit::concat(call.tracer, parts, axis_of(call, "dim", 1));
}

}  // namespace

std::vector<Entry> torch_views() {
  return {
      {"contiguous clone detach to cpu cuda float double half bfloat16 type type_as requires_grad", "*rest",
       nullptr, "**"},
      {"Flatten", "start_dim=1, end_dim=-1", flatten},
      {"flatten", "start_dim=0, end_dim=-1", flatten},
      {"Unflatten unflatten", "dim, unflattened_size", unflatten},
      {"view reshape", "*size", view},
      {"view_as reshape_as", "other", view_as},
      {"squeeze", "*dim", squeeze},
      {"unsqueeze", "dim", unsqueeze},
      {"permute", "*dim", permute},
      {"transpose swapaxes", "dim0, dim1", transpose},
      {"t", "", transpose},
      {"movedim moveaxis", "source, destination", move_axis},
      {"expand broadcast_to", "*size", expand},
      {"expand_as", "other", expand},
      {"repeat tile", "*dim", repeat},
      {"repeat_interleave", "repeats, dim", repeat_interleave, "output_size=None"},
      {"flip", "*dim", flip},
      {"roll", "shifts, dim", roll},
      {"narrow", "dim, start, length", narrow},
      {"select", "dim, index", select},
      {"getitem", "index", get_item},
      {"split", "split_size, dim=0", split_axis},
      {"chunk", "chunks, dim=0", chunk},
      {"unbind", "dim=0", unbind},
      {.names = "cat concat concatenate", .parameters = "dim=0", .rule = cat, .inputs = "tensors"},
      {.names = "hstack", .rule = cat, .keywords = "dim=1", .inputs = "tensors"},
      {.names = "stack", .parameters = "dim=0", .rule = stack, .inputs = "tensors"},
  };
}

}  // namespace convolt::layers

#include <algorithm>
#include <cmath>
#include <numeric>

#include "host/base/error.hpp"
#include "host/graph/rules.hpp"

namespace convolt::emit {
namespace {

Size divided_up(const Size& a, const Size& b) { return (a + b - 1) / b; }

/// A spatial axis of the input, with the words that messages use for it.
struct Extent {
  Size length;
  std::string_view name;
  std::string_view unit;
};

Extent extent_of(Tracer& tracer, const Traced& x, int axis) {
  constexpr std::array names{"depth", "height", "width"};
  constexpr std::array units{"plane", "row", "column"};
  const int place = axis + 5 - x.rank();
  const Size& length = x.shape[axis + 2];
  Extent extent =
      x.rank() == 3 ? Extent{length, "length", "element"} : Extent{length, names[place], units[place]};
  if (!tracer.assume_at_least(length, 1)) {
    throw input_error("the input {} has no {}s; only the batch may be empty", to_string(x.shape),
                      extent.unit);
  }
  return extent;
}

void check_rank(const Traced& x, std::size_t spatial_rank) {
  if (spatial_rank > 3) throw input_error("a window has at most 3 spatial axes, not {}", spatial_rank);
  if (x.shape.size() != spatial_rank + 2) {
    throw input_error(
        "a window of {} axes needs an input of {} (batch, channels and those), but the input is {}",
        spatial_rank, spatial_rank + 2, to_string(x.shape));
  }
}

void check_least(std::string_view name, const Size& value, std::int64_t least) {
  if (value.known() && value.number() < least) {
    throw input_error("{} must be at least {}, not {}", name, least, value.number());
  }
}

void check_pooled(const Traced& x, std::size_t spatial_rank) {
  check_rank(x, spatial_rank);
  if (x.shape[1] == 0)
    throw input_error("the input {} has no channels; only the batch may be empty", to_string(x.shape));
}

void check_steps(const SizeAxis& axis) {
  check_least("the kernel size", axis.kernel, 1);
  check_least("the stride", axis.stride, 1);
  check_least("the dilation", axis.dilation, 1);
  // With this bound no position in a window can overflow, on the host or in a kernel's 64-bit offsets.
  for (const Size& value : {axis.kernel, axis.stride, axis.dilation, axis.pad_begin, axis.pad_end}) {
    if (value.known() && (value.number() > INT32_MAX || value.number() < -INT32_MAX)) {
      throw input_error("a window's kernel size, stride, dilation and padding must be below 2^31, not {}",
                        value.number());
    }
  }
}

Size fit_same(SizeAxis& axis, const Size& length, Padding padding) {
  Size count = divided_up(length, axis.stride);
  const Size total = max(0, (count - 1) * axis.stride + axis.extent() - length);
  axis.pad_begin = padding == Padding::same_upper ? total / 2 : total - total / 2;
  axis.pad_end = total - axis.pad_begin;
  return count;
}

Size window_count(const SizeAxis& axis, const Size& length, bool ceil_mode) {
  const Size overhang = axis.pad_end - axis.extent();
  if (!ceil_mode) return (length + axis.pad_begin + overhang) / axis.stride + 1;
  // Rounding up and then dropping a last window that starts past the input is this one division.
  return divided_up(length + axis.pad_begin + min(overhang + axis.stride, 0) + max(overhang, 0), axis.stride);
}

/// The output's length. It settles the axis's padding, and remarks on input that no window reaches.
Size slide(Tracer& tracer, SizeAxis& axis, const Extent& input, Padding padding, bool ceil_mode) {
  check_steps(axis);
  if (padding != Padding::given) return fit_same(axis, input.length, padding);
  check_least("padding", axis.pad_begin, 0);
  check_least("padding", axis.pad_end, 0);

  Size count = window_count(axis, input.length, ceil_mode);
  if (!tracer.assume_at_least(count, 1)) {
    throw input_error(
        "the window spans {} {}s, but the input's {} is {} ({} with padding); use a larger input, more "
        "padding or a smaller kernel",
        to_string(axis.extent()), input.unit, input.name, to_string(input.length),
        to_string(input.length + axis.pad_begin + axis.pad_end));
  }
  const Size dropped = input.length + axis.pad_begin - (count - 1) * axis.stride - axis.extent();
  if (dropped.known() && dropped.number() > 0) {
    tracer.row().remarks.push_back(
        dropped == 1 ? fmt::format("the stride drops the last {} of {}", input.unit, to_string(input.length))
                     : fmt::format("the stride drops the last {} {}s of {}", dropped.number(), input.unit,
                                   to_string(input.length)));
  }
  return count;
}

Size spread(Tracer& tracer, const SizeAxis& axis, const Extent& input) {
  check_steps(axis);
  Size length = transposed_length(axis, input.length);
  if (!tracer.assume_at_least(length, 1)) {
    throw input_error(
        "padding crops the whole output: its {} would be {} for an input of {}; use less padding", input.name,
        to_string(length), to_string(input.length));
  }
  return length;
}

Window to_window(const Tracer& tracer, const std::vector<SizeAxis>& axes) {
  Window window;
  std::ranges::transform(axes, window.end() - std::ssize(axes), [&](const SizeAxis& axis) {
    return Axis{tracer.attribute(axis.kernel), tracer.attribute(axis.stride), tracer.attribute(axis.dilation),
                tracer.attribute(axis.pad_begin), tracer.attribute(axis.pad_end)};
  });
  return window;
}

Traced with_field(Tracer& tracer, Traced y, const std::vector<SizeAxis>& axes, bool transposed = false) {
  const int rank = static_cast<int>(axes.size());
  for (int i = 0; i < rank; ++i) {
    if (!axes[i].extent().known() || !axes[i].stride.known()) {
      y.field.lose();
      break;
    }
    const auto extent = static_cast<double>(axes[i].extent().number());
    const auto stride = static_cast<double>(axes[i].stride.number());
    y.field.slide(i, rank, transposed ? std::ceil(extent / stride) : extent,
                  transposed ? 1 / stride : stride);
  }
  if (rank == 0) y.field.lose();
  tracer.show_field(y);
  return y;
}

Size output_channels(Tracer& tracer, const Traced& x, const Traced& w, const ConvSpec& spec) {
  if (w.rank() != x.rank()) {
    throw input_error("the filter {} must have as many axes as the input {}", to_string(w.shape),
                      to_string(x.shape));
  }
  per_group(tracer, w.shape[0], spec.groups);
  const Size expected = spec.transposed ? w.shape[0] : w.shape[1] * spec.groups;
  if (!tracer.assume_equal(x.shape[1], expected)) {
    throw input_error("the filter {} expects {} input {}, but the input {} has {}", to_string(w.shape),
                      to_string(expected), spec.axes.empty() ? "features" : "channels", to_string(x.shape),
                      to_string(x.shape[1]));
  }
  if (!spec.axes.empty()) check_least("the count of input channels", expected, 1);
  return spec.transposed ? w.shape[1] * spec.groups : w.shape[0];
}

}  // namespace

Size per_group(Tracer& tracer, const Size& channels, const Size& groups) {
  check_least("groups", groups, 1);
  Size share = channels / groups;
  if (!tracer.assume_equal(share * groups, channels)) {
    throw input_error("{} channels cannot be split into {} groups", to_string(channels), to_string(groups));
  }
  return share;
}

Size transposed_length(const SizeAxis& axis, const Size& input) {
  return (input - 1) * axis.stride + axis.extent() - axis.pad_begin - axis.pad_end;
}

Traced conv(Tracer& tracer, const Traced& x, const Traced& w, const ConvSpec& spec) {
  check_rank(x, spec.axes.size());
  Sizes shape{x.shape[0], output_channels(tracer, x, w, spec)};
  Size positions = x.shape[0];
  std::vector<SizeAxis> axes = spec.axes;
  for (int i = 0; i < std::ssize(axes); ++i) {
    axes[i].kernel = w.shape[i + 2];
    const Extent input = extent_of(tracer, x, i);
    shape.push_back(spec.transposed ? spread(tracer, axes[i], input)
                                    : slide(tracer, axes[i], input, spec.padding, false));
    positions = positions * shape.back();
  }

  std::array inputs{x, w};
  if (spec.border != AxisMap::Border::fill) {
    std::vector<Margin> margins;
    margins.reserve(axes.size());
    for (auto& axis : axes)
      margins.push_back({std::exchange(axis.pad_begin, 0), std::exchange(axis.pad_end, 0)});
    inputs[0] = pad(tracer, x, margins, spec.border);
  }
  const op::Conv op{to_window(tracer, axes), tracer.attribute(spec.groups), spec.transposed};
  Traced y = tracer.add(op, inputs, std::move(shape));
  tracer.count_mult_adds(product(w.shape) * positions);
  return with_field(tracer, std::move(y), axes, spec.transposed);
}

Traced pool(Tracer& tracer, const Traced& x, const PoolSpec& spec) {
  check_pooled(x, spec.axes.size());
  Sizes shape{x.shape[0], x.shape[1]};
  std::vector<SizeAxis> axes = spec.axes;
  for (int i = 0; i < std::ssize(axes); ++i) {
    shape.push_back(slide(tracer, axes[i], extent_of(tracer, x, i), spec.padding, spec.ceil_mode));
  }
  const op::Pool op{.window = to_window(tracer, axes), .mode = spec.mode, .divisor = spec.divisor};
  return with_field(tracer, tracer.add(op, {&x, 1}, std::move(shape)), axes);
}

Traced adaptive_pool(Tracer& tracer, const Traced& x, op::Pool::Mode mode, const Sizes& output) {
  check_pooled(x, output.size());
  Sizes shape{x.shape[0], x.shape[1]};
  const int rank = static_cast<int>(output.size());
  ReceptiveField field = x.field;
  for (int i = 0; i < rank; ++i) {
    check_least("the output size", output[i], 1);
    shape.push_back(output[i]);
    const Size length = extent_of(tracer, x, i).length;
    if (!length.known() || !output[i].known()) {
      field.lose();
      continue;
    }
    // A window starts at a multiple of gcd / output, so the widest starts just that far short of an element.
    const std::int64_t in = length.number();
    const std::int64_t out = output[i].number();
    const Size widest = divided_up(length + out - std::gcd(in, out), out);
    field.slide(i, rank, static_cast<double>(widest.number()),
                static_cast<double>(in) / static_cast<double>(out));
  }
  Traced y = tracer.add(op::Pool{.mode = mode, .adaptive = true}, {&x, 1}, std::move(shape));
  y.field = field;
  tracer.show_field(y);
  return y;
}

}  // namespace convolt::emit

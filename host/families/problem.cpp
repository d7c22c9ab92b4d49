#include "host/families/problem.hpp"

#include <bit>

#include "host/base/error.hpp"
#include "host/families/config_text.hpp"
#include "host/graph/approximate.hpp"

namespace convolt {
namespace {

/// Kernels hold channels and windows in 32 bits.
int narrow(std::int64_t value, std::string_view what) {
  constexpr std::int64_t limit = std::int64_t{1} << 30;
  if (std::abs(value) > limit)
    throw input_error("{} is {}, and the GPU kernels take at most 2^30", what, value);
  return static_cast<int>(value);
}

/// A stride that follows from the channel count is compiled in, and one that follows from sizes is not.
TensorConfig tensor_config(const View& view, const Strides& strides) {
  View merged = with_pixels_merged(view).value();
  merged.strides = {strides.batch, strides.channel, strides.pixel};
  const auto unless_plain = [](Offset stride) { return stride == 0 || stride == 1 ? stride : at_run_time; };
  const bool channels_last = strides.channel == 1;
  const bool same_for_all = strides.batch == 0 && strides.pixel == 0;
  return {.type = view.type,
          .strides = {same_for_all ? 0 : at_run_time, unless_plain(strides.channel),
                      channels_last && strides.pixel >= 0 ? strides.pixel : unless_plain(strides.pixel)},
          .vector = merged.vector_along(channels_last ? 1 : 2)};
}

/// The strides of an input or output. Those of unit axes are made up to fit its layout.
Strides activation_strides(const View& view, Layout layout) {
  Strides strides = layer_strides(view).value();
  const Offset pixels = element_count({view.shape.begin() + 2, view.shape.end()});
  if (view.shape[1] == 1) strides.channel = layout == nhwc ? 1 : pixels;
  if (pixels == 1 && strides.pixel == 0) strides.pixel = view.shape[1];
  return strides;
}

const Window& window_of(const Operation& operation) {
  return operation.conv() ? operation.conv()->window : operation.pool()->window;
}

double bytes_of(const View& view) {
  double bytes = bytes_of(view.type);
  for (int axis = 0; axis < view.rank(); ++axis)
    bytes *= view.strides[axis] == 0 ? 1 : static_cast<double>(view.shape[axis]);
  return bytes;
}

/// Channels are compiled in, so a region in which they vary is planned for its own sizes.
Region with_fixed_channels(Region region) {
  if (region.x().varies(1) || region.y().varies(1)) {
    for (Slot& slot : region.slots) slot.view.spreads.clear();
  }
  return region;
}

Region typical_region(const Problem& problem) {
  Region region = problem.region;
  const Shape y = region.y().typical_shape();
  Shape x = region.x().typical_shape();
  Shape result = problem.operation.y;
  result[0] = y[0];
  for (std::size_t axis = 2; axis < y.size(); ++axis) {
    const std::size_t a = axis + 3 - y.size();
    if (!problem.varies[a]) continue;
    result[axis] = y[axis] * problem.pool.window[a];
    // Padding that keeps the size may have been other at the typical one.
    const Axis& window = window_of(problem.operation)[a];
    if (problem.operation.conv() && !problem.layer.transposed)
      x[axis] =
          greater(x[axis], (result[axis] - 1) * window.stride - window.pad_begin + problem.last_window[a]);
  }
  for (Region::Operator& each : region.operators) each.shape = result;
  region.operators.back().shape = y;
  for (Slot& slot : region.slots) {
    const bool is_of_input = slot.role == Role::input || slot.step == Slot::of_prologue;
    if (slot.role != Role::weights)
      resize_view(slot.view, is_of_input ? x : slot.role == Role::output ? y : result, problem.pixels_vary());
  }
  return region;
}

/// What configs count on, apart from sizes.
std::string signature_of(const Problem& problem) {
  const LayerArgs& args = problem.args;
  std::string text =
      fmt::format("aligned {} {} dense {} {}", problem.region.x().alignment, problem.input_vector(0),
                  args.x.channel == problem.input_pixels(), args.y.channel == problem.output_pixels());
  for (int a = 0; a < 3 && problem.sizes_vary(); ++a)
    text += fmt::format(" {:d}{:d} {} {}", problem.batch_varies, problem.varies[a], problem.in_grain[a],
                        problem.out_grain[a]);
  append_config(text, problem.layer);
  append_config(text, problem.pool);
  return text;
}

}  // namespace

bool Problem::can_express(const Region& region) {
  return region.operators.size() == 1 || region.operators.back().as<op::Map>() ||
         region.fused_pool().size() > 1;
}

Problem::Problem(Region of)
    : region(with_fixed_channels(std::move(of))), operation(region.operation()), pool(region.fused_pool()) {
  const View& x = region.x();
  const View& y = region.y();
  const op::Conv* conv = operation.conv();
  const bool adaptive = !conv && operation.pool()->adaptive;

  layer.math = operation.dtype == f32 ? Math::tf32x3 : operation.dtype == tf32 ? Math::tf32 : Math::native;
  layer.rank = x.rank() - 2;
  layer.groups = narrow(conv ? conv->groups : x.shape[1], "the number of groups");
  layer.in_channels = narrow(x.shape[1], "the number of input channels") / layer.groups;
  layer.out_channels = narrow(operation.y[1], "the number of output channels") / layer.groups;
  layer.transposed = conv && conv->transposed;
  layer.takes_moments = region.takes_moments;

  const Extents in = spatial_extents(operation.x);
  const Extents out = spatial_extents(operation.y);
  Offset largest = greater(x.span(), greater(y.span(), element_count(operation.y)));
  Offset depth = round_up(layer.in_channels, 8);
  Offset phases = 1;
  double padded_pixels = 1;
  double touched = 1;
  batch_varies = x.varies(0) || y.varies(0);
  for (int a = 0; a < 3; ++a) {
    const Axis axis = adaptive ? Axis{} : window_of(operation)[a];
    narrow(axis.extent(), "the extent of the window");
    narrow(depth *= axis.kernel, "the size of one filter or window");
    const Offset last = layer.transposed ? (out[a] - 1 + axis.pad_begin) / axis.stride
                                         : (out[a] - 1) * axis.stride + axis.extent() - 1 - axis.pad_begin;
    const int own = x.rank() + a - 3;
    varies[a] = own >= 2 && (x.varies(own) || y.varies(own));
    in_grain[a] = own >= 2 ? x.grain(own) : 1;
    out_grain[a] = own >= 2 ? y.grain(own) : 1;
    // Whether a pool rounds its size up shows only at some sizes.
    last_window[a] = !varies[a] || layer.transposed
                         ? in[a] - last + axis.extent() - 1
                         : axis.extent() - axis.pad_end - (conv ? 0 : axis.stride - 1);
    const bool clipped_at_start =
        layer.transposed ? axis.extent() - axis.pad_begin > axis.stride : axis.pad_begin > 0;
    layer.axes[a] = {.kernel = static_cast<int>(axis.kernel),
                     .stride = narrow(axis.stride, "the stride"),
                     .dilation = axis.kernel == 1 ? 1 : static_cast<int>(axis.dilation),
                     .pad = narrow(axis.pad_begin, "the padding"),
                     .clipped = !adaptive && (clipped_at_start || last_window[a] < axis.extent() ||
                                              (layer.transposed && out[a] % axis.stride != 0))};
    if (layer.transposed) narrow(phases *= axis.stride, "the product of a transposed convolution's strides");
    args.in[a] = in[a];
    args.out[a] = out[a];
    padded_pixels *= static_cast<double>(greater(in[a], last) + axis.extent() + std::abs(axis.pad_begin));
    if (adaptive)
      largest = greater(largest, static_cast<Offset>(lesser(
                                     1e18, static_cast<double>(in[a] + 1) * static_cast<double>(out[a]))));
    if (!adaptive && !layer.transposed)
      touched *= lesser(1.0, static_cast<double>(axis.kernel) / static_cast<double>(axis.stride));
  }

  args.batch = x.shape[0];
  args.x = activation_strides(x, operation.x_layout);
  args.y = activation_strides(y, operation.y_layout);
  layer.x = tensor_config(x, args.x);
  layer.y = tensor_config(y, args.y);
  traffic_bytes = bytes_of(x) * touched + bytes_of(y);
  if (conv) {
    const Slot& weights = region.slots.at(region.find(Role::weights));
    layer.constant_weights = weights.constant;
    traffic_bytes += static_cast<double>(element_count(operation.w)) * bytes_of(weights.view.type);
  }

  // The terms of an average may cancel.
  layer.epilogue.expression = to_static(approximate(region.epilogue(), pool.average ? Storage::f32 : y.type));
  if (region.prologue) layer.prologue.expression = to_static(approximate(*region.prologue, x.type));
  for (const View& view : region.operands()) {
    const std::size_t i = layer.epilogue.operand_count + layer.prologue.operand_count;
    EpilogueConfig& reader = i < region.epilogue_operands() ? layer.epilogue : layer.prologue;
    args.operands[i] = layer_strides(view).value();
    reader.operands[reader.operand_count++] = tensor_config(view, args.operands[i]);
    largest = greater(largest, view.span());
    traffic_bytes += bytes_of(view);
  }
  layer.wide = needs_wide_index(largest) || padded_pixels >= 0x1p31;
}

Problem Problem::typical() const {
  // The strides of an empty tensor tell nothing of a layout.
  if (!sizes_vary() || element_count(operation.x) == 0) return *this;
  Region resized = typical_region(*this);
  if (!layer_layout(resized.x()) || !layer_layout(resized.y()) || !can_express(resized)) return *this;
  Problem other(std::move(resized));
  // They differ where only one needs 64-bit indices, or has a single pixel.
  return signature_of(other) == signature_of(*this) ? other : *this;
}

int Problem::input_vector(Offset segment) const {
  const Offset in_sample =
      in_grain[0] * in_grain[1] * in_grain[2] * (layer.x.channels_last() ? args.x.pixel : 1);
  return power_of_two_in(segment | args.x.batch | (pixels_vary() && args.x.batch != 0 ? in_sample : 0),
                         lesser(region.x().alignment, chunk_bytes) / bytes_of(layer.x.type));
}

std::string Problem::key() const {
  std::string key = to_string(operation) + signature_of(*this);
  return key.append(reinterpret_cast<const char*>(&args), sizeof args);
}

PoolRule pool_rule(const op::Pool& pool) {
  PoolRule rule{.average = pool.mode != op::Pool::Mode::max,
                .counts_padding = pool.mode == op::Pool::Mode::average_with_padding,
                .adaptive = pool.adaptive,
                .divisor = narrow(pool.divisor, "the divisor")};
  if (rule.counts_padding && !pool.adaptive) {
    for (int a = 0; a < 3; ++a) rule.pad_end[a] = narrow(pool.window[a].pad_end, "the padding");
  }
  return rule;
}

StaticExpression to_static(const Expression& expression) {
  if (std::ssize(expression.steps()) > max_steps) {
    throw input_error("an element-wise expression has {} steps, and the GPU kernels take at most {}",
                      expression.steps().size(), max_steps);
  }
  StaticExpression result{};
  for (const Expression::Step& step : expression.steps()) {
    const int a = step.fn == Fn::constant ? std::bit_cast<int>(static_cast<float>(step.value)) : step.a;
    result.steps[result.length++] = {step.fn, a, step.b, step.c};
  }
  return result;
}

}  // namespace convolt

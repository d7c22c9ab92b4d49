#include "host/families/chain.hpp"

namespace convolt {

bool is_pointwise(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  const auto is_plain = [](const AxisConfig& axis) {
    return axis.stride == 1 && axis.pad == 0 && !axis.clipped;
  };
  return problem.operation.conv() && layer.math == Math::native && !layer.transposed && !layer.wide &&
         layer.groups == 1 && layer.taps() == 1 && std::ranges::all_of(layer.axes, is_plain) &&
         problem.input_pixels() == problem.output_pixels();
}

std::optional<ChannelEpilogue> channel_epilogue(const Problem& problem, int first) {
  ChannelEpilogue epilogue{.expression = problem.layer.epilogue.expression, .first = first};
  for (const Slot& slot : problem.region.slots) {
    if (slot.role != Role::operand) continue;
    const Strides& strides = problem.args.operands[epilogue.count];
    const bool varies = strides.channel == 1 && slot.view.alignment >= chunk_bytes;
    if (!slot.constant || slot.view.type != Storage::f32 || strides.batch != 0 || strides.pixel != 0 ||
        (strides.channel != 0 && !varies) || first + epilogue.count >= max_operands)
      return std::nullopt;
    epilogue.per_channel[epilogue.count++] = varies;
  }
  return epilogue;
}

double instructions_of(const ChannelEpilogue& epilogue) {
  // The special function unit takes a warp's instruction every eight clocks, and a rounding half of one.
  constexpr double special = 8;
  double total = epilogue.bias() == 0 ? 0.5 : -0.5;
  for (int i = 0; i < epilogue.expression.length; ++i) {
    const Fn fn = epilogue.expression.steps[i].fn;
    const bool is_simple = fn == Fn::add || fn == Fn::sub || fn == Fn::mul || fn == Fn::max ||
                           fn == Fn::min || fn == Fn::if_positive || fn == Fn::neg || fn == Fn::abs;
    total += arity(fn) == 0 ? 0 : is_simple ? 1 : special;
  }
  return total;
}

}  // namespace convolt

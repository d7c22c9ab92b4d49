#include "host/graph/single_op.hpp"

#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"
#include "host/graph/torch_window.hpp"

namespace convolt {
namespace {

template <class Body>
Graph single_graph(std::string_view name, const Shape& x, Body body) try {
  if (x.size() < 3 || x.size() > 5) {
    throw input_error("the input must be [batch, channels] and 1 to 3 spatial axes, but it is {}",
                      to_string(x));
  }
  Tracer tracer(f32, Tracer::Goal::graph);
  const Traced y = body(tracer, tracer.input("x", to_sizes(x)));
  return std::move(tracer).finish({{"y", y}}, nchw).graph;
} catch (const InputError& error) {
  throw input_error("{}: {}", name, error.what());
}

}  // namespace

Graph conv_graph(const Shape& x, const Shape& w, bool has_bias, const ConvOptions& options) {
  return single_graph("conv", x, [&](Tracer& tracer, const Traced& input) {
    const Traced filter = tracer.input("w", to_sizes(w));
    const TorchWindow window{.stride = to_sizes(options.stride.values),
                             .padding = to_sizes(options.padding.values),
                             .dilation = to_sizes(options.dilation.values),
                             .output_padding = to_sizes(options.output_padding.values),
                             .same = options.same_padding};
    emit::ConvSpec spec = torch_conv_spec(window, input.rank() - 2, options.transposed);
    spec.groups = options.groups;
    tracer.row().name = "conv";
    Traced y = emit::conv(tracer, input, filter, spec);
    if (has_bias) y = emit::add_bias(tracer, y, tracer.input("bias", {y.shape[1]}), 1);
    return options.relu ? emit::map(tracer, activation::relu(operand(0)), {y}) : y;
  });
}

Graph pool_graph(const Shape& x, const PoolOptions& options) {
  return single_graph("pool", x, [&](Tracer& tracer, const Traced& input) {
    using Mode = op::Pool::Mode;
    const bool is_max = options.kind == PoolKind::max;
    const int rank = input.rank() - 2;
    if (options.kernel.values.empty() == options.output_size.values.empty()) {
      throw input_error("give either a kernel or an output_size");
    }
    tracer.row().name = "pool";
    if (options.kernel.values.empty()) {
      return emit::adaptive_pool(tracer, input, is_max ? Mode::max : Mode::average_inside,
                                 for_each_axis("output_size", to_sizes(options.output_size.values), rank));
    }
    const PerAxis& stride = options.stride.values.empty() ? options.kernel : options.stride;
    const TorchWindow window{.kernel = to_sizes(options.kernel.values),
                             .stride = to_sizes(stride.values),
                             .padding = to_sizes(options.padding.values),
                             .dilation = to_sizes(options.dilation.values)};
    const auto average = options.count_include_pad ? Mode::average_with_padding : Mode::average_inside;
    return emit::pool(tracer, input,
                      {.axes = torch_pool_axes(window, rank),
                       .mode = is_max ? Mode::max : average,
                       .ceil_mode = options.ceil_mode,
                       .divisor = is_max ? 0 : options.divisor_override});
  });
}

}  // namespace convolt

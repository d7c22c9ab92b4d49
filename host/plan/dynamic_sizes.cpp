#include "host/plan/dynamic_sizes.hpp"

#include <cmath>

#include "host/base/error.hpp"
#include "host/graph/definition.hpp"

namespace convolt {
namespace {

using Shapes = DynamicSizes::Shapes;

/// From here on, the edges of a map cost a tile too little to tell maps apart.
constexpr int large_map = 8;
constexpr Offset largest_step = 128;

/// The exponent of the nearest power of four.
int magnitude_of(double count) { return (std::ilogb(count) + 1) / 2; }

/// Of the first input that has any axis that varies.
struct Extent {
  double batch = 1;
  double volume = 1;
  int sides = 0;
  bool has_batch = false;
};

Extent extent_of(const Shapes& fixed, const Shapes& sizes) {
  Extent extent;
  for (std::size_t i = 0; i < fixed.size() && !extent.has_batch && extent.sides == 0; ++i) {
    for (std::size_t axis = 0; axis < fixed[i].size(); ++axis) {
      if (fixed[i][axis] != DynamicSizes::varying) continue;
      (axis == 0 ? extent.batch : extent.volume) *= static_cast<double>(greater(sizes[i][axis], 1));
      extent.has_batch |= axis == 0;
      extent.sides += axis == 0 ? 0 : 1;
    }
  }
  return extent;
}

/// They differ between sizes if a layer takes its width from the input.
std::map<std::string, Shape> weight_shapes(const Graph& graph) {
  std::map<std::string, Shape> shapes;
  for (const Node& node : graph.nodes) {
    if (const auto* weight = node.as<op::Weight>()) shapes[weight->name] = node.shape;
  }
  return shapes;
}

}  // namespace

Shapes with_varying(const Shapes& fixed, Shapes sizes,
                    const std::function<Offset(std::size_t, std::size_t)>& change) {
  for (std::size_t i = 0; i < fixed.size(); ++i) {
    for (std::size_t axis = 0; axis < fixed[i].size(); ++axis) {
      if (fixed[i][axis] == DynamicSizes::varying) sizes[i][axis] = change(i, axis);
    }
  }
  return sizes;
}

DynamicSizes::DynamicSizes(Network network, PlanOptions options)
    : network_(std::move(network)), options_(std::move(options)) {}

Shapes DynamicSizes::fixed_sizes(const Shapes& inputs) const {
  const std::vector<Network::Input> declared = network_.inputs();
  Shapes fixed = inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::size_t rank = inputs[i].size();
    const std::optional<Sizes>& own = declared.at(i).shape;
    const auto is_open = [&](std::size_t axis) {
      return !own || own->size() != rank || !(*own)[axis].known();
    };
    const auto differs = [&](std::size_t axis) {
      return !is_open(axis) && (*own)[axis].number() != inputs[i][axis];
    };
    const std::size_t channels = network_.definition().axis_order() == nhwc ? rank - 1 : 1;
    bool is_resized = false;
    bool has_side = false;
    for (std::size_t axis = 1; axis < rank; ++axis) {
      is_resized |= axis != channels && differs(axis);
      has_side |= axis != channels && (differs(axis) || is_open(axis));
    }
    // Where nothing else varies, the axis of channels is the length of a sequence.
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const bool is_loose = is_open(axis) || differs(axis);
      if (axis > 0 && axis == channels ? is_loose && !has_side : is_loose || is_resized)
        fixed[i][axis] = varying;
    }
  }
  return fixed;
}

std::vector<DynamicSizes::Key> DynamicSizes::keys_between(const Shapes& fixed, const Shapes& least,
                                                          const Shapes& most) {
  bool can_be_smooth = true;
  bool can_be_rough = false;
  with_varying(fixed, fixed, [&](std::size_t i, std::size_t axis) {
    can_be_smooth &= axis == 0 || round_up(least[i][axis], smooth_multiple) <= most[i][axis];
    can_be_rough |= axis > 0 && (least[i][axis] < most[i][axis] || least[i][axis] % smooth_multiple != 0);
    return 0;
  });
  const Extent low = extent_of(fixed, least);
  const Extent high = extent_of(fixed, most);
  const auto of_map = [](double volume) { return lesser(magnitude_of(volume), large_map); };
  std::vector<Key> keys;
  for (int spatial = of_map(low.volume); spatial <= of_map(high.volume); ++spatial) {
    const double smallest = greater(low.volume, std::ldexp(0.5, 2 * spatial));
    const double largest =
        spatial == large_map ? high.volume : lesser(high.volume, std::ldexp(2.0, 2 * spatial) - 1);
    for (int total = magnitude_of(low.batch * smallest); total <= magnitude_of(high.batch * largest);
         ++total) {
      if (can_be_rough) keys.push_back({fixed, total, spatial, false});
      if (can_be_smooth) keys.push_back({fixed, total, spatial, true});
    }
  }
  return keys;
}

std::optional<Graph> DynamicSizes::graph_at(const Shapes& inputs) const try {
  std::vector<Sizes> sizes(inputs.size());
  std::ranges::transform(inputs, sizes.begin(), to_sizes);
  Trace traced = network_.definition().trace_at(sizes, options_.dtype, Tracer::Goal::graph);
  return traced.doubt.empty() ? std::optional(std::move(traced.graph)) : std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

DynamicSizes::Class DynamicSizes::make(const Key& key) const {
  const Extent extent = extent_of(key.fixed, key.fixed);
  if (key.total == 0) return {};
  // The batch takes what a middling map leaves. A side is 2 or 3 times a power of two, which networks that
  // halve it take.
  const int bits = !extent.has_batch         ? 2 * key.total
                   : key.spatial < large_map ? 2 * key.spatial
                                             : lesser(2 * key.total, 17);
  const Offset batch = Offset{1} << lesser(greater(2 * key.total - bits, 0), 40);
  const double ideal = std::exp2(lesser(1.0 * bits / greater(extent.sides, 1), 40.0));
  const double unit =
      greater(std::ldexp(0.5, std::ilogb(ideal)), key.is_smooth ? 1.0 * smooth_multiple : 1.0);
  const auto side = static_cast<Offset>(greater(std::round(ideal / unit), 1.0) * unit);
  const auto sizes = [&](Offset samples, Offset length) {
    return with_varying(key.fixed, key.fixed,
                        [&](std::size_t, std::size_t axis) { return axis == 0 ? samples : length; });
  };

  // The typical map may be smaller than the network takes.
  for (const Offset typical : {side, 2 * side}) {
    const std::optional<Graph> first = graph_at(sizes(batch, typical));
    for (Offset step = key.is_smooth ? smooth_multiple : 1; first && step <= largest_step; step *= 2) {
      const std::optional<Graph> near = graph_at(sizes(batch + 1, typical + step));
      const std::optional<Graph> far = near ? graph_at(sizes(2 * batch + 1, 2 * typical + step)) : near;
      if (!far) continue;
      if (weight_shapes(*far) != weight_shapes(*first)) return {};
      return {std::make_shared<const SizeClass>(std::array{*first, *near, *far},
                                                input_layout(*first, options_), options_),
              sizes(batch, typical), step};
    }
  }
  return {};
}

DynamicSizes::Class DynamicSizes::find(const Key& key) const {
  std::unique_lock lock(mutex_);
  if (const Class* known = classes_.find(key)) return *known;
  lock.unlock();
  Class made = make(key);
  lock.lock();
  return classes_.get(key, [&] { return std::move(made); });
}

std::shared_ptr<const SizeClass> DynamicSizes::class_of(const Shapes& inputs) const {
  const Shapes fixed = fixed_sizes(inputs);
  const Shapes but_batch = with_varying(
      fixed, inputs, [&](std::size_t i, std::size_t axis) { return axis == 0 ? varying : inputs[i][axis]; });
  for (const Shapes& each : {fixed, but_batch}) {
    if (auto sizes = find(keys_between(each, inputs, inputs).at(0)).sizes) return sizes;
  }
  return nullptr;
}

std::optional<Program> program_of_class(const Plan& plan, const PlanOptions& options) {
  const Plan::State& state = plan.state();
  if (!state.network) return std::nullopt;
  Shapes inputs(plan.inputs().size());
  std::ranges::transform(plan.inputs(), inputs.begin(), &Port::shape);
  const std::shared_ptr<const SizeClass> sizes = DynamicSizes(*state.network, options).class_of(inputs);
  return sizes ? std::optional(make_program(state.graph, options, {}, sizes.get())) : std::nullopt;
}

}  // namespace convolt

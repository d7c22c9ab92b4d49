#include "host/plan/ranges.hpp"

#include <ranges>
#include <set>

#include "host/base/error.hpp"
#include "host/summary/trace.hpp"

namespace convolt {
namespace {

/// Of a network whose sizes fall in no class.
constexpr Offset most_separate_sizes = 256;

class RangePlanner {
 public:
  using Shapes = DynamicSizes::Shapes;

  RangePlanner(const DynamicSizes& dynamic, const Planner& plan) : dynamic_(dynamic), plan_(plan) {}

  void add(const Shapes& least, const Shapes& most) {
    add_size(least);
    if (least == most) return;
    add_size(most);
    const Shapes of_least = dynamic_.fixed_sizes(least);
    const Shapes of_most = dynamic_.fixed_sizes(most);
    for (std::size_t i = 0; i < least.size(); ++i) {
      for (std::size_t axis = 0; axis < least[i].size(); ++axis) {
        if (of_least[i][axis] != of_most[i][axis] &&
            lesser(of_least[i][axis], of_most[i][axis]) != DynamicSizes::varying)
          throw input_error("axis {} has the channels, which take no range", axis);
      }
    }
    // The sizes that a model states have classes of their own.
    std::set<Shapes> patterns;
    for (const Shapes& corner : {least, most}) {
      for (const int stated : {0, 1, 2, 3})
        patterns.insert(dynamic_.fixed_sizes(with_stated(corner, least, most, stated & 1, stated & 2)));
    }
    for (const Shapes& fixed : patterns) add_pattern(fixed, least, most);
  }

  bool is_empty() const { return !has_program_; }
  std::vector<std::string> unshared;

 private:
  Shapes with_stated(Shapes sizes, const Shapes& least, const Shapes& most, bool batch, bool others) const {
    const std::vector<Network::Input> inputs = dynamic_.network().inputs();
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const Sizes own = inputs[i].shape.value_or(Sizes{});
      for (std::size_t axis = 0; axis < own.size() && own.size() == sizes[i].size(); ++axis) {
        if (own[axis].known() && (axis == 0 ? batch : others))
          sizes[i][axis] = std::clamp(own[axis].number(), least[i][axis], most[i][axis]);
      }
    }
    return sizes;
  }

  void add_pattern(const Shapes& fixed, Shapes least, Shapes most) {
    least = with_varying(fixed, fixed, [&](std::size_t i, std::size_t axis) { return least[i][axis]; });
    most = with_varying(fixed, fixed, [&](std::size_t i, std::size_t axis) { return most[i][axis]; });
    for (const DynamicSizes::Key& key : DynamicSizes::keys_between(fixed, least, most)) {
      const DynamicSizes::Class found = dynamic_.find(key);
      if (found.sizes) {
        add_class(fixed, found, least, most);
      } else if (key.total == 0) {
        add_size(least);
      } else {
        return add_one_by_one(fixed, least, most);
      }
    }
  }

  /// Fixes one axis that varies at each of its sizes, in all inputs. The batch comes last.
  void add_one_by_one(const Shapes& fixed, const Shapes& least, const Shapes& most) {
    std::optional<std::size_t> last;
    Offset count = 1;
    with_varying(fixed, fixed, [&](std::size_t i, std::size_t axis) {
      if (axis > 0 || !last) last = axis;
      if (axis == last) count = most[i][axis] - least[i][axis] + 1;
      return 0;
    });
    separate_sizes_ += count - 1;
    if (separate_sizes_ > most_separate_sizes) {
      throw input_error(
          "the network takes only some sizes, so each has kernels of its own, and the range has more than "
          "{}; give the sizes that it takes",
          most_separate_sizes);
    }
    for (Offset n = 0; n < count; ++n) {
      const Shapes rest = with_varying(fixed, fixed, [&](std::size_t i, std::size_t axis) {
        return axis == last ? lesser(least[i][axis] + n, most[i][axis]) : DynamicSizes::varying;
      });
      if (has_side(rest)) {
        add_one_by_one(rest, least, most);
      } else {
        add_pattern(rest, least, most);
      }
    }
  }

  static bool has_side(const Shapes& fixed) {
    return std::ranges::any_of(fixed, [](const Shape& shape) {
      return std::ranges::count(shape | std::views::drop(1), DynamicSizes::varying) > 0;
    });
  }

  /// Within a class, kernels differ only by what rounding does to padding and pools, and where an axis is
  /// very short. So it plans each side as even and as odd as can be, and at its least.
  void add_class(const Shapes& fixed, const DynamicSizes::Class& found, const Shapes& least,
                 const Shapes& most) {
    const auto& [sizes, typical, step] = found;
    // Each takes an axis's typical size, and the range's least and most in whole steps.
    using Rule = std::function<Offset(Offset, Offset, Offset)>;
    const auto at = [&](const Rule& batch, unsigned axes, const Rule& chosen, const Rule& others) {
      return with_varying(fixed, fixed, [&](std::size_t i, std::size_t axis) {
        const Offset unit = axis == 0 ? 1 : step;
        const Offset low = round_up(greater(least[i][axis], 1), unit);
        const Rule& rule = axis == 0 ? batch : (axes >> lesser(axis, 4U) & 1) != 0 ? chosen : others;
        return rule(typical[i][axis], low, greater(most[i][axis] / unit * unit, low));
      });
    };
    const Rule lowest = [](Offset, Offset low, Offset) { return low; };
    const Rule several = [](Offset own, Offset low, Offset high) { return std::clamp(own + 1, low, high); };
    const Rule long_side = [](Offset own, Offset, Offset high) { return lesser(8 * own, high); };
    const Rule even = [](Offset own, Offset, Offset high) { return 2 * own <= high ? 2 * own : own; };
    const Rule odd = [&](Offset own, Offset low, Offset high) { return even(own, low, high) + step; };
    std::size_t rank = 1;
    for (const Shape& shape : fixed) rank = std::clamp<std::size_t>(shape.size(), rank, 5);
    std::set<Shapes> probes;
    for (unsigned axes = 0; axes < 1U << rank; axes += 2) {
      for (const Rule& batch : {lowest, several}) {
        probes.insert(at(batch, axes, odd, even));
        probes.insert(at(batch, axes, lowest, long_side));
      }
    }
    for (const Shapes& probe : probes) add_size(probe, sizes.get());

    const Rule unseen = [&](Offset own, Offset, Offset) { return round_up(own + own / 2, step) + step; };
    const Shapes other =
        at([](Offset own, Offset low, Offset high) { return std::clamp(own + 2, low, high); }, 0, unseen,
           unseen);
    for (std::string& layer : add_size(other, sizes.get())) {
      if (std::ranges::count(unshared, layer) == 0) unshared.push_back(std::move(layer));
    }
  }

  void add_size(const Shapes& inputs) { add_size(inputs, dynamic_.class_of(inputs).get()); }

  /// Gives the layers whose kernels are new. The network need not take the sizes.
  std::vector<std::string> add_size(const Shapes& inputs, const SizeClass* sizes) {
    const std::optional<Graph> graph = dynamic_.graph_at(inputs);
    if (!graph) return {};
    has_program_ = true;
    std::vector<std::string> layers;
    const Program program = plan_(*graph, sizes);
    for (const Launch& launch : program.launches) {
      if (kernels_.insert(launch.call.kernel).second) layers.push_back(launch.layer);
    }
    return layers;
  }

  const DynamicSizes& dynamic_;
  const Planner& plan_;
  std::set<Kernel> kernels_;
  Offset separate_sizes_ = 0;
  bool has_program_ = false;
};

}  // namespace

std::vector<std::string> plan_ranges(const DynamicSizes& dynamic, const std::vector<ShapeRange>& inputs,
                                     const Planner& plan) {
  DynamicSizes::Shapes least;
  DynamicSizes::Shapes most;
  for (const ShapeRange& range : inputs) {
    const bool ascends =
        std::ranges::equal(range.least, range.most, [](Offset a, Offset b) { return a >= 0 && a <= b; });
    if (!ascends)
      throw input_error("{} to {} is no range of shapes", to_string(range.least), to_string(range.most));
    least.push_back(range.least);
    most.push_back(range.most);
  }
  if (inputs.size() != dynamic.network().inputs().size())
    throw input_error("{} ranges are given, but the network's inputs number {}", inputs.size(),
                      dynamic.network().inputs().size());
  RangePlanner planner(dynamic, plan);
  try {
    planner.add(least, most);
  } catch (const InputError&) {
    // A wrong shape is the likelier cause.
    if (planner.is_empty()) trace(dynamic.network(), least);
    throw;
  }
  if (planner.is_empty()) trace(dynamic.network(), least);
  return std::move(planner.unshared);
}

}  // namespace convolt

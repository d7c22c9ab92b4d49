#include "host/summary/fitting.hpp"

#include <algorithm>

namespace convolt {
namespace {

constexpr std::int64_t largest_size = std::int64_t{1} << 40;

// A condition that repeats, such as a U-Net's need for a multiple of 16, is met by stepping this far.
constexpr std::int64_t longest_period = 64;

std::string name_of(std::size_t axis) { return "_axis" + std::to_string(axis); }

/// The least size from `from` on for which `reached` holds, if it holds for all that follow.
template <class Test>
std::optional<std::int64_t> first_where(std::int64_t from, Test reached) {
  std::int64_t low = from - 1;
  std::int64_t high = from;
  for (; !reached(high); high += high - from + 1) {
    if (high > largest_size) return {};
    low = high;
  }
  while (high - low > 1) {
    const std::int64_t middle = low + (high - low) / 2;
    (reached(middle) ? high : low) = middle;
  }
  return high;
}

}  // namespace

/// The inputs that have one size on all of `axes`, and are `origin` on the others.
class Fitter::Line {
 public:
  Line(const std::vector<Rule>& rules, const Sizes& origin, Axes axes) : axes_(std::move(axes)) {
    for (std::size_t axis = 0; axis < origin.size(); ++axis) {
      if (origin[axis].known()) values_[name_of(axis)] = origin[axis].number();
    }
    for (const Rule& rule : rules) {
      if (std::ranges::find_first_of(rule.axes, axes_) != rule.axes.end())
        conditions_.push_back(&rule.condition);
    }
  }

  std::optional<std::int64_t> first_fit(std::int64_t from) {
    for (const bool exact : {false, true}) {
      for (const Condition* condition : conditions_) {
        if (condition->exact != exact) continue;
        const auto met = first_where(from, [&](std::int64_t size) { return excess(*condition, size) >= 0; });
        if (!met) return {};
        from = *met;
      }
      for (std::int64_t size = from; size <= from + longest_period; ++size) {
        if (fits(size)) return size;
      }
    }
    return {};
  }

  /// The end of the run of fitting sizes that starts at `least`.
  std::optional<std::int64_t> last_fit(std::int64_t least) {
    if (std::ranges::none_of(conditions_, &Condition::exact)) return {};
    const auto past = first_where(least, [&](std::int64_t size) { return !fits(size); });
    return past ? std::optional(*past - 1) : std::nullopt;
  }

  void place(std::int64_t size, Sizes& shape) const {
    for (const int axis : axes_) shape[axis] = size;
  }

 private:
  std::int64_t excess(const Condition& condition, std::int64_t size) {
    for (const int axis : axes_) values_[name_of(axis)] = size;
    return condition.excess.substitute(values_).number();
  }

  bool fits(std::int64_t size) {
    // The last conditions are the tightest, so a size that does not fit is found out soonest from the end.
    return std::all_of(conditions_.rbegin(), conditions_.rend(), [&](const Condition* condition) {
      return condition->exact ? excess(*condition, size) == 0 : excess(*condition, size) >= 0;
    });
  }

  Axes axes_;
  Size::Letters values_;
  std::vector<const Condition*> conditions_;
};

Sizes Fitter::open_shape(std::size_t rank) {
  Sizes shape;
  for (std::size_t axis = 0; axis < rank; ++axis) shape.push_back(letter(name_of(axis)));
  return shape;
}

Fitter::Fitter(const std::vector<Condition>& conditions, Sizes given) : given_(std::move(given)) {
  std::vector<bool> slides(given_.size());
  for (const Condition& condition : conditions) {
    Rule& rule = rules_.emplace_back(Rule{condition});
    const std::vector<std::string> letters = condition.excess.letters();
    for (int axis = 0; axis < std::ssize(given_); ++axis) {
      if (std::ranges::count(letters, name_of(axis)) == 0) continue;
      rule.axes.push_back(axis);
      if (!condition.exact) slides[axis] = true;
    }
  }
  for (int axis = 0; axis < std::ssize(given_); ++axis) {
    if (slides[axis]) spatial_.push_back(axis);
  }
  coupled_ = std::ranges::any_of(rules_, [&](const Rule& rule) {
    return std::ranges::count_if(rule.axes, [&](int axis) -> bool { return slides[axis]; }) > 1;
  });
}

std::vector<Fitter::Axes> Fitter::independent_groups() const {
  if (coupled_) return {spatial_};
  std::vector<Axes> groups;
  groups.reserve(spatial_.size());
  for (const int axis : spatial_) groups.push_back({axis});
  return groups;
}

std::optional<Sizes> Fitter::smallest() const {
  if (spatial_.empty()) return {};
  Sizes shape = given_;
  const auto shrink = [&](const Axes& axes) {
    Line line(rules_, shape, axes);
    const auto least = line.first_fit(1);
    if (least) line.place(*least, shape);
    return least.has_value();
  };
  // Coupled axes have no one smallest input: this is the smallest in about the proportions of the given one.
  const bool fits = std::ranges::all_of(spatial_, [&](int axis) { return given_[axis].known(); })
                        ? std::ranges::all_of(spatial_, [&](int axis) { return shrink({axis}); })
                        : std::ranges::all_of(independent_groups(), shrink);
  return fits ? std::optional(shape) : std::nullopt;
}

std::optional<Fitter::Range> Fitter::range_along(const std::vector<Axes>& groups) const {
  Sizes least = given_;
  Sizes most = given_;
  bool bounded = false;
  for (const Axes& axes : groups) {
    Line line(rules_, given_, axes);
    auto first = line.first_fit(1);
    if (!first) return {};
    auto last = line.last_fit(*first);
    // Where fits repeat, the next one up from the given size is the one of use.
    const Size& given = given_[axes[0]];
    if (const auto next =
            last && given.known() && given.number() > *last ? line.first_fit(given.number()) : std::nullopt) {
      first = next;
      last = line.last_fit(*next);
    }
    line.place(*first, least);
    line.place(last.value_or(*first), most);
    bounded = bounded || last;
  }
  return Range{least, bounded ? std::optional(most) : std::nullopt};
}

std::vector<Fitter::Range> Fitter::alternatives() const {
  std::vector<Range> ranges;
  if (spatial_.empty()) return ranges;
  if (auto range = range_along(independent_groups())) ranges.push_back(std::move(*range));
  const bool square =
      std::ranges::all_of(spatial_, [&](int axis) { return given_[axis] == given_[spatial_[0]]; });
  if (!coupled_ || (square && !ranges.empty())) return ranges;
  for (const int axis : spatial_) {
    if (auto range = range_along({{axis}})) ranges.push_back(std::move(*range));
  }
  return ranges;
}

}  // namespace convolt

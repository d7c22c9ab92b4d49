// The reverse question: which input sizes meet a network's conditions.
#pragma once

#include "host/graph/tracer.hpp"

namespace convolt {

/// Searches the sizes of one input. It takes conditions to grow or repeat with the size, as those of windows
/// do, so a caller checks what it finds.
class Fitter {
 public:
  /// Every input from `least` to `most` fits. With no `most`, so does any larger one.
  struct Range {
    Sizes least;
    std::optional<Sizes> most;
  };

  /// A letter for each axis.
  static Sizes open_shape(std::size_t rank);

  /// `conditions` come from a trace at the `open_shape`. Only the axes that windows slide along are searched:
  /// the others stay as they are in `given`.
  Fitter(const std::vector<Condition>& conditions, Sizes given);

  std::optional<Sizes> smallest() const;

  /// Alternatives to `given`, which does not fit.
  std::vector<Range> alternatives() const;

 private:
  using Axes = std::vector<int>;

  struct Rule {
    Condition condition;
    Axes axes;
  };

  class Line;

  std::vector<Axes> independent_groups() const;
  std::optional<Range> range_along(const std::vector<Axes>& groups) const;

  Sizes given_;
  Axes spatial_;
  std::vector<Rule> rules_;
  bool coupled_ = false;  ///< Whether a rule ties several axes together, as a Linear after a Flatten does.
};

}  // namespace convolt

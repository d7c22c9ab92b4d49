// Holds an operation's result against float64, element by element. docs/numbers.md states the bound.
#pragma once

#include <functional>

#include "host/graph/operation.hpp"
#include "host/reference/stored_tensor.hpp"

namespace convolt {

/// The float64 results of an operation, or of a sample of them, with how far each may be off.
class Verifier {
 public:
  struct Verdict {
    std::int64_t checked = 0;
    std::int64_t wrong = 0;
    double worst = 0;  ///< The largest error, as a share of what is allowed.
    std::string first_wrong;

    bool passed() const { return wrong == 0; }
    /// Empty if it passed.
    std::string complaint() const;
  };

  static constexpr double usual_budget = 2e8;

  /// `x` and `w` are row-major, and are rounded here as the GPU rounds them. An output that would take more
  /// than `budget` products is sampled: a seeded choice, in which a third of the coordinates lie on a border.
  Verifier(const Operation& operation, HostTensor x, HostTensor w, double budget = usual_budget);

  Verdict operator()(const HostTensor& y) const;
  /// `element` gives the output's value at a row-major index. Several threads call it.
  Verdict operator()(const std::function<float(std::int64_t)>& element) const;

  /// One that allows a sum to be off by this share of the sum of |x * w|, if that is more.
  Verifier loosened(double relative) const;
  /// One that looks at an even share of this one's sample, for a smaller budget.
  Verifier thinned(double budget) const;

  /// Every element of `y` against that of another library, in the same layout. Either may be off by the
  /// bound, which is taken at the largest magnitude in the sample and widened by `slack`.
  Verdict against(const StoredTensor& y, const StoredTensor& other, double slack = 1) const;

 private:
  struct Expected {
    std::int64_t index;
    double value;
    double magnitude;
  };

  double target(float actual, double value) const;
  double rounding(double value) const;

  Operation operation_;
  std::shared_ptr<const std::vector<Expected>> expected_;  ///< Copies share it.
  double relative_ = 0x1p-20;
};

/// The row-major indices in `y` that a verifier with this budget looks at.
std::vector<std::int64_t> sampled_outputs(const Operation& operation, const Shape& y, double budget);

/// Every element within `share` of the largest finite expected value. A NaN or an infinity matches only
/// itself.
Verifier::Verdict within_share(const HostTensor& actual, const HostTensor& expected, double share);

}  // namespace convolt

#pragma once

#include <array>

#include "convolt/types.hpp"

namespace convolt {

/// How much of the network's input one element depends on, along each spatial axis, padding included.
class ReceptiveField {
 public:
  /// Each element now depends on `taps` neighbours on `axis`, and the next one lies `step` further.
  void slide(int axis, int spatial_rank, double taps, double step);

  /// Widens this field to cover another.
  void include(const ReceptiveField& other);

  /// For operations after which positions in the input can no longer be told.
  void lose() { lost_ = true; }

  /// Zero until a window has passed over the tensor.
  int spatial_rank() const { return rank_; }

  /// Empty if unknown.
  Shape extents() const;

 private:
  struct Reach {
    double extent = 1;
    double step = 1;
  };

  std::array<Reach, 3> axes_;
  int rank_ = 0;
  bool lost_ = false;
};

}  // namespace convolt

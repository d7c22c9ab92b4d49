#include "host/graph/receptive_field.hpp"

#include <cmath>

namespace convolt {

void ReceptiveField::slide(int axis, int spatial_rank, double taps, double step) {
  if (rank_ != 0 && rank_ != spatial_rank) lose();
  rank_ = spatial_rank;
  Reach& reach = axes_.at(axis);
  reach = {reach.extent + (taps - 1) * reach.step, reach.step * step};
  constexpr double largest_exact = 0x1p53;
  if (reach.extent > largest_exact || reach.step > largest_exact) lose();
}

void ReceptiveField::include(const ReceptiveField& other) {
  if (other.lost_ || (rank_ != 0 && other.rank_ != 0 && rank_ != other.rank_)) lose();
  for (int axis = 0; axis < other.rank_; ++axis) {
    if (rank_ == 0) axes_[axis].step = other.axes_[axis].step;
    // The finer grid is the one that a broadcast leaves.
    axes_[axis] = {std::fmax(axes_[axis].extent, other.axes_[axis].extent),
                   std::fmin(axes_[axis].step, other.axes_[axis].step)};
  }
  if (rank_ == 0) rank_ = other.rank_;
}

Shape ReceptiveField::extents() const {
  Shape extents;
  for (int axis = 0; axis < rank_ && !lost_; ++axis) extents.push_back(std::llround(axes_[axis].extent));
  return extents;
}

}  // namespace convolt

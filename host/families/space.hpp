// Lays out the index space of a generic kernel.
#pragma once

#include "cuda/core/space.hpp"
#include "host/families/view.hpp"

namespace convolt {

class Space {
 public:
  struct Axis {
    std::int64_t size;
    int role;       ///< Only axes of one role merge.
    Shape strides;  ///< One for each tensor.
    Spread spread;

    bool varies() const { return spread.typical > 0; }
    Offset typical() const { return varies() ? spread.typical : size; }
    Offset grain() const { return varies() ? spread.grain : size; }
    /// By a factor of its grain.
    void divide(Offset factor);
  };

  /// The tensors have one shape. Axes go in the memory order of `tensors[lead]`, merged where all allow it;
  /// unit axes of role 0 are dropped.
  Space(std::vector<View> tensors, const std::vector<int>& roles, int lead);

  /// Takes vectors of up to `longest` elements along `axis`.
  void set_vector(int axis, int longest);

  /// Where some tensor is contiguous, or nearly, along another axis than the vector's, has neighbouring
  /// threads follow that one, so that both use whole sectors. The vector axis must be the last.
  void interleave_transposed();

  /// Where tensors are broadcast along an axis, takes a small factor out of it as a new last axis. A thread
  /// that walks that one loads them only once.
  void unroll_broadcast();

  SpaceConfig config() const;
  void write_sizes(SpaceSizes& sizes) const;
  SpaceTensor tensor(int index, SpaceStrides& strides) const;
  /// Vectors on the axes from `first` up to `end`.
  Offset vectors(int first, int end) const;
  Offset typical_vectors(int first, int end) const;
  /// What the vectors along an axis are always a multiple of.
  Offset grain_in_vectors(int axis) const {
    return axes[axis].grain() / (axis == vector_axis_ ? vector_ : 1);
  }
  bool varies(int first, int end) const;
  int rank() const { return static_cast<int>(axes.size()); }

  std::vector<Axis> axes;

 private:
  std::int64_t size_in_vectors(int axis) const {
    return axes[axis].size / (axis == vector_axis_ ? vector_ : 1);
  }

  std::vector<View> tensors_;
  int vector_axis_ = 0;
  int vector_ = 1;
};

}  // namespace convolt

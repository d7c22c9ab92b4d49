// The graph's operators on whole tensors. Each fills `y`, which is not empty, in double precision.
#pragma once

#include <span>

#include "host/graph/graph.hpp"

namespace convolt::reference {

/// Row-major elements that something else owns.
template <class Element>
struct BasicView {
  Shape shape;
  Element* values = nullptr;
};

using Source = BasicView<const float>;
using Target = BasicView<float>;

void compute(const op::Conv& conv, std::span<const Source> inputs, const Target& y);
void compute(const op::Pool& pool, std::span<const Source> inputs, const Target& y);
void compute(const op::Map& map, std::span<const Source> inputs, const Target& y);
void compute(const op::Permute& permute, std::span<const Source> inputs, const Target& y);
void compute(const op::Slice& slice, std::span<const Source> inputs, const Target& y);
void compute(const op::Concat& concat, std::span<const Source> inputs, const Target& y);
void compute(const op::Resample& resample, std::span<const Source> inputs, const Target& y);
void compute(const op::Gather& gather, std::span<const Source> inputs, const Target& y);
void compute(const op::TopK& top, std::span<const Source> inputs, const Target& y);

/// Unlike the standard library's, these pass a NaN on from either side.
inline double max_or_nan(double a, double b) { return a > b || a != a ? a : b; }
inline double min_or_nan(double a, double b) { return a < b || a != a ? a : b; }

}  // namespace convolt::reference

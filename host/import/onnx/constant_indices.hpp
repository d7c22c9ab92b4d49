// Gathers and scatters whose indices are known, as slices, resampling and concatenation.
#pragma once

#include "host/import/onnx/call.hpp"

namespace convolt::onnx {

using IndexList = std::vector<std::int64_t>;

/// Some elements of the first axes of a tensor: for each axis, every element's index. All lie inside.
using Points = std::vector<IndexList>;

/// The points as all combinations of one list for each axis, in row-major order, if they are that.
std::optional<std::vector<IndexList>> as_grid(const Points& points);

/// Takes one list along each axis from `first_axis` on. Only a list that follows no rule needs a table.
Traced pick(Tracer& tracer, const Traced& x, const std::vector<IndexList>& lists, int first_axis = 0);

/// `x` with `updates` [points, the other axes] at the points, or combined with what is there. Where a point
/// stands twice, the later update comes later.
Traced scatter(const Call& call, const Traced& x, const Points& points, const Traced& updates,
               std::optional<Fn> combine);

}  // namespace convolt::onnx

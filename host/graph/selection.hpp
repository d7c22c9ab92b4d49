// Choosing elements by data. Indices are whole numbers in floats.
#pragma once

#include "host/graph/rules.hpp"

namespace convolt::emit {

/// The coordinates have the rank of `x`, and broadcast against each other and its axes that are not gathered.
Traced gather(Tracer& tracer, const Traced& x, op::Gather spec, const std::vector<Traced>& coordinates);

/// The index of the first or the `last` extreme along an axis, which is kept. A NaN is the extreme either
/// way.
Traced arg_extreme(Tracer& tracer, const Traced& x, int axis, bool largest, bool last = false);

/// The indices of the `k` largest or smallest along an axis, in that order, and equal ones by index.
Traced top_k(Tracer& tracer, const Traced& x, int axis, const Size& k, bool largest);

}  // namespace convolt::emit

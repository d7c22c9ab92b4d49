// Sizes around a class's typical ones, for weighing configs. They are never run.
#pragma once

#include "host/families/problem.hpp"

namespace convolt {

template <class Kind>
struct Sample {
  Kind subject;
  double share = 1;  ///< Of the typical problem's pixels.
};

/// They span a factor of four in all, with sides of no round length. Only their sizes are set, and samples do
/// not overlap. None, unless sizes vary.
std::vector<Sample<Problem>> samples_of(const Problem& typical);

}  // namespace convolt

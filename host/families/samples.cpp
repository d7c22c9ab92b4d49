#include "host/families/samples.hpp"

#include <algorithm>
#include <cmath>

namespace convolt {
namespace {

constexpr int sample_count = 8;

/// Evenly spread in the logarithm, from a half to twice.
double nth_factor(int n) { return std::exp2((n % sample_count + 0.5) * 2 / sample_count - 1); }

Offset scaled(Offset size, double factor, Offset grain) {
  return grain * greater(std::llround(static_cast<double>(size) * factor / static_cast<double>(grain)), 1);
}

Sample<Problem> nth_sample(Problem problem, int n) {
  LayerArgs& args = problem.args;
  const auto pixels = [&] {
    return static_cast<double>(args.batch) * static_cast<double>(problem.input_pixels());
  };
  const double typical = pixels();
  // Each axis goes through the factors in an order of its own. The batch makes up the total, as far as it
  // can.
  const std::array sides{nth_factor(7 * n + 4), nth_factor(3 * n + 1), nth_factor(5 * n + 6)};
  double left = nth_factor(n);
  for (int a = 0; a < 3; ++a) left /= problem.varies[a] ? sides[a] : 1;
  const Offset batch = problem.batch_varies ? scaled(args.batch, left, 1) : args.batch;
  left *= static_cast<double>(args.batch) / static_cast<double>(batch);
  Shape& y = problem.operation.y;
  y[0] = args.batch = batch;
  for (int a = 0; a < 3; ++a) {
    if (!problem.varies[a]) continue;
    const double factor =
        sides[a] * std::pow(left, 1 / static_cast<double>(std::ranges::count(problem.varies, true)));
    args.in[a] = scaled(args.in[a].value, factor, problem.in_grain[a]);
    const auto axis = static_cast<int>(y.size()) + a - 3;
    if (problem.region.y().varies(axis))
      args.out[a] = y[axis] =
          scaled(args.out[a].value, factor, problem.out_grain[a] * problem.pool.window[a]);
  }
  if (args.x.batch != 0) args.x.batch = greater(args.x.batch, problem.input_pixels() * args.x.pixel);
  const double share = pixels() / typical;
  return {std::move(problem), share};
}

}  // namespace

std::vector<Sample<Problem>> samples_of(const Problem& typical) {
  std::vector<Sample<Problem>> samples;
  for (int n = 0; n < sample_count && typical.sizes_vary(); ++n) samples.push_back(nth_sample(typical, n));
  return samples;
}

}  // namespace convolt

#include "host/graph/activations.hpp"

#include <cmath>
#include <numbers>

namespace convolt::activation {

Expression relu(const Expression& x) { return apply(Fn::max, x, 0.0); }

Expression clip(const Expression& x, const Expression& low, const Expression& high) {
  return apply(Fn::min, apply(Fn::max, x, low), high);
}

Expression leaky_relu(const Expression& x, const Expression& slope) {
  return apply(Fn::if_positive, x, x, x * slope);
}

Expression elu(const Expression& x, double alpha) {
  return apply(Fn::if_positive, x, x, apply(Fn::expm1, x) * alpha);
}

Expression celu(const Expression& x, double alpha) {
  return apply(Fn::if_positive, x, x, apply(Fn::expm1, x / alpha) * alpha);
}

Expression selu(const Expression& x, double alpha, double scale) { return elu(x, alpha) * scale; }

Expression gelu(const Expression& x) {
  return x * 0.5 * (apply(Fn::erf, x * (1 / std::numbers::sqrt2)) + 1.0);
}

Expression gelu_tanh(const Expression& x) {
  return x * 0.5 * (tanh((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)) + 1.0);
}

Expression sigmoid(const Expression& x) { return apply(Fn::sigmoid, x); }
Expression log_sigmoid(const Expression& x) { return -softplus(-x); }
Expression tanh(const Expression& x) { return apply(Fn::tanh, x); }
Expression silu(const Expression& x) { return x * sigmoid(x); }
Expression mish(const Expression& x) { return x * tanh(softplus(x)); }
Expression softsign(const Expression& x) { return x / (apply(Fn::abs, x) + 1.0); }

Expression softplus(const Expression& x, double beta, double threshold) {
  const Expression scaled = beta == 1 ? x : x * beta;
  const Expression soft = apply(Fn::log1p, apply(Fn::exp, scaled));
  return apply(Fn::if_positive, scaled - threshold, x, beta == 1 ? soft : soft / beta);
}

Expression hard_sigmoid(const Expression& x, double slope, double offset) {
  return clip(x * slope + offset, 0.0, 1.0);
}

Expression hard_swish(const Expression& x) { return x * hard_sigmoid(x); }

Expression softmax(const Expression& x) {
  const Expression weight = apply(Fn::exp, x - apply(Fn::max_over, x));
  return weight / apply(Fn::sum_over, weight);
}

Expression log_softmax(const Expression& x) {
  const Expression shifted = x - apply(Fn::max_over, x);
  return shifted - apply(Fn::log, apply(Fn::sum_over, apply(Fn::exp, shifted)));
}

Expression mean(const Expression& x, double count) { return apply(Fn::sum_over, x) / count; }

Expression standardize(const Expression& x, double count, double epsilon) {
  const Expression centred = x - mean(x, count);
  return centred / apply(Fn::sqrt, mean(centred * centred, count) + epsilon);
}

}  // namespace convolt::activation

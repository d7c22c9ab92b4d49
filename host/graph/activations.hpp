// Every dialect's activations and normalisations, as functions of an expression such as `operand(0)`.
#pragma once

#include "host/graph/expression.hpp"

namespace convolt::activation {

Expression relu(const Expression& x);
Expression clip(const Expression& x, const Expression& low, const Expression& high);

/// With an operand for its slope, this is PReLU.
Expression leaky_relu(const Expression& x, const Expression& slope);
Expression elu(const Expression& x, double alpha = 1);
Expression celu(const Expression& x, double alpha = 1);
Expression selu(const Expression& x, double alpha = 1.6732632423543772, double scale = 1.0507009873554805);
Expression gelu(const Expression& x);
Expression gelu_tanh(const Expression& x);
Expression sigmoid(const Expression& x);
Expression log_sigmoid(const Expression& x);
Expression tanh(const Expression& x);
Expression silu(const Expression& x);
Expression mish(const Expression& x);
Expression softsign(const Expression& x);

/// `x` itself where `beta * x` is past `threshold`. At the default the two agree to f32's precision.
Expression softplus(const Expression& x, double beta = 1, double threshold = 20);

/// The default slope is PyTorch's and Keras 3's. ONNX's is 0.2.
Expression hard_sigmoid(const Expression& x, double slope = 1.0 / 6, double offset = 0.5);
Expression hard_swish(const Expression& x);

// These reduce over the axes of their Map, which hold `count` elements.

Expression softmax(const Expression& x);
Expression log_softmax(const Expression& x);
Expression mean(const Expression& x, double count);

/// To mean 0 and variance 1.
Expression standardize(const Expression& x, double count, double epsilon);

}  // namespace convolt::activation

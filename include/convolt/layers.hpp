// Networks written in C++. Layers mean what they do in PyTorch, and have as many spatial axes as their input.
#pragma once

#include <concepts>

#include "convolt/network.hpp"

namespace convolt {

namespace layers {
class BoundLayer;
}

// An `in` of 0 is found by the planner. Any other is checked.

struct Conv {
  std::int64_t in = 0;
  std::int64_t out = 0;
  PerAxis kernel;
  PerAxis stride = 1;
  PerAxis padding = 0;
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  bool same_padding = false;  ///< Pad so that the size is kept, in place of `padding`.
};

struct ConvTranspose {
  std::int64_t in = 0;
  std::int64_t out = 0;
  PerAxis kernel;
  PerAxis stride = 1;
  PerAxis padding = 0;
  PerAxis output_padding = 0;
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

struct MaxPool {
  PerAxis kernel;
  PerAxis stride = {};  ///< The kernel, if left out.
  PerAxis padding = 0;
  PerAxis dilation = 1;
  bool ceil_mode = false;
};

struct AvgPool {
  PerAxis kernel;
  PerAxis stride = {};  ///< The kernel, if left out.
  PerAxis padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::int64_t divisor_override = 0;
};

struct AdaptiveMaxPool {
  PerAxis output_size = 1;
};

struct AdaptiveAvgPool {
  PerAxis output_size = 1;
};

struct Linear {
  std::int64_t in = 0;
  std::int64_t out = 0;
  bool bias = true;
};

struct Flatten {
  int start = 1;
  int end = -1;
};

struct BatchNorm {
  double epsilon = 1e-5;
};

/// To the nearest element.
struct Upsample {
  PerAxis scale = 2;
};

struct ReLU {};
struct GELU {};
struct SiLU {};
struct Sigmoid {};
struct Tanh {};

struct LeakyReLU {
  double slope = 0.01;
};

struct Softmax {
  int axis = -1;
};

/// One of the structs above, or any layer of a layer list by its text: `Layer("LSTM(16, 8,
/// batch_first=True)")`.
class CONVOLT_API Layer {
 public:
  explicit Layer(std::string_view text, std::optional<Dialect> dialect = {});
  Layer(const Conv&);
  Layer(const ConvTranspose&);
  Layer(const MaxPool&);
  Layer(const AvgPool&);
  Layer(const AdaptiveMaxPool&);
  Layer(const AdaptiveAvgPool&);
  Layer(const Linear&);
  Layer(const Flatten&);
  Layer(const BatchNorm&);
  Layer(const Upsample&);
  Layer(const ReLU&);
  Layer(const GELU&);
  Layer(const SiLU&);
  Layer(const Sigmoid&);
  Layer(const Tanh&);
  Layer(const LeakyReLU&);
  Layer(const Softmax&);

 private:
  friend class NetworkBuilder;
  std::shared_ptr<const layers::BoundLayer> bound_;
};

/// The layers are named by position, so their weights are "0.weight", "0.bias" and so on.
CONVOLT_API Network sequential(const std::vector<Layer>& layers);

template <class... Layers>
  requires(std::constructible_from<Layer, const Layers&> && ...)
Network sequential(const Layers&... layers) {
  return sequential(std::vector<Layer>{Layer(layers)...});
}

/// Builds a network with branches.
///
///   NetworkBuilder net;
///   auto x = net.input("x");
///   auto y = net.apply(Conv{.out = 64, .kernel = 3, .padding = 1}, x, "conv");
///   net.output("y", net.apply(ReLU{}, net.add(x, y)));
///   Network block = net.build();
///
/// A step's weights are "NAME.weight" and so on. A step with no name is named by its position, and steps
/// with one name share their weights. Axes may count from the end.
class CONVOLT_API NetworkBuilder {
 public:
  struct Value {
    int index = -1;
  };

  NetworkBuilder();
  NetworkBuilder(NetworkBuilder&&) noexcept;
  NetworkBuilder& operator=(NetworkBuilder&&) noexcept;
  ~NetworkBuilder();

  Value input(const std::string& name, std::optional<Sizes> shape = {});
  Value apply(const Layer& layer, Value x, const std::string& name = "");

  /// These broadcast as in NumPy.
  Value add(Value a, Value b, const std::string& name = "");
  Value subtract(Value a, Value b, const std::string& name = "");
  Value multiply(Value a, Value b, const std::string& name = "");

  /// `x * scale + offset`.
  Value rescale(Value x, double scale, double offset, const std::string& name = "");
  Value concatenate(const std::vector<Value>& parts, int axis = 1, const std::string& name = "");

  /// A size of 0 keeps the input's on that axis, and one of -1 is worked out.
  Value reshape(Value x, const Sizes& shape, const std::string& name = "");
  Value permute(Value x, const std::vector<int>& order, const std::string& name = "");
  Value mean(Value x, const std::vector<int>& axes, bool keep_axes = false, const std::string& name = "");

  void output(const std::string& name, Value value);

  /// `axis_order` says where the inputs and outputs have their channels: last, with Keras's layers.
  Network build(Layout axis_order = nchw) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace convolt

// The layers that each dialect has.
#pragma once

#include "convolt/network.hpp"
#include "host/graph/tracer.hpp"
#include "host/import/layers/arguments.hpp"

namespace convolt::layers {

/// What a layer's rule is given.
struct Call {
  Tracer& tracer;
  const Arguments& args;
  const Traced& x;
  int rank;  ///< The count of spatial axes in the layer's name.
};

struct LayerKind {
  /// Its names, with spaces between. A '#' stands for 1, 2 and 3, and in PyTorch's also for the N that
  /// means "as many as the input has".
  std::string_view names;
  std::string_view parameters;
  Traced (*rule)(const Call&);
  std::string_view keywords;  ///< Parameters that cannot be given by position.
  std::string_view trained;  ///< Keras: the weights that take an initializer, a regularizer and a constraint.
};

std::vector<LayerKind> torch_window_layers();
std::vector<LayerKind> torch_element_layers();
std::vector<LayerKind> torch_tensor_layers();
std::vector<LayerKind> keras_window_layers();
std::vector<LayerKind> keras_other_layers();

/// A layer with its arguments, whose names have been checked.
class BoundLayer {
 public:
  BoundLayer(Syntax call, Dialect dialect);

  const Arguments& arguments() const { return arguments_; }
  Traced trace(Tracer& tracer, const Traced& x) const;

  struct Entry;

 private:
  const Entry* entry_;
  Arguments arguments_;
};

bool is_layer_name(std::string_view name);

/// The dialect that more of the calls make sense in. `hint` settles a tie, and else it is PyTorch.
Dialect infer_dialect(std::span<const Syntax> calls, std::optional<Dialect> hint);

}  // namespace convolt::layers

#pragma once

#include "host/import/layers/common.hpp"

namespace convolt::layers {

/// The size of the input's `axis`, which the layer's first argument `name` must equal unless it is left open.
/// The error shows the call to write, in which `next` is the second argument, if it is needed.
Size incoming(const Call& call, std::string_view name, int axis, std::string_view next = "");

/// The weights of a call, by name: a layer's own for an input of size `in`, or a function's arguments. With
/// this, a layer and its functional form have one rule.
class Held {
 public:
  explicit Held(const Call& call, const Size& in = 0);

  std::optional<Traced> operator[](const std::string& name) const;
  Traced at(const std::string& name) const;

 private:
  std::map<std::string, Traced> tensors_;
};

/// The input's axis that the argument `name` gives, once `added` more have been added.
int axis_of(const Call& call, std::string_view name, int added = 0);

/// Whether the input has a batch axis. Throws InputError if it has neither rank.
bool is_batched(const Call& call);

/// The error for an argument that the text does not tell, though it changes `what`.
std::string unknown_argument(std::string_view name, std::string_view what);

/// Applies `rule` to the input, with a batch of one if it has none.
template <class Rule>
Traced with_batch(const Call& call, Rule rule) {
  if (is_batched(call)) return rule(call.x);
  Traced y = emit::squeeze(call.tracer, rule(emit::unsqueeze(call.tracer, call.x, 0)), 0);
  y.unbatched = true;
  return y;
}

}  // namespace convolt::layers

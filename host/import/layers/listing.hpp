// Finds the layers and their order in what a user pasted.
#pragma once

#include <optional>

#include "convolt/network.hpp"
#include "host/import/layers/syntax.hpp"

namespace convolt::layers {

constexpr std::size_t max_layers = 100'000;

struct Listing {
  /// Calls, in order. Each one's `key` is its name in PyTorch's state dict: "3", "3.0" or "conv1".
  std::vector<Syntax> layers;
  std::optional<Syntax> built_shape;  ///< From Keras's `model.build(shape)`.
  std::optional<Dialect> hint;        ///< From prefixes such as `nn.`.
};

Listing read_listing(std::string_view text);

}  // namespace convolt::layers

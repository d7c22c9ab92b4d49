// What PyTorch's window arguments mean, and which of them it refuses: for layers and one-call forms alike.
#pragma once

#include "host/graph/rules.hpp"

namespace convolt {

/// Each has one value, or one for each spatial axis.
struct TorchWindow {
  Sizes kernel{1};
  Sizes stride{1};
  Sizes padding{0};
  Sizes dilation{1};
  Sizes output_padding{0};
  bool same = false;
};

/// `values` with one for each of `count` axes.
Sizes for_each_axis(std::string_view name, const Sizes& values, int count);

emit::ConvSpec torch_conv_spec(const TorchWindow& window, int spatial_rank, bool transposed);
std::vector<emit::SizeAxis> torch_pool_axes(const TorchWindow& window, int spatial_rank);

}  // namespace convolt

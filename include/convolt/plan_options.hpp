#pragma once

#include <optional>

#include "convolt/device.hpp"

namespace convolt {

struct PlanOptions {
  DType dtype = f32;
  /// The memory order of inputs and outputs. By default that of the model's own axes.
  std::optional<Layout> layout;
  /// That of outputs, where it differs.
  std::optional<Layout> output_layout;
  /// In bytes: what every input and output pointer will be a multiple of. Less than 16 is slower.
  int alignment = 16;
  /// A family of kernels to prefer wherever it applies.
  std::string family;
  /// The GPU to choose kernels for. By default an H100; an Engine chooses again for the GPU it runs on.
  std::optional<DeviceFacts> device;
  /// Whether an Engine first times kernels on its GPU, as `convolt::tune` does, and takes the fastest.
  bool tune = false;
  /// Whether weights that the network never reads are refused, as by PyTorch's `load_state_dict`.
  bool strict = true;

  bool operator==(const PlanOptions&) const = default;
};

}  // namespace convolt

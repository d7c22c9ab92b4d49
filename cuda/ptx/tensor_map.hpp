#pragma once

namespace convolt::ptx {

/// A CUtensorMap, for host and device alike. A kernel takes it in a `const __grid_constant__` parameter.
struct alignas(128) TensorMap {
  unsigned long long opaque[16];
};

}  // namespace convolt::ptx

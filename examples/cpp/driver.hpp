// The little of CUDA's driver API that the examples share.
#pragma once

#include <cuda.h>

#include <stdexcept>
#include <string>

inline void check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

/// convolt works in a GPU's primary context. The runtime API does too, so its users need nothing like this.
inline void use_first_gpu() {
  CUdevice device = 0;
  CUcontext context = nullptr;
  check(cuInit(0));
  check(cuDeviceGet(&device, 0));
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxSetCurrent(context));
}

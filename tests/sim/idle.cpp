// With these in place of the simulator's own, build/idle/libcuda.so.1 is a driver that queues nothing, so
// that a benchmark sees only what convolt costs the host. It computes no result.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

// NOLINTBEGIN(readability-named-parameter): none is read.
CUresult cuLaunchKernelEx(const CUlaunchConfig*, CUfunction, void**, void**) { return CUDA_SUCCESS; }
CUresult cuGraphLaunch(CUgraphExec, CUstream) { return CUDA_SUCCESS; }
CUresult cuMemFreeAsync(CUdeviceptr, CUstream) { return CUDA_SUCCESS; }
CUresult cuMemsetD32Async(CUdeviceptr, unsigned, size_t, CUstream) { return CUDA_SUCCESS; }

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS*) {
  return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* dptr, size_t, CUmemoryPool, CUstream) {
  *dptr = 1 << 20;
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-named-parameter)

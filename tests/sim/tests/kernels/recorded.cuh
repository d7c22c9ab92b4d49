// One inner product a block, through each matrix instruction. Every output is that product.
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/warp.cuh"
#if __CUDA_ARCH__ == 900
#include "cuda/ptx/mbarrier.cuh"
#include "cuda/ptx/wgmma.cuh"
#endif

using namespace convolt::ptx;

struct Product {
  unsigned a[8], b[8];
  float sum;
};

Words<4> fragment_of(const Product& product) {
  const unsigned low = product.a[threadIdx.x % 4];
  const unsigned high = product.a[threadIdx.x % 4 + 4];
  return {{low, low, high, high}};
}

#define BY_MMA(type)                                                                    \
  extern "C" __global__ void by_mma_##type(const Product* products, float* results) {   \
    const Product& product = products[blockIdx.x];                                      \
    float sums[] = {product.sum, product.sum, product.sum, product.sum};                \
    mma_##type(sums, fragment_of(product),                                              \
               Words<2>{{product.b[threadIdx.x % 4], product.b[threadIdx.x % 4 + 4]}}); \
    results[blockIdx.x] = sums[0];                                                      \
  }
BY_MMA(f16)
BY_MMA(bf16)
BY_MMA(tf32)

#if __CUDA_ARCH__ == 900
template <WgmmaType type>
void by_wgmma(const Product& product, float& result) {
  // Two blocks of eight columns, each with 16 bytes of K.
  if (threadIdx.x < 64)
    store_shared<1>(shared_base() + 4 * threadIdx.x, {{product.b[threadIdx.x / 32 * 4 + threadIdx.x % 4]}});
  fence_async_proxy();
  sync_block();
  float sums[] = {product.sum, product.sum, product.sum, product.sum};
  Words<4> a = fragment_of(product);
  pin(a);
  pin(sums);
  fence_wgmma();
  wgmma<WgmmaForm{8, type}>(sums, a, describe_matrix(shared_base(), {0, 256, 128}));
  commit_wgmma();
  wait_for_wgmma<0>();
  pin(sums);
  result = sums[0];
}

#define BY_WGMMA(type)                                                                  \
  extern "C" __global__ void by_wgmma_##type(const Product* products, float* results) { \
    by_wgmma<WgmmaType::type>(products[blockIdx.x], results[blockIdx.x]);               \
  }
BY_WGMMA(f16)
BY_WGMMA(bf16)
BY_WGMMA(tf32)
#endif

// A pipelined tensor-core kernel: right when it is right, and caught when it is not.
#include <thread>

#include "tests/sim/tests/harness.hpp"
#include "tests/sim/tests/kernels/bugs.hpp"

namespace convolt::sim {
namespace {

class Gemm : public SimTest {
 protected:
  static constexpr int m = 128, n = 64, k = 192;

  /// Empty after a fault.
  std::vector<float> run(Bug bug, CUstream stream = nullptr) const {
    const Buffer left(halves(a)), right(halves(b));
    const Buffer<float> result(m * n);
    ok(launch(kernel("gemm.cuh", "gemm"),
              {.blocks = 2, .threads = 128, .shared_bytes = 32768, .stream = stream}, left.address,
              right.address, result.address, k, bug));
    return cuStreamSynchronize(stream) == CUDA_SUCCESS ? result.read() : std::vector<float>();
  }

  std::vector<float> a = small_integers(m * k, 1), b = small_integers(n * k, 2), expected = product(a, b, k);
};

TEST_F(Gemm, IsRight) { EXPECT_EQ(run(Bug::none), expected); }

TEST_F(Gemm, IsRightInPlainFloat) {
  const Buffer left(a), right(b);
  const Buffer<float> result(m * n);
  ok(launch(kernel("gemm.cuh", "gemm_fma"), {2, 64}, left.address, right.address, result.address, k));
  EXPECT_EQ(result.read(), expected);
}

TEST_F(Gemm, IsRightFromSeveralThreads) {
  kernel("gemm.cuh", "gemm");
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      SetUp();
      CUstream stream = nullptr;
      ok(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
      for (int i = 0; i < 5; ++i) EXPECT_EQ(run(Bug::none, stream), expected);
    });
  }
}

TEST_F(Gemm, SeededBugsAreReported) {
  const std::vector<std::pair<Bug, const char*>> cases = {
      {Bug::no_barrier_after_wait, "it reads offset"},
      {Bug::no_barrier_before_refill, "race: it writes offset"},
      {Bug::waits_for_too_few_copies, "an asynchronous copy to it is in flight"},
      {Bug::reads_past_the_input, "16 bytes at offset 24576 of the allocation of 24576 bytes"},
      {Bug::reads_past_shared_memory, "at offset 32768 of 32768 bytes of shared memory"},
      {Bug::misaligned_copy, "is not a multiple of 16"},
      {Bug::divergent_barrier, "divergence"},
  };
  for (const auto& [bug, text] : cases) {
    EXPECT_TRUE(run(bug).empty()) << text;
    EXPECT_TRUE(reported(text));
  }
}

TEST_F(Gemm, AWrongFragmentGivesAWrongAnswer) {
  const std::vector<float> result = run(Bug::wrong_fragment);
  EXPECT_EQ(result.size(), expected.size());
  EXPECT_NE(result, expected);
}

TEST_F(Gemm, CountersShowTrafficAndConflicts) {
  const auto count = [&](Bug bug) {
    Counters counters;
    convolt_sim_reset_counters();
    EXPECT_EQ(run(bug), expected);
    convolt_sim_read_counters(&counters);
    return counters;
  };
  const Counters good = count(Bug::none), plain = count(Bug::no_swizzle);
  EXPECT_EQ(good.launches, 1);
  EXPECT_EQ(good.mma_multiply_adds, m * n * k);
  EXPECT_EQ(good.mma_instructions, m * n * k / 2048);
  EXPECT_EQ(good.load_sectors, (m + 2 * n) * k * 2 / 32);
  EXPECT_EQ(good.distinct_load_sectors, (m + n) * k * 2 / 32);
  EXPECT_EQ(good.store_sectors, m * n * 4 / 32);
  EXPECT_EQ(good.partial_store_sectors, 0);
  EXPECT_EQ(good.conflict_wavefronts, 0);
  // Unswizzled, the 8 rows of each matrix share their banks. Each warp loads 20 matrices for 16 of K.
  EXPECT_EQ(plain.conflict_wavefronts, 8 * (k / 16) * 20 * 7);
  EXPECT_EQ(plain.shared_wavefronts - plain.conflict_wavefronts, good.shared_wavefronts);
}

}  // namespace
}  // namespace convolt::sim

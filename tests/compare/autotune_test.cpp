#include "host/tune/autotune.hpp"

#include "host/compare/bench_setup.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

TEST(Timer, GivesEachRepeatItsOwnBuffersUntilTheCacheIsPassed) {
  const Timer timer(0);
  EXPECT_EQ(timer.copies_for(100 * timer.cache_bytes()), 2);
  EXPECT_EQ(timer.copies_for(timer.cache_bytes() / 4), 9);
  std::array<std::vector<int>, 2> copies_used;
  const std::array workloads{Workload{[&](int copy, Stream) { copies_used[0].push_back(copy); }, 3},
                             Workload{[&](int copy, Stream) { copies_used[1].push_back(copy); }, 64}};
  EXPECT_EQ(timer.time(workloads, 400).size(), 2U);
  EXPECT_EQ(copies_used[0], (std::vector{0, 1, 2, 0, 1}));
  EXPECT_EQ(copies_used[1], (std::vector{0, 1, 2, 3, 4}));
}

TEST(Timer, CapturesNoStreamUnlessItIsGivenARecorder) {
  bool captured = false;
  const Workload looks{[&](int, Stream stream) { captured = captured || is_capturing(stream); }};
  Timer(0).time(looks);
  EXPECT_FALSE(captured);
  BenchSetup(0, {}).timer.time(looks);
  EXPECT_TRUE(captured);
}

TEST(Timer, LaunchesPlainlyWhatCannotBeCaptured) {
  int plain = 0;
  const Workload waits{[&](int, Stream stream) {
    synchronize(stream);
    ++plain;
  }};
  BenchSetup(0, {}).timer.time({&waits, 1}, 1e6);
  EXPECT_GT(plain, 3);
}

class Autotune : public testing::Test {
 protected:
  /// The right kernel, and then a byte of damage at `offset` in the output.
  Algorithm damaging(const std::string& name, std::int64_t offset, unsigned char byte,
                     std::size_t count = 1) const {
    return {name, [=, this] {
              return [=, this](const RunArgs& run_args) {
                right(run_args);
                // Only the verified run has room before its output.
                if (offset < 0 && is_capturing(run_args.stream)) return;
                if (offset < 0 && run_args.copy == 0) return;
                CONVOLT_CUDA(cuMemsetD8Async, device_address(run_args.y + offset), byte, count,
                             run_args.stream);
              };
            }};
  }

  const BenchSetup setup{0, {}};
  const Testbed testbed{pool_operation({1, 8, 4, 4}, {.kernel = 2}, f32, nhwc), setup.timer};
  const Runnable right = testbed.runnable(make_program(testbed.operation(), on_device()));
};

TEST_F(Autotune, IsWonOnlyByARightResult) {
  const std::vector<Algorithm> algorithms{
      {"idle", [] { return [](const RunArgs&) {}; }},
      damaging("wrong", 23, 0x70),
      damaging("gap", 40, 0xff, 4),
      damaging("stray", -1, 0),
      {"unsupported", []() -> Runnable { throw MachineError("no such engine"); }},
      {"banned", [this] { return right; }},
      {"right", [this] { return right; }, 7}};
  const std::vector<Measurement> measurements =
      autotune(testbed, algorithms, testbed.verifier(), Verify::all,
               [](const std::string& step) { return step != "banned"; });
  const std::array faults{"32 of 32 outputs were not written",
                          "y[0][5][0][0] is",
                          "1 of 32 outputs",
                          "outside",
                          "no such engine",
                          "earlier run"};
  for (std::size_t i = 0; i < faults.size(); ++i)
    EXPECT_PRED_FORMAT2(testing::IsSubstring, faults[i], measurements[i].fault);
  ASSERT_EQ(fastest_of(measurements), &measurements.back());
  EXPECT_EQ(measurements.back().cost, 7);

  const std::vector<Measurement> best_so_far = autotune(testbed, std::array{algorithms[0], algorithms.back()},
                                                        testbed.verifier(), Verify::best_so_far);
  EXPECT_EQ(fastest_of(best_so_far), &best_so_far[1]);
}

}  // namespace
}  // namespace convolt::test

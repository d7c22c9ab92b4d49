#include "host/tune/race.hpp"

#include "host/compare/rig.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

TEST(Timer, GivesEachRepeatItsOwnBuffersUntilTheCacheIsPassed) {
  const Timer timer(0);
  EXPECT_EQ(timer.copies_for(100 * timer.cache_bytes()), 2);
  EXPECT_EQ(timer.copies_for(timer.cache_bytes() / 4), 9);
  std::array<std::vector<int>, 2> turns;
  const std::array workloads{Workload{[&](int copy, Stream) { turns[0].push_back(copy); }, 3},
                             Workload{[&](int copy, Stream) { turns[1].push_back(copy); }, 64}};
  EXPECT_EQ(timer.time(workloads, 400).size(), 2U);
  EXPECT_EQ(turns[0], (std::vector{0, 1, 2, 0, 1}));
  EXPECT_EQ(turns[1], (std::vector{0, 1, 2, 3, 4}));
}

TEST(Timer, CapturesNoStreamUnlessItIsGivenARecorder) {
  bool captured = false;
  const Workload looks{[&](int, Stream stream) { captured = captured || is_capturing(stream); }};
  Timer(0).time(looks);
  EXPECT_FALSE(captured);
  Rig(0, {}).timer.time(looks);
  EXPECT_TRUE(captured);
}

TEST(Timer, LaunchesPlainlyWhatCannotBeCaptured) {
  int plain = 0;
  const Workload waits{[&](int, Stream stream) {
    synchronize(stream);
    ++plain;
  }};
  Rig(0, {}).timer.time({&waits, 1}, 1e6);
  EXPECT_GT(plain, 3);
}

class Race : public testing::Test {
 protected:
  /// The right kernel, and then a byte of damage at `offset` in the output.
  Entrant damaging(const std::string& name, std::int64_t offset, unsigned char byte,
                   std::size_t count = 1) const {
    return {name, [=, this] {
              return [=, this](const Turn& turn) {
                right(turn);
                // Only the judged run has room before its output.
                if (offset < 0 && is_capturing(turn.stream)) return;
                if (offset < 0 && turn.copy == 0) return;
                CONVOLT_CUDA(cuMemsetD8Async, device_address(turn.y + offset), byte, count, turn.stream);
              };
            }};
  }

  const Rig rig{0, {}};
  const Trial trial{pool_operation({1, 8, 4, 4}, {.kernel = 2}, f32, nhwc), rig.timer};
  const Contender right = trial.contender(make_program(trial.operation(), on_device()));
};

TEST_F(Race, IsWonOnlyByARightResult) {
  const std::vector<Entrant> entrants{
      {"idle", [] { return [](const Turn&) {}; }},
      damaging("wrong", 23, 0x70),
      damaging("gap", 40, 0xff, 4),
      damaging("stray", -1, 0),
      {"unsupported", []() -> Contender { throw MachineError("no such engine"); }},
      {"banned", [this] { return right; }},
      {"right", [this] { return right; }, 7}};
  const std::vector<Lap> laps = race(trial, entrants, trial.verifier(), Judging::everyone,
                                     [](const std::string& step) { return step != "banned"; });
  const std::array faults{"32 of 32 outputs were not written",
                          "y[0][5][0][0] is",
                          "1 of 32 outputs",
                          "outside",
                          "no such engine",
                          "earlier run"};
  for (std::size_t i = 0; i < faults.size(); ++i)
    EXPECT_PRED_FORMAT2(testing::IsSubstring, faults[i], laps[i].fault);
  ASSERT_EQ(winner_of(laps), &laps.back());
  EXPECT_EQ(laps.back().cost, 7);

  const std::vector<Lap> leaders =
      race(trial, std::array{entrants[0], entrants.back()}, trial.verifier(), Judging::leaders);
  EXPECT_EQ(winner_of(leaders), &leaders[1]);
}

}  // namespace
}  // namespace convolt::test

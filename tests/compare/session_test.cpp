#include "host/compare/session.hpp"

#include <unistd.h>

#include <csignal>
#include <future>

#include "host/compare/compile_pool.hpp"
#include "host/io/file.hpp"
#include "tests/cli/digits.hpp"
#include "tests/support/errors.hpp"

namespace convolt::test {
namespace {

class Sessions : public testing::Test {
 protected:
  /// As one start of the process, in which the first case takes the GPU down in `step`, if there is one.
  Results start(const std::string& step = "", Session::Options options = {}) const {
    options.file = folder / "results.json";
    Session session({.command = "bench"}, cases, options);
    session.run({.prepare = [&](const Case& each) {
      return [&](const StepGuard& guard, Row& row) {
        if (each.name == "a" && !step.empty() && guard(step)) throw GpuLost("it faulted");
        row.us = ++measured;
      };
    }});
    return session.results();
  }

  const ScratchFolder folder;
  const std::vector<Case> cases =
      cases_of(parse_suite("name,c,size,k,kernel\na,1,4,1,1\nb,1,4,1,1"), {.modes = {{}}});
  mutable int measured = 0;
};

TEST_F(Sessions, GiveACaseUpAndKeepItsRowUntilARetryReplacesIt) {
  for (const char* step : {"one", "two", "three"})
    EXPECT_TRUE(throws<MachineError>([&] { start(step); }, {"a in f32-nchw", "it faulted"}));
  const Results given_up = start("four");
  EXPECT_TRUE(has(given_up.cases.at(0).error, "given up after 3 hangs or faults; the last, in three"));
  EXPECT_EQ(given_up.cases.at(1).us, 1);
  EXPECT_TRUE(start().failed());

  EXPECT_THROW(start("five", {.retry = true}), MachineError);
  const Results meanwhile = load_results(folder / "results.json");
  EXPECT_EQ(meanwhile.cases.size(), 2U);
  EXPECT_EQ(meanwhile.pending, 1);
  const Results retried = start();
  EXPECT_FALSE(retried.failed());
  EXPECT_EQ(retried.cases.size(), 2U);
  EXPECT_EQ(measured, 2);
}

TEST_F(Sessions, PrepareTheNextCaseWhileOneIsMeasured) {
  std::promise<void> second_is_prepared;
  auto status = std::future_status::timeout;
  Session({}, cases, {}).run({.prepare = [&](const Case& each) -> Session::Measure {
    if (each.name == "a")
      return [&](const StepGuard&, Row&) {
        status = second_is_prepared.get_future().wait_for(std::chrono::seconds(20));
      };
    second_is_prepared.set_value();
    return [](const StepGuard&, Row&) {};
  }});
  EXPECT_EQ(status, std::future_status::ready);
}

TEST(CompilePools, WorkInOtherProcessesAndOutliveOneThatDies) {
  const ScratchFolder folder;
  CompilePool pool(7, 2, [&](std::size_t index) {
    if (index == 2) throw MachineError("it does not compile");
    if (index == 3) raise(SIGKILL);
    if (index == 6) pause();
    write_file(folder / std::to_string(index), std::to_string(getpid()));
  });
  for (std::size_t index = 0; index < 6; ++index) {
    pool.await(index);
    EXPECT_EQ(std::filesystem::exists(folder / std::to_string(index)), index < 2 || index == 4) << index;
  }
  EXPECT_EQ(read_file(folder / "0"), read_file(folder / "4"));
  EXPECT_NE(read_file(folder / "0"), read_file(folder / "1"));
  EXPECT_NE(read_file(folder / "0"), std::to_string(getpid()));
}

}  // namespace
}  // namespace convolt::test

// What the tests of every kernel family share. They run on whichever GPU is there, real or simulated.
#pragma once

#include <gtest/gtest.h>

#include <random>

#include "convolt/engine.hpp"
#include "convolt/options.hpp"
#include "host/plan/program.hpp"
#include "tests/sim/probe.hpp"

namespace convolt::test {

using Result = testing::AssertionResult;

/// A seeded source of test cases. CONVOLT_TEST_SEED gives another sequence, and CONVOLT_TEST_EFFORT
/// multiplies the number of cases.
class Dice {
 public:
  Dice();

  std::int64_t between(std::int64_t low, std::int64_t high);
  bool chance(double probability);
  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }
  /// `count` draws of `between`.
  Shape each(std::size_t count, std::int64_t low, std::int64_t high);
  /// Whole numbers from -`reach` to `reach`. Their sums are exact in any order.
  HostTensor integers(const Shape& shape, int reach = 2);

  static int cases(int usual);

 private:
  std::mt19937_64 random_;
  testing::ScopedTrace replay_;
};

Operation conv_operation(const Shape& x, const Shape& w, const ConvOptions& options, DType dtype,
                         Layout layout);
Operation pool_operation(const Shape& x, const PoolOptions& options, DType dtype, Layout layout);

/// For the GPU that the tests run on, unless they describe one.
PlanOptions on_device(PlanOptions options = {});

/// The names of one family's candidates, the cheapest first.
std::vector<std::string> candidates_of(std::string_view family, const Operation& operation,
                                       const PlanOptions& options = {});

/// The cheapest of all the family's configs, shortlisted or not, with `words` in its name. Throws if there is
/// none.
std::string candidate_with(std::string_view family, std::string_view words, const Operation& operation,
                           const PlanOptions& options = {});

/// The program of a config, shortlisted or not, or of the default if the name is empty. Throws if there is
/// none.
Program program_of(const Operation& operation, const std::string& candidate, const PlanOptions& options = {});

/// Runs a candidate (the default if the name is empty) between guard bands, and compares it with float64.
Result is_accurate(const Operation& operation, const std::string& candidate, const HostTensor& x,
                   const HostTensor& w, const PlanOptions& options = {});

/// On small integers, where a convolution or a maximum must equal the reference exactly.
Result is_exact(const Operation& operation, const std::string& candidate = {},
                const PlanOptions& options = {});

/// NaN and both infinities, scattered over the input, reach exactly the outputs that they do in the
/// reference.
Result contains_non_finites(const Operation& operation, const std::string& candidate = {},
                            const PlanOptions& options = {});

/// Element by element, within `tolerance` of the largest finite expected value. NaN matches only NaN.
Result is_close(const HostTensor& actual, const HostTensor& expected, double tolerance);

/// A whole graph against the reference: on small integers if `tolerance` is zero, else on seeded reals.
Result matches_reference(const Graph& graph, const PlanOptions& options, double tolerance = 0,
                         const Chooser& choose = {}, const SizeClass* sizes = nullptr);

/// With a bias, a residual and a ReLU after the operation, all in the candidate's one launch.
Result fuses_an_epilogue(const Operation& operation, const std::string& candidate);

/// Compiles the kernels of many programs at once, so that every core is used.
void precompile(std::span<const Program> programs);

bool is_simulated();

/// A function of tests/sim/probe.hpp.
void* probe_symbol(const char* name);
#define SIM_PROBE(function) reinterpret_cast<decltype(&(function))>(::convolt::test::probe_symbol(#function))

/// Runs an engine of one input and one output, and waits. The simulator runs only these blocks of each
/// launch.
void run_blocks(const Engine& engine, const TensorRef& x, const TensorRef& y,
                std::span<const std::int64_t> blocks);

/// The simulator's counters for one run of a program, its set-up apart.
sim::Counters count_run(const Program& program);

}  // namespace convolt::test

#define SKIP_ON_HARDWARE() \
  if (!::convolt::test::is_simulated()) GTEST_SKIP() << "this needs the simulated GPU"

// convolt_bench [SUITE.csv] [Google Benchmark's options]
#include <fmt/core.h>

#include "bench/benchmarks.hpp"

namespace convolt::bench {

const BenchSetup& setup() {
  static const BenchSetup made = [] {
    BenchSetup setup(0, {});
    try {
      setup.cudnn = std::make_unique<Cudnn>(setup.timer);
    } catch (const MachineError& error) {
      fmt::print(stderr, "Going on without cuDNN: {}\n", error.what());
    }
    return setup;
  }();
  return made;
}

benchmark::internal::Benchmark* add(const std::string& name, std::function<void(benchmark::State&)> body) {
  const auto reporting_errors = [body = std::move(body)](benchmark::State& state) {
    try {
      body(state);
    } catch (const Error& error) {
      state.SkipWithError(error.what());
    }
  };
  return benchmark::RegisterBenchmark(name.c_str(), reporting_errors)->Unit(benchmark::kMicrosecond);
}

}  // namespace convolt::bench

int main(int argc, char** argv) try {
  using namespace convolt;
  benchmark::Initialize(&argc, argv);
  const bool names_suite = argc > 1 && is_suite_path(argv[1]);
  const int taken = names_suite ? 1 : 0;
  if (benchmark::ReportUnrecognizedArguments(argc - taken, argv + taken)) return 2;
  const std::vector<SuiteLayer> suite = load_suite(names_suite ? argv[1] : "bench/layers.csv");
  benchmark::AddCustomContext("gpu", device_count() > 0 ? device_facts().name : "none");
  bench::add_host_benchmarks(suite);
  bench::add_layer_benchmarks(suite);
  benchmark::RunSpecifiedBenchmarks();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "convolt_bench: %s\n", error.what());
  return 2;
}

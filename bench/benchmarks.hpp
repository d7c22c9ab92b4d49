#pragma once

#include <benchmark/benchmark.h>

#include "host/compare/bench_setup.hpp"

namespace convolt::bench {

/// GPU 0, with cuDNN if it runs there. Throws MachineError if there is no GPU.
const BenchSetup& setup();

/// One that reports an Error, such as the want of a GPU, and lets the others go on.
benchmark::internal::Benchmark* add(const std::string& name, std::function<void(benchmark::State&)> body);

/// layer/CLASS/NAME/BATCH/MODE as `convolt bench` measures it, and one_call/... for the one-call form.
void add_layer_benchmarks(std::span<const SuiteLayer> suite);
/// host/...: what planning and launching cost the processor.
void add_host_benchmarks(std::span<const SuiteLayer> suite);

}  // namespace convolt::bench

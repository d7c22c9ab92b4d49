#include <fmt/core.h>

#include "bench/benchmarks.hpp"
#include "convolt/functions.hpp"

namespace convolt::bench {
namespace {

/// The timer does its own repeats, so Google Benchmark gets one iteration with their median.
void report(benchmark::State& state, double us) {
  while (state.KeepRunning()) state.SetIterationTime(us * 1e-6);
}

void tuned_layer(benchmark::State& state, const Operation& operation) {
  static const Ceilings ceilings = measure_ceilings(setup());
  Row row;
  bench_case(setup(), {setup(), region_of(operation)}, {}, row);
  if (row.failed()) throw Error("a kernel gave a wrong result; `convolt bench` says which");
  report(state, row.us);
  state.SetLabel(row.candidate);
  state.counters = {
      {"default_us", row.default_us}, {"cudnn_us", row.cudnn_us}, {"floor_us", ceilings.floor_us(operation)}};
}

/// Unlike a plan, this packs the filter on every call.
void one_call(benchmark::State& state, const SuiteLayer& layer, const Operation& operation) {
  const Testbed testbed(operation, setup().timer);
  const Tensor filter = upload(testbed.filter(), operation.dtype, operation.x_layout);
  const Rotation filters(filter.data, filter.bytes(), testbed.copies(), filter.device);
  const Runnable call = [&](const RunArgs& run_args) {
    const TensorRef x{tensor_spec(operation.x, operation.dtype, operation.x_layout),
                      const_cast<char*>(run_args.x)};
    const TensorRef y{tensor_spec(operation.y, operation.dtype, operation.y_layout), run_args.y};
    if (const auto* options = std::get_if<ConvOptions>(&layer.options)) {
      conv_into(y, x, TensorRef{filter, filters[run_args.copy]}, nullptr, *options, run_args.stream);
    } else {
      pool_into(y, x, std::get<PoolOptions>(layer.options), run_args.stream);
    }
  };
  if (const std::string fault = testbed.fault_of(call, testbed.output_check()); !fault.empty())
    throw Error(fault);
  report(state, setup().timer.time(testbed.workload(call)));
}

}  // namespace

void add_layer_benchmarks(std::span<const SuiteLayer> suite) {
  for (const SuiteLayer& layer : suite) {
    for (const Case& each : cases_of(layer)) {
      const std::string name = fmt::format("{}/{}/{}/{}", each.kind, each.name, each.batch(), each.mode());
      for (auto* added : {add("layer/" + name, [each](auto& state) { tuned_layer(state, each.operation); }),
                          add("one_call/" + name,
                              [&layer, each](auto& state) { one_call(state, layer, each.operation); })}) {
        added->UseManualTime()->Iterations(1);
      }
    }
  }
}

}  // namespace convolt::bench

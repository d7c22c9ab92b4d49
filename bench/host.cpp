#include <fmt/core.h>

#include "bench/benchmarks.hpp"
#include "convolt/functions.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"

namespace convolt::bench {
namespace {

/// ResNet-50's 53 convolutions are about as many as these, and as varied.
Network deep_network() {
  std::string layers = "Conv2d(3, 64, 7, stride=2, padding=3)\nReLU()\nMaxPool2d(3, 2, 1)\n";
  int channels = 64;
  for (const auto& [width, blocks] : {std::pair(64, 3), {128, 4}, {256, 6}, {512, 3}}) {
    for (int block = 0; block < blocks; ++block) {
      for (const auto& [out, kernel] : {std::pair(width, 1), {width, 3}, {4 * width, 1}}) {
        const int stride = block == 0 && kernel == 3 && width > 64 ? 2 : 1;
        layers += fmt::format("Conv2d({}, {}, {}, {}, {})\nBatchNorm2d({})\nReLU()\n", channels, out, kernel,
                              stride, kernel / 2, out);
        channels = out;
      }
    }
  }
  return parse_layers(layers + "AdaptiveAvgPool2d(1)\nFlatten()\nLinear(?, 1000)");
}

void plan_network(benchmark::State& state) {
  const Network network = deep_network();
  while (state.KeepRunning()) benchmark::DoNotOptimize(plan(network, {1, 3, 224, 224}, {.dtype = f16}));
}

/// From a size that the model has not seen, but whose kernels it has, to a context that can run it.
void new_size(benchmark::State& state) {
  const Network network = deep_network();
  const Model model(network, seeded_weights(plan(network, {1, 3, 224, 224}).state().graph, 0),
                    {.dtype = f16});
  const auto shape = [](std::int64_t n) { return Shape{1, 3, 201 + n % 20 * 2, 201 + n % 21}; };
  model.engine({shape(0)});
  for (std::int64_t n = 1; state.KeepRunning(); ++n)
    benchmark::DoNotOptimize(model.engine({shape(n)}).context());
}

void plan_layers(benchmark::State& state, const std::vector<Case>& cases) {
  while (state.KeepRunningBatch(std::ssize(cases))) {
    for (const Case& each : cases) benchmark::DoNotOptimize(make_program(each.operation, {}));
  }
}

/// A layer so small that the GPU keeps up with the host.
struct SmallLayer {
  Stream stream = setup().timer.stream();
  Engine engine{plan(parse_layers("Conv2d(8, 8, 1, bias=False)"), {1, 8, 2, 2}),
                {{"0.weight", seeded_tensor({8, 8, 1, 1}, 0)}}};
  Tensor x = upload(seeded_tensor({1, 8, 2, 2}, 1));
  Tensor y{engine.plan().outputs()[0]};

  /// The queue is drained off the clock, since a full one would make the host wait.
  template <class Call>
  void time(benchmark::State& state, const Call& call) const {
    call();
    for (int calls = 1; state.KeepRunning(); ++calls) {
      call();
      if (calls % 256 != 0) continue;
      state.PauseTiming();
      synchronize(stream);
      state.ResumeTiming();
    }
    synchronize(stream);
  }
};

void context_launch(benchmark::State& state) {
  const SmallLayer layer;
  Context context = layer.engine.context();
  layer.time(state, [&] { context.run({layer.x}, {layer.y}, layer.stream); });
}

/// The same kernel straight through the driver.
void bare_launch(benchmark::State& state) {
  const SmallLayer layer;
  Memory memory = layer.engine.state().memory();
  memory.buffers[0] = static_cast<char*>(layer.x.data);
  memory.buffers[1] = static_cast<char*>(layer.y.data);
  const DeviceScope scope(0);
  LaunchParameters parameters = layer.engine.state().launcher.parameters(0, memory);
  layer.time(state, [&] { parameters.launch(layer.stream, false); });
}

void one_call_launch(benchmark::State& state) {
  const SmallLayer layer;
  const Tensor w = upload(seeded_tensor({8, 8, 1, 1}, 0));
  layer.time(state, [&] { conv_into(layer.y, layer.x, w, nullptr, {}, layer.stream); });
}

}  // namespace

void add_host_benchmarks(std::span<const SuiteLayer> suite) {
  add("host/plan_a_layer", [cases = cases_of(suite)](auto& state) { plan_layers(state, cases); });
  add("host/plan_50_layers", plan_network);
  add("host/new_size_of_50_layers", new_size);
  add("host/bare_launch", bare_launch);
  add("host/context_launch", context_launch);
  add("host/one_call_launch", one_call_launch);
}

}  // namespace convolt::bench

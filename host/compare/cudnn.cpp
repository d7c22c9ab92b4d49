#include "host/compare/cudnn.hpp"

#include <algorithm>
#include <chrono>
#include <future>

#include "host/base/error.hpp"
#include "host/compare/cudnn_graph.hpp"
#include "host/compare/cudnn_legacy.hpp"

namespace convolt {
namespace {

using Seconds = std::chrono::duration<double>;

/// Enough for all but the FFT plans of the largest layers.
constexpr std::size_t max_workspace_bytes = std::size_t{16} << 30;

/// Not the wall clock's, so that a busy machine costs cuDNN no plans.
Seconds thread_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

Rotation filters_for(const Testbed& testbed, const cudnn::Layer& layer, Layout layout) {
  const int device = testbed.timer().device();
  if (layer.is_pool()) return {};
  const Tensor filter = upload({layer.w, testbed.filter().values}, layer.x.dtype, layout, device);
  return {filter.data, filter.bytes(), testbed.copies(), device};
}

std::shared_ptr<cudnnContext> make_handle(int device) {
  const SetupScope scope(device);
  cudnnHandle_t handle = nullptr;
  CONVOLT_CUDNN(cudnnCreate, &handle);
  return owned(handle, device, [](cudnnHandle_t old) { CONVOLT_CUDNN(cudnnDestroy, old); });
}

/// The graph API's plans for one operation, each once.
class GraphPlans {
 public:
  explicit GraphPlans(double compile_seconds)
      : compile_time_left_(std::make_shared<Seconds>(compile_seconds)) {}

  void add(const cudnn::Stage& stage, cudnnBackendHeurMode_t heuristic) try {
    const cudnn::Descriptor graph = operation_graph(stage.layer, stage.filter_layout, stage.handle.get());
    for (const cudnn::Config& config : configs_of(stage.layer, graph, heuristic, stage.handle.get())) {
      add(stage, config.name, [config, handle = stage.handle, left = compile_time_left_] {
        return build(config, handle.get(), *left);
      });
    }
  } catch (const MachineError& error) {
    // A heuristic may not know this kind of layer. Its reason is kept, in case no other does.
    add(stage, fmt::format("heuristic {}", static_cast<int>(heuristic)), [error]() -> Built { throw error; });
  }

  /// All of them, unless one is known to be the best.
  void build_now(const std::string& known) const {
    for (const Plan& plan : plans_) {
      if (known.empty() || plan.name == known) plan.built.wait();
    }
  }

  std::vector<Algorithm> algorithms(std::span<const cudnn::Stage> stages) const {
    std::vector<Algorithm> algorithms;
    for (const Plan& plan : plans_) {
      const cudnn::Stage& stage =
          *std::ranges::find(stages, plan.filter_layout, &cudnn::Stage::filter_layout);
      algorithms.push_back({plan.name, [stage, built = plan.built] {
                              return built.get() ? graph_runnable(stage, *built.get()) : Runnable{};
                            }});
    }
    return algorithms;
  }

 private:
  /// Nothing if the time to compile it has run out.
  using Built = std::optional<cudnn::Descriptor>;

  struct Plan {
    std::string name;
    Layout filter_layout;
    std::shared_future<Built> built;
  };

  void add(const cudnn::Stage& stage, const std::string& variant, const std::function<Built()>& make) {
    std::string name = stage.name("graph", variant);
    if (std::ranges::count(plans_, name, &Plan::name) == 0)
      plans_.push_back({std::move(name), stage.filter_layout, std::async(std::launch::deferred, make)});
  }

  static Built build(const cudnn::Config& config, cudnnHandle_t handle, Seconds& left) {
    if (config.compiles && left <= Seconds::zero()) return {};
    const Seconds start = thread_time();
    cudnn::Descriptor plan = execution_plan(config, handle);
    if (config.compiles) left -= thread_time() - start;
    return plan;
  }

  std::vector<Plan> plans_;
  std::shared_ptr<Seconds> compile_time_left_;
};

}  // namespace

std::string cudnn_version() {
  const std::size_t version = CONVOLT_SYMBOL(cudnn::library(), cudnnGetVersion)();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Verifier lenient(const Verifier& verifier, DType dtype) {
  return verifier.loosened(dtype == f32 ? 0x1p-15 : dtype == bf16 ? 0x1p-6 : 0x1p-9);
}

Cudnn::Cudnn(const Timer& timer, double compile_seconds, int operations_at_once)
    : device_(timer.device()), compile_seconds_(compile_seconds) {
  cudnn::library();
  if (is_simulator(timer.facts())) throw machine_error("cuDNN's kernels cannot run on the simulated GPU");
  while (std::ssize(handles_) < operations_at_once) handles_.push_back(make_handle(device_));
  const SetupScope scope(device_);
  std::size_t free = 0;
  std::size_t total = 0;
  CONVOLT_CUDA(cuMemGetInfo, &free, &total);
  workspace_ = DeviceBuffer(static_cast<std::int64_t>(std::min(free / 3, max_workspace_bytes)), device_);
}

std::shared_ptr<cudnnContext> Cudnn::idle_handle() const {
  const std::scoped_lock lock(mutex_);
  const auto idle =
      std::ranges::find_if(handles_, [](const auto& handle) { return handle.use_count() == 1; });
  return idle != handles_.end() ? *idle : handles_.emplace_back(make_handle(device_));
}

std::string Cudnn::missing_engines() const {
  const SetupScope scope(device_);
  return cudnn::missing_engines(idle_handle().get());
}

BaselinePlans Cudnn::plans(const Operation& operation, const std::string& known) const {
  const cudnn::Layer layer(operation);
  const SetupScope scope(device_);
  std::vector<cudnn::Stage> stages{{layer, operation.x_layout, idle_handle(), workspace_}};
  if (!layer.is_pool())
    stages.push_back({layer, operation.x_layout == nchw ? nhwc : nchw, stages[0].handle, workspace_});

  GraphPlans plans(compile_seconds_);
  for (const auto heuristic : cudnn::heuristics) {
    for (const cudnn::Stage& stage : stages) plans.add(stage, heuristic);
  }
  plans.build_now(known);
  return [plans, stages](const Testbed& testbed) {
    std::vector<cudnn::Stage> loaded = stages;
    for (cudnn::Stage& stage : loaded) stage.filters = filters_for(testbed, stage.layer, stage.filter_layout);
    std::vector<Algorithm> algorithms = plans.algorithms(loaded);
    for (const cudnn::Stage& stage : loaded)
      std::ranges::move(legacy_algorithms(stage), std::back_inserter(algorithms));
    return algorithms;
  };
}

}  // namespace convolt

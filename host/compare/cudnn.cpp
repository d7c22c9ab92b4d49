#include "host/compare/cudnn.hpp"

#include <algorithm>
#include <chrono>

#include "host/compare/cudnn_graph.hpp"
#include "host/compare/cudnn_legacy.hpp"
#include "host/shape/error.hpp"

namespace convolt {
namespace {

using Seconds = std::chrono::duration<double>;

/// Enough for all but the FFT plans of the largest layers.
constexpr std::size_t max_workspace_bytes = std::size_t{16} << 30;

Rotation filters_for(const Trial& trial, const cudnn::Layer& layer, Layout layout) {
  const int device = trial.timer().device();
  if (layer.is_pool()) return {nullptr, 0, 0, device};
  const Tensor filter = upload({layer.w, trial.filter().values}, layer.x.dtype, layout, device);
  return {filter.data, filter.bytes(), trial.copies(), device};
}

/// Collects the graph API's plans, each once.
class GraphPlans {
 public:
  GraphPlans(std::vector<Entrant>& entrants, double compile_seconds)
      : entrants_(entrants), compile_time_left_(std::make_shared<Seconds>(compile_seconds)) {}

  void add(const cudnn::Stage& stage, cudnnBackendHeurMode_t heuristic) try {
    const cudnn::Descriptor graph = operation_graph(stage.layer, stage.filter_layout, stage.handle.get());
    for (const cudnn::Config& config : configs_of(stage.layer, graph, heuristic, stage.handle.get())) {
      std::string name = stage.name("graph", config.name);
      if (std::ranges::count(entrants_, name, &Entrant::name) > 0) continue;
      entrants_.push_back({std::move(name), [stage, config, left = compile_time_left_] {
                             return prepare(stage, config, *left);
                           }});
    }
  } catch (const MachineError& error) {
    // A heuristic may not know this kind of layer. Its reason is kept, in case no other does.
    entrants_.push_back({stage.name("graph", fmt::format("heuristic {}", static_cast<int>(heuristic))),
                         [error]() -> Contender { throw error; }});
  }

 private:
  static Contender prepare(const cudnn::Stage& stage, const cudnn::Config& config, Seconds& left) {
    if (config.compiles && left <= Seconds::zero()) return {};
    const auto start = std::chrono::steady_clock::now();
    Contender contender = graph_contender(stage, config);
    if (config.compiles) left -= std::chrono::steady_clock::now() - start;
    return contender;
  }

  std::vector<Entrant>& entrants_;
  std::shared_ptr<Seconds> compile_time_left_;
};

}  // namespace

std::string cudnn_version() {
  const std::size_t version = CONVOLT_SYMBOL(cudnn::library(), cudnnGetVersion)();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Judge lenient(const Judge& judge, DType dtype) {
  return judge.loosened(dtype == f32 ? 0x1p-15 : dtype == bf16 ? 0x1p-6 : 0x1p-9);
}

Cudnn::Cudnn(const Timer& timer, double compile_seconds) : compile_seconds_(compile_seconds) {
  cudnn::library();
  if (is_simulator(timer.facts())) lack("cuDNN's kernels cannot run on the simulated GPU");
  const SetupScope scope(timer.device());
  cudnnHandle_t handle = nullptr;
  CONVOLT_CUDNN(cudnnCreate, &handle);
  handle_ = owned(handle, timer.device(), [](cudnnHandle_t old) { CONVOLT_CUDNN(cudnnDestroy, old); });
  CONVOLT_CUDNN(cudnnSetStream, handle, timer.stream());
  std::size_t free = 0;
  std::size_t total = 0;
  CONVOLT_CUDA(cuMemGetInfo, &free, &total);
  workspace_ =
      DeviceBuffer(static_cast<std::int64_t>(std::min(free / 3, max_workspace_bytes)), timer.device());
}

std::vector<Entrant> Cudnn::entrants(const Trial& trial) const {
  const cudnn::Layer layer(trial.operation());
  const SetupScope scope(trial.timer().device());
  const Layout own = trial.operation().x_layout;
  std::vector<cudnn::Stage> stages;
  for (const Layout layout : {own, own == nchw ? nhwc : nchw}) {
    if (stages.empty() || !layer.is_pool())
      stages.push_back({layer, layout, handle_, filters_for(trial, layer, layout), workspace_});
  }

  std::vector<Entrant> entrants;
  GraphPlans plans(entrants, compile_seconds_);
  for (const auto heuristic : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const cudnn::Stage& stage : stages) plans.add(stage, heuristic);
  }
  for (const cudnn::Stage& stage : stages)
    std::ranges::move(legacy_entrants(stage), std::back_inserter(entrants));
  return entrants;
}

}  // namespace convolt

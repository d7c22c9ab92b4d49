#include "host/compare/bench_setup.hpp"

#include "host/compare/captured_graph.hpp"

namespace convolt {
namespace {

/// Only a capture can record cuDNN's work, and convolt's is recorded alike.
Timer::Replay captured(int device, const std::function<void(Stream)>& enqueue, Stream stream) {
  // Another thread, building the next case's plans, could spoil one capture.
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      return [graph = CapturedGraph(device, enqueue, stream), stream] { graph.launch(stream); };
    } catch (const MachineError&) {  // NOLINT(bugprone-empty-catch): a lasting error comes back below.
    }
  }
  // Some of cuDNN's plans cannot be captured, and leaving them out would flatter us.
  return [enqueue, stream] { enqueue(stream); };
}

}  // namespace

BenchSetup::BenchSetup(int device, PlanOptions how) : timer(device, captured), options(std::move(how)) {
  options.device = timer.facts();
}

PreparedCase::PreparedCase(const BenchSetup& setup, const Region& region, std::string known)
    : data(std::make_shared<TestbedData>(region, Verifier::usual_budget)), known_plan(std::move(known)) {
  try {
    if (setup.cudnn) cudnn_plans = setup.cudnn->plans(region.operation(), known_plan);
  } catch (const InputError& error) {
    note = error.what();
  }
}

}  // namespace convolt

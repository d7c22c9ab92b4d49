#include "host/cli/campaign.hpp"

#include "host/compare/report.hpp"
#include "host/plan/plan.hpp"
#include "host/runtime/tuner.hpp"
#include "host/shape/error.hpp"

namespace convolt::cli {

Campaign::Campaign(const Arguments& arguments, std::string command, std::optional<int> gpu, Rival rival)
    : arguments_(arguments),
      job_(arguments, gpu ? std::optional(device_facts(*gpu)) : std::nullopt),
      weights_(job_.model && gpu ? std::optional(job_.weights(arguments)) : std::nullopt),
      session_(set_up(std::move(command), gpu, rival), arguments.results, arguments.budget) {
  if (!arguments.family_only) return;
  std::erase_if(job_.cases, [&](const Case& each) {
    return ranked_candidates(each.operation, job_.options).at(0).family != job_.options.family;
  });
}

Results Campaign::set_up(std::string command, std::optional<int> gpu, Rival rival) {
  Results fresh{.command = std::move(command), .device = "CPU", .family = job_.options.family};
  if (!gpu) return fresh;
  rig_.emplace(*gpu, job_.options);
  fresh.device = rig_->timer.facts().name;
  fresh.simulated = is_simulator(rig_->timer.facts());
  if (rival == Rival::none) return fresh;
  try {
    rig_->cudnn.emplace(rig_->timer, arguments_.cudnn_seconds);
    fresh.cudnn = cudnn_version();
  } catch (const MachineError& error) {
    if (rival == Rival::cudnn) lack("{}; --against reference does without it", error.what());
    fmt::print(stderr, "convolt: going on without cuDNN: {}\n", error.what());
  }
  return fresh;
}

void Campaign::each_layer(const LayerWork& work, bool tunes) {
  Session::Work all{.run = work, .tell = [](const Row& row, std::int64_t left) {
                      fmt::print(stderr, "[{} left] {}\n", left, to_line(row));
                    }};
  if (tunes) all.prepare = [this](const Case& each) { compile_shortlist(each.operation, rig_->options); };
  session_.run(job_.cases, all);
}

void Campaign::whole_network(void (*work)(const Rig&, const Plan&, const Weights&, Row&)) {
  if (!weights_ || results().pending > 0) return;
  const Program& program = job_.model->state().program;
  Row row{"network", "whole network", batch_of(program), mode_of(program, job_.options)};
  work(*rig_, *job_.model, *weights_, row);
  results().network = std::move(row);
  session_.save();
}

int Campaign::finish() {
  fmt::print("{}", arguments_.json ? to_json(results()) : to_table(results()));
  if (results().pending > 0) {
    fmt::print(stderr, "convolt: the budget is spent with {} cases left{}\n", results().pending,
               arguments_.results.empty() ? "" : "; the same command goes on from here");
  }
  return results().failed() ? 1 : 0;
}

int required_gpu(const Arguments& arguments) {
  if (arguments.device == "cpu") refuse("this needs a GPU, so --device cannot be cpu");
  // Where there is none, this says why.
  if (arguments.device == "auto") device_facts();
  return arguments.gpu().value();
}

}  // namespace convolt::cli

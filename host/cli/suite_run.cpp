#include "host/cli/suite_run.hpp"

#include <thread>

#include "host/base/error.hpp"
#include "host/compare/report.hpp"
#include "host/plan/plan.hpp"
#include "host/runtime/compiler.hpp"
#include "host/tune/choices.hpp"
#include "host/tune/tuner.hpp"

namespace convolt::cli {

SuiteRun::SuiteRun(const Arguments& arguments, const Kind& kind, std::optional<int> gpu)
    : arguments_(arguments),
      job_(arguments, gpu ? std::optional(device_facts(*gpu)) : std::nullopt, kind.fused),
      weights_(job_.model && gpu ? std::optional(job_.weights(arguments)) : std::nullopt) {
  std::erase_if(job_.cases, [&](const Case& each) {
    return arguments.family_only &&
           ranked_candidates(each.operation, job_.options).at(0).family != job_.options.family;
  });
  session_.emplace(set_up(kind, gpu), job_.cases,
                   Session::Options{arguments.results, arguments.budget, arguments.retry, job_.options});
  if (gpu) compile_ahead(kind.tunes);
}

Results SuiteRun::set_up(const Kind& kind, std::optional<int> gpu) {
  Results fresh{.command = kind.command, .device = "CPU", .family = job_.options.family};
  if (!gpu) return fresh;
  setup_.emplace(*gpu, job_.options);
  fresh.device = setup_->timer.facts().name;
  fresh.simulated = is_simulator(setup_->timer.facts());
  fresh.nvrtc = nvrtc_version();
  if (kind.baseline == BaselineKind::none) return fresh;
  try {
    setup_->cudnn =
        std::make_unique<Cudnn>(setup_->timer, arguments_.cudnn_seconds, Session::cases_in_flight());
    fresh.cudnn = cudnn_version();
  } catch (const MachineError& error) {
    if (kind.baseline == BaselineKind::cudnn)
      throw machine_error("{}; --against reference does without it", error.what());
    fmt::print(stderr, "convolt: going on without cuDNN: {}\n", error.what());
  }
  return fresh;
}

void SuiteRun::compile_ahead(bool tunes) {
  const std::span<const Case> cases = session_->left();
  const PlanOptions& options = setup_->options;
  // A shortlist has kernels enough for the threads of a process to fill three cores.
  const std::size_t cores = std::max(1U, std::thread::hardware_concurrency());
  compilers_.emplace(cases.size(), tunes ? (cores + 2) / 3 : cores, [&](std::size_t index) {
    if (tunes) {
      compile_shortlists(std::array{cases[index].region()}, options);
    } else {
      compile(kernels_of(make_program(cases[index].operation, options, remembered_choices(options))),
              options.device->arch);
    }
  });
}

void SuiteRun::each_layer(const std::function<Session::Measure(const Case&)>& prepare) {
  session_->run(
      {.prepare = prepare,
       .await_kernels =
           [this](std::size_t index) {
             if (compilers_) compilers_->await(index);
           },
       .tell = [](const Row& row,
                  std::int64_t left) { fmt::print(stderr, "[{} left] {}\n", left, to_line(row)); }});
  compilers_.reset();
}

void SuiteRun::whole_network(void (*work)(const BenchSetup&, const Plan&, const Weights&, Row&)) {
  if (!weights_ || results().pending > 0) return;
  const Program& program = job_.model->state().program;
  Row row{network_kind, network_name, batch_of(program), mode_of(program, job_.options)};
  work(*setup_, *job_.model, *weights_, row);
  results().network = std::move(row);
  session_->save();
}

int SuiteRun::finish() {
  fmt::print("{}", arguments_.json ? to_json(results()) : to_table(results()));
  if (results().pending > 0) {
    fmt::print(stderr, "convolt: the budget is spent with {} cases left{}\n", results().pending,
               arguments_.results.empty() ? "" : "; the same command goes on from here");
  }
  return results().failed() ? 1 : 0;
}

int required_gpu(const Arguments& arguments) {
  if (arguments.device == "cpu") throw input_error("this needs a GPU, so --device cannot be cpu");
  // Where there is none, this says why.
  if (arguments.device == "auto") device_facts();
  return arguments.gpu().value();
}

}  // namespace convolt::cli

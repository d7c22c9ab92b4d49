#include "host/compare/compiled.hpp"

#include <fmt/core.h>

#include "host/plan/ranges.hpp"
#include "host/runtime/compiler.hpp"
#include "host/runtime/launcher.hpp"
#include "host/tune/choices.hpp"

namespace convolt {
namespace {

class Batch {
 public:
  /// `row` names the program's launches, and if it has no name their layers do.
  void add(const Program& program, const Compiled& row, bool only_new = false) {
    arch_ = program.device.arch;
    for (const Launch& launch : program.setup) unlisted_.insert(launch.call.kernel);
    for (const Launch& launch : program.launches) {
      if (only_new && !unlisted_.insert(launch.call.kernel).second) continue;
      kernels_.push_back(launch.call.kernel);
      rows_.push_back({row.name.empty() ? launch.layer : row.name, row.batch, row.mode,
                       std::string(launch.family()), launch.candidate, launch.families});
    }
  }

  void add_unlisted(const Program& program) {
    for (Kernel& kernel : kernels_of(program)) unlisted_.insert(std::move(kernel));
  }

  std::vector<Compiled> finish() && {
    kernels_.insert(kernels_.end(), unlisted_.begin(), unlisted_.end());
    const std::vector<Binary> binaries = compile(kernels_, arch_);
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      rows_[i].registers = binaries[i].registers();
      rows_[i].spill_bytes = binaries[i].spill_bytes();
    }
    return std::move(rows_);
  }

 private:
  int arch_ = 0;
  std::vector<Kernel> kernels_;
  std::set<Kernel> unlisted_;
  std::vector<Compiled> rows_;
};

}  // namespace

std::vector<Compiled> compile_cases(std::span<const Case> cases, const PlanOptions& options) {
  Batch batch;
  for (const Case& each : cases)
    batch.add(make_program(each.operation, options), {each.name, each.batch(), each.mode()});
  return std::move(batch).finish();
}

std::vector<Compiled> compile_model(const Plan& plan, const PlanOptions& options) {
  Batch batch;
  const Program& program = plan.state().program;
  batch.add(program, {.batch = batch_of(program), .mode = mode_of(program, options)});
  if (const std::optional<Program> shared = program_of_class(plan, options)) batch.add_unlisted(*shared);
  return std::move(batch).finish();
}

std::vector<Compiled> compile_ranges(const Network& network, const std::vector<ShapeRange>& inputs,
                                     const PlanOptions& options, std::vector<std::string>& unshared) {
  Batch batch;
  unshared =
      plan_ranges(DynamicSizes(network, options), inputs, [&](const Graph& graph, const SizeClass* sizes) {
        Program program = make_program(graph, options, remembered_choices(options), sizes);
        batch.add(program, {.batch = batch_of(program), .mode = mode_of(program, options)}, true);
        return program;
      });
  return std::move(batch).finish();
}

}  // namespace convolt

#include "host/compare/compiled.hpp"

#include <fmt/core.h>

#include "host/runtime/compiler.hpp"

namespace convolt {
namespace {

class Batch {
 public:
  /// `row` names the program's launches, and if it has no name their layers do.
  void add(const Program& program, const Compiled& row) {
    arch_ = program.device.arch;
    for (const Launch& launch : program.setup) setup_.push_back(launch.call.kernel);
    for (const Launch& launch : program.launches) {
      kernels_.push_back(launch.call.kernel);
      rows_.push_back({row.name.empty() ? launch.layer : row.name, row.batch, row.mode,
                       std::string(launch.family()), launch.candidate, launch.families});
    }
  }

  std::vector<Compiled> finish() && {
    kernels_.insert(kernels_.end(), setup_.begin(), setup_.end());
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
  std::vector<Kernel> setup_;
  std::vector<Compiled> rows_;
};

}  // namespace

std::vector<Compiled> compile_cases(std::span<const Case> cases, const PlanOptions& options) {
  Batch batch;
  for (const Case& each : cases)
    batch.add(make_program(each.operation, options), {each.name, each.batch(), each.mode()});
  return std::move(batch).finish();
}

std::vector<Compiled> compile_model(const Program& program, const PlanOptions& options) {
  Batch batch;
  batch.add(program, {.batch = batch_of(program), .mode = mode_of(program, options)});
  return std::move(batch).finish();
}

}  // namespace convolt

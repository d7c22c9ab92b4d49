// What `check`, `bench` and `tune` share: a job, a GPU, and results that are kept as they come.
#pragma once

#include "host/cli/job.hpp"
#include "host/compare/bench_setup.hpp"
#include "host/compare/compile_pool.hpp"
#include "host/compare/session.hpp"

namespace convolt::cli {

enum class BaselineKind { none, cudnn, cudnn_if_there };

class SuiteRun {
 public:
  struct Kind {
    std::string command;
    BaselineKind baseline = BaselineKind::none;
    bool tunes = false;  ///< If not, only the kernels that an engine would take are compiled ahead.
    bool fused = false;  ///< Whether a model's cases are its launches as they run, or its layers alone.
  };

  /// With no `gpu` it has no set-up.
  SuiteRun(const Arguments& arguments, const Kind& kind, std::optional<int> gpu);

  const BenchSetup& setup() const { return *setup_; }
  Session& session() { return *session_; }
  Results& results() { return session_->results(); }

  void each_layer(const std::function<Session::Measure(const Case&)>& prepare);
  /// Only for a model on a GPU, and once all its layers are done.
  void whole_network(void (*work)(const BenchSetup&, const Plan&, const Weights&, Row&));
  /// Prints the results, and gives the exit status.
  int finish();

 private:
  Results set_up(const Kind& kind, std::optional<int> gpu);
  void compile_ahead(bool tunes);

  const Arguments& arguments_;
  Job job_;
  std::optional<Weights> weights_;
  std::optional<BenchSetup> setup_;
  std::optional<Session> session_;
  std::optional<CompilePool> compilers_;
};

/// That of `--device`, for a command that has no use for the CPU.
int required_gpu(const Arguments& arguments);

}  // namespace convolt::cli

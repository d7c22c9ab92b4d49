// What `check`, `bench` and `tune` share: a job, a GPU, and results that are kept as they come.
#pragma once

#include "host/cli/job.hpp"
#include "host/compare/rig.hpp"
#include "host/compare/session.hpp"

namespace convolt::cli {

enum class Rival { none, cudnn, cudnn_if_there };

class Campaign {
 public:
  /// With no `gpu` it has no rig.
  Campaign(const Arguments& arguments, std::string command, std::optional<int> gpu, Rival rival);

  const Rig& rig() const { return *rig_; }
  Results& results() { return session_.results(); }

  using LayerWork = std::function<void(const Case&, const Marshal&, Row&)>;
  /// With `tunes`, the next case's candidates are compiled meanwhile.
  void each_layer(const LayerWork& work, bool tunes);
  /// Only for a model on a GPU, and once all its layers are done.
  void whole_network(void (*work)(const Rig&, const Plan&, const Weights&, Row&));
  /// Prints the results, and gives the exit status.
  int finish();

 private:
  Results set_up(std::string command, std::optional<int> gpu, Rival rival);

  const Arguments& arguments_;
  Job job_;
  std::optional<Weights> weights_;
  std::optional<Rig> rig_;
  Session session_;
};

/// That of `--device`, for a command that has no use for the CPU.
int required_gpu(const Arguments& arguments);

}  // namespace convolt::cli

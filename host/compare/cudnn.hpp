// cuDNN as the baseline. It is loaded when first needed, and the library never calls it.
#pragma once

#include <mutex>

#include "host/tune/autotune.hpp"

struct cudnnContext;  // NOLINT(readability-identifier-naming): cuDNN's own name.

namespace convolt {

/// As "9.19.0". Throws MachineError if cuDNN is not installed.
std::string cudnn_version();

/// Holds cuDNN to a looser bound than convolt. Its Winograd, FFT and split sums are less exact by design, its
/// users get them, and so they count.
Verifier lenient(const Verifier& verifier, DType dtype);

/// An operation's plans, the likely winners first, set up to run on a testbed's tensors. Their names are the
/// same from run to run.
using BaselinePlans = std::function<std::vector<Algorithm>(const Testbed&)>;

class Baseline {
 public:
  virtual ~Baseline() = default;

  /// Builds the plans, in any thread and with no work on the GPU. If `known` names one, the others may be
  /// left until they are asked for. Throws InputError, saying why, if it cannot express the operation.
  virtual BaselinePlans plans(const Operation& operation, const std::string& known) const = 0;
  /// Which of its engines it cannot use on this machine, or nothing.
  virtual std::string missing_engines() const = 0;
};

class Cudnn : public Baseline {
 public:
  /// Throws MachineError if cuDNN cannot run on the timer's GPU. Plans that cuDNN compiles on demand are
  /// tried, best guess first, until they have taken `compile_seconds` for an operation.
  explicit Cudnn(const Timer& timer, double compile_seconds = 2, int operations_at_once = 1);

  /// Every plan of both its APIs, with the filter in either layout.
  BaselinePlans plans(const Operation& operation, const std::string& known) const override;
  std::string missing_engines() const override;

 private:
  std::shared_ptr<cudnnContext> idle_handle() const;

  int device_;
  double compile_seconds_;
  DeviceBuffer workspace_;
  mutable std::mutex mutex_;
  /// A handle serves one thread at a time, and making one waits for the whole GPU.
  mutable std::vector<std::shared_ptr<cudnnContext>> handles_;
};

}  // namespace convolt

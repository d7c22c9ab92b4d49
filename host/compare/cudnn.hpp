// cuDNN as a rival. It is loaded when first needed, and the library never calls it.
#pragma once

#include "host/runtime/race.hpp"

struct cudnnContext;  // NOLINT(readability-identifier-naming): cuDNN's own name.

namespace convolt {

/// As "9.19.0". Throws MachineError if cuDNN is not installed.
std::string cudnn_version();

/// Holds cuDNN to a looser bound than convolt. Its Winograd, FFT and split sums are less exact by design, its
/// users get them, and so they count.
Judge lenient(const Judge& judge, DType dtype);

class Cudnn {
 public:
  /// Throws MachineError if cuDNN cannot run on the timer's GPU. Plans that cuDNN compiles on demand are
  /// tried, best guess first, until they have taken `compile_seconds` for an operation.
  explicit Cudnn(const Timer& timer, double compile_seconds = 2);

  /// Every plan of both its APIs, with the filter in either layout, the likely winners first. Their names
  /// are the same from run to run. Throws InputError, saying why, if cuDNN cannot express the operation.
  std::vector<Entrant> entrants(const Trial& trial) const;

 private:
  std::shared_ptr<cudnnContext> handle_;
  DeviceBuffer workspace_;
  double compile_seconds_;
};

}  // namespace convolt

// Runs a planned Program on the CPU, to test rewrites, placement and the arena without compiling a kernel.
#pragma once

#include "host/plan/program.hpp"

namespace convolt::test {

/// Each launch is the reference's operator, reading and writing through the launch's own addresses, strides
/// and types. Memory starts as NaN, and so do a launch's output and workspace before it reads anything.
/// Throws Error for an access outside its buffer, or one less aligned than its view claims.
std::vector<HostTensor> run_on_host(const Program& program, const Weights& weights,
                                    std::span<const HostTensor> inputs);

}  // namespace convolt::test

// Runs a planned Program on the CPU, to test rewrites, placement and the arena without compiling a kernel.
#pragma once

#include "host/plan/program.hpp"

namespace convolt::test {

/// The reference computes each launch's region, reading and writing through its slots' addresses, strides
/// and types. Memory starts as NaN, and so do a launch's output and workspace before it reads anything.
/// Throws Error for an access outside its buffer, or one less aligned than its view claims.
std::vector<HostTensor> run_on_host(const Program& program, const Weights& weights,
                                    std::span<const HostTensor> inputs);

}  // namespace convolt::test

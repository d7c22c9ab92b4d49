#pragma once

#include "cuda/kernels/igemm/config.hpp"
#include "host/families/gemm.hpp"

namespace convolt {

/// Elements that one load of the input brings.
inline int load_vector(const IgemmConfig& config) {
  if (config.a_load == ALoad::gather) return 1;
  return config.a_load == ALoad::planes ? config.layer.x.vector
                                        : power_of_two_in(config.layer.in_channels, config.layer.x.vector);
}

inline bool loads_through_registers(const IgemmConfig& config) {
  return config.a_load == ALoad::gather || load_vector(config) * bytes_of(config.layer.x.type) < 4;
}

int igemm_registers(const IgemmConfig& config);

/// `k` is how much of K an average tile visits.
Work igemm_work(const Problem& problem, const IgemmConfig& config, Offset tiles, double k, int splits);

}  // namespace convolt

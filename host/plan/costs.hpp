// What a rewrite weighs its choices by, before anything is placed.
#pragma once

#include <map>

#include "convolt/plan_options.hpp"
#include "host/graph/graph.hpp"

namespace convolt {

/// In the cost model's microseconds.
class Costs {
 public:
  explicit Costs(const PlanOptions& options);

  /// Of a Conv node between channels-last tensors. Infinite if no family serves it.
  double of_layer(const Node& conv, const Shape& x, const Shape& w);
  /// Of a launch that only moves so many bytes.
  double of_pass(double bytes) const;
  /// What so many more bytes add to a launch.
  double of_traffic(double bytes) const { return of_pass(bytes) - of_pass(0); }

 private:
  DeviceFacts device_;
  std::string family_;
  std::map<std::string, double> layers_;
};

inline double bytes_in_memory(const Node& node) {
  return static_cast<double>(element_count(node.shape)) * element_bytes(node.type);
}

}  // namespace convolt

// What a rewrite weighs its choices by, before anything is placed.
#pragma once

#include <functional>
#include <map>

#include "convolt/plan_options.hpp"
#include "host/graph/graph.hpp"

namespace convolt {

/// What the rewrites of one graph found, by question.
using Answers = std::map<std::string, std::int64_t>;

/// Those of each twin of a class of sizes (size_class.hpp).
using Precedents = std::vector<Answers>;

/// In the cost model's microseconds.
class Costs {
 public:
  explicit Costs(const PlanOptions& options, const Precedents* precedents = nullptr);

  /// Whether to make a rewrite. In a class, every twin must allow it, and the first decides.
  bool decide(const std::string& question, const std::function<bool()>& is_cheaper);
  /// Whether a size is the same throughout the class.
  bool is_fixed(const std::string& question, std::int64_t size);
  const Answers& answers() const { return answers_; }

  /// Of a Conv node between channels-last tensors. Infinite if no family serves it.
  double of_layer(const Node& conv, const Shape& x, const Shape& w);
  /// Of a launch that only moves so many bytes.
  double of_pass(double bytes) const;
  /// What so many more bytes add to a launch.
  double of_traffic(double bytes) const { return of_pass(bytes) - of_pass(0); }

 private:
  /// A layer may ask the same several times.
  std::string numbered(const std::string& question) { return question + std::to_string(asked_[question]++); }

  DeviceFacts device_;
  std::string family_;
  std::map<std::string, double> layers_;
  const Precedents* precedents_;
  Answers answers_;
  std::map<std::string, int> asked_;
};

inline double bytes_in_memory(const Node& node) {
  return static_cast<double>(element_count(node.shape)) * element_bytes(node.type);
}

}  // namespace convolt

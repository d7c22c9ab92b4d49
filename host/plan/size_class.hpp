// Sizes that share their kernels.
//
// A class is told by a few twins: one network's graphs at some of its sizes. A node whose shape differs
// between them varies on those axes. Every choice is made for the first twin's sizes, and among configs that
// hold no size that varies, so it comes out the same for the whole class.
#pragma once

#include <mutex>

#include "host/families/family.hpp"
#include "host/plan/costs.hpp"

namespace convolt {

/// Candidates, cheapest first, with what they refer to.
struct Ranking {
  Candidates candidates;
  std::vector<std::shared_ptr<const void>> referred;

  template <class Value>
  const Value& keep(Value value) {
    const auto kept = std::make_shared<const Value>(std::move(value));
    referred.push_back(kept);
    return *kept;
  }
};

/// Threads may share it.
class SizeClass {
 public:
  /// The first twin has the typical sizes. The second is one step of each grain from it, and any other far.
  SizeClass(std::span<const Graph> twins, Layout input_layout, const PlanOptions& options);

  const Precedents& precedents() const { return precedents_; }
  /// For each node of a rewritten graph. One that no twin has is fixed.
  std::vector<Spreads> spreads_of(const Graph& graph) const;
  /// Ranks only once for each key, which is what makes a new size quick to plan.
  std::shared_ptr<const Ranking> ranking(const std::string& key,
                                         const std::function<void(Ranking&)>& rank) const;

 private:
  Precedents precedents_;
  std::map<std::string, std::vector<Shape>> shapes_;  ///< Of a node, in each twin that has it.
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<const Ranking>> rankings_;
};

/// Classes for a graph that cannot be had at sizes of our choosing, from the sizes that come. It has no lock.
class SizeHistory {
 public:
  SizeHistory() = default;
  SizeHistory(const SizeHistory&) = delete;
  SizeHistory& operator=(const SizeHistory&) = delete;

  /// Null for the first graph. The first of each factor of four in the inputs' size is typical of those to
  /// come.
  const SizeClass* class_of(const Graph& graph, Layout input_layout, const PlanOptions& options);

 private:
  std::optional<Graph> first_;
  std::map<int, SizeClass> classes_;
};

/// The class's, or a new one if there is no class.
std::shared_ptr<const Ranking> ranking_in(const SizeClass* sizes, const std::string& key,
                                          const std::function<void(Ranking&)>& rank);

/// The first of `preferred` and then the candidates that can run the subject, with its call. Unless sizes
/// vary, the subject is what was ranked.
std::pair<const Candidate*, Call> first_that_fits(const Candidates& candidates, const Candidate* preferred,
                                                  Subject subject, bool sizes_vary);

}  // namespace convolt

// A family is a folder in cuda/kernels/ and one here, and one row of the table in family.cpp.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <variant>

#include "host/cost/cost.hpp"
#include "host/families/call.hpp"
#include "host/families/problem.hpp"

namespace convolt {

struct Block;
struct Excitation;

/// What one launch runs: a layer, or a chain of them (chain.hpp).
using Subject = std::variant<const Problem*, const Block*, const Excitation*>;

/// One way to run a problem.
struct Candidate {
  std::string variant;  ///< Tells it from the family's others.
  double cost = 0;      ///< From `estimate`.
  /// Only the chosen candidate is built. It may refer to the Problem.
  std::function<Call()> build;
  /// The same kernel for other sizes of the class. Nothing where it cannot run those.
  std::function<std::optional<Call>(Subject)> build_for;
  std::shared_ptr<const Work> work;
  std::string_view family;

  std::string name() const { return std::string(family) + " " + variant; }
};

using Candidates = std::vector<Candidate>;

/// Null if none has that name.
const Candidate* find_candidate(const Candidates& candidates, std::string_view name);

/// What a family is asked for.
struct Request {
  const Problem& problem;
  const DeviceFacts& device;
  const CostWeights& weights;
  bool exhaustive = false;  ///< Every config that fits, and not a shortlist.
};

struct Family {
  std::string_view name;
  /// None, if it does not serve the problem.
  Candidates (*propose)(const Request& request);
  bool fuses_pools = false;
  bool fuses_norms = false;  ///< It takes moments and applies prologues.
};

std::span<const Family> families();

/// Those of chain.hpp, which serve no layer alone. They can be preferred and skipped like the others.
constexpr std::string_view chain_families[] = {"block", "excite"};

/// Throws InputError, listing the families, unless `name` is empty or names one.
void require_family(std::string_view name);

/// Those that CONVOLT_SKIP_FAMILIES lists.
std::set<std::string, std::less<>> skipped_families();

/// The cheapest first; those of `preferred` come before all others.
void sort_candidates(Candidates& candidates, std::string_view preferred);

/// The candidates that fit the device, sorted.
/// Skipped families have none, and a problem that only they serve is refused.
Candidates candidates_for(const Problem& problem, const DeviceFacts& device, std::string_view preferred = {});

/// All of one family's, in no order, whatever the weights: for fitting those, and for tests that name a
/// config.
Candidates every_candidate(const Problem& problem, const DeviceFacts& device, std::string_view family);

}  // namespace convolt

#include "host/families/family.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <ranges>
#include <sstream>

#include "host/base/error.hpp"
#include "host/base/settings.hpp"

namespace convolt {

using Proposer = Candidates(const Request&);
Proposer propose_igemm, propose_grouped, propose_stem, propose_patchify, propose_linear, propose_pool,
    propose_stencil, propose_toeplitz, propose_wgmma, propose_sliced, propose_col2im;

namespace {

Candidates ask(const Family& family, const Problem& problem, const DeviceFacts& device, bool exhaustive) {
  if (problem.pool.size() > 1 && !family.fuses_pools) return {};
  if ((problem.layer.takes_moments || problem.layer.has_prologue()) && !family.fuses_norms) return {};
  Candidates candidates =
      family.propose({problem, device, cost_weights(device.arch, family.name), exhaustive});
  for (Candidate& candidate : candidates) candidate.family = family.name;
  return candidates;
}

}  // namespace

std::span<const Family> families() {
  static constexpr Family table[] = {
      {.name = "igemm", .propose = propose_igemm, .fuses_pools = true},
      {.name = "grouped", .propose = propose_grouped, .fuses_pools = true},
      {.name = "stem", .propose = propose_stem, .fuses_pools = true},
      {.name = "patchify", .propose = propose_patchify},
      {.name = "linear", .propose = propose_linear},
      {.name = "pool", .propose = propose_pool},
      {.name = "stencil", .propose = propose_stencil},
      {.name = "toeplitz", .propose = propose_toeplitz},
      {.name = "wgmma", .propose = propose_wgmma, .fuses_norms = true},
      {.name = "sliced", .propose = propose_sliced},
      {.name = "col2im", .propose = propose_col2im},
  };
  return table;
}

const Candidate* find_candidate(const Candidates& candidates, std::string_view name) {
  if (name.empty()) return nullptr;
  const auto named = std::ranges::find(candidates, name, &Candidate::name);
  return named == candidates.end() ? nullptr : &*named;
}

void require_family(std::string_view name) {
  if (name.empty() || std::ranges::count(families(), name, &Family::name) != 0) return;
  if (std::ranges::count(chain_families, name) != 0) return;
  throw input_error("unknown family '{}'; choose from {}, {}", name,
                    fmt::join(families() | std::views::transform(&Family::name), ", "),
                    fmt::join(chain_families, ", "));
}

std::set<std::string, std::less<>> skipped_families() try {
  std::string list = setting("CONVOLT_SKIP_FAMILIES");
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  std::set<std::string, std::less<>> names(std::istream_iterator<std::string>(words), {});
  for (const std::string& name : names) require_family(name);
  return names;
} catch (const InputError& error) {
  throw input_error("CONVOLT_SKIP_FAMILIES: {}", error.what());
}

Candidates candidates_for(const Problem& problem, const DeviceFacts& device, std::string_view preferred) {
  const auto skipped = skipped_families();
  Candidates candidates;
  for (const Family& family : families()) {
    if (!skipped.contains(family.name))
      std::ranges::move(ask(family, problem, device, false), std::back_inserter(candidates));
  }
  if (candidates.empty() && !skipped.empty() && !problem.can_run_apart()) {
    throw input_error("CONVOLT_SKIP_FAMILIES leaves out {}, and no other family serves {}",
                      fmt::join(skipped, ", "), to_string(problem.operation));
  }
  sort_candidates(candidates, preferred);
  return candidates;
}

void sort_candidates(Candidates& candidates, std::string_view preferred) {
  std::ranges::stable_sort(candidates, {}, [&](const Candidate& candidate) {
    return std::pair(candidate.family != preferred, candidate.cost);
  });
}

Candidates every_candidate(const Problem& problem, const DeviceFacts& device, std::string_view family) {
  const auto named = std::ranges::find(families(), family, &Family::name);
  return named == families().end() ? Candidates{} : ask(*named, problem, device, true);
}

}  // namespace convolt

#include "tools/fit_costs/fit.hpp"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "host/base/error.hpp"

namespace convolt {
namespace {

// The loss is in logarithms of time. Its main term is the regret of a choice that picks each candidate with
// odds of exp(-estimate / temperature). Squared errors keep the model true of candidates that were not timed.
constexpr double temperature = 0.04;
constexpr double error_within_case = 1.5;
constexpr double error_of_case = 0.3;
// A weight is its prior times a factor for all kernels and one for its own. Each is pulled towards 1.
constexpr double pull_of_shared = 0.01;
constexpr double pull_of_own = 0.03;
constexpr int steps = 250;

/// The loss's derivative by the logarithm of each candidate's estimate.
std::vector<double> loss_slopes(const TimedCase& timed, const std::vector<double>& log_estimates) {
  const std::size_t count = log_estimates.size();
  const double least = std::ranges::min(log_estimates);
  std::vector<double> odds;
  double all_odds = 0;
  double expected = 0;
  double mean_error = 0;
  for (std::size_t i = 0; i < count; ++i) {
    all_odds += odds.emplace_back(std::exp((least - log_estimates[i]) / temperature));
    expected += odds[i] * std::log(timed.timings[i].us);
    mean_error += (log_estimates[i] - std::log(timed.timings[i].us)) / static_cast<double>(count);
  }
  std::vector<double> slopes;
  for (std::size_t i = 0; i < count; ++i) {
    const double log_us = std::log(timed.timings[i].us);
    const double errors =
        error_within_case * (log_estimates[i] - log_us - mean_error) + error_of_case * mean_error;
    slopes.push_back(odds[i] / all_odds * (expected / all_odds - log_us) / temperature +
                     2 * errors / static_cast<double>(count));
  }
  return slopes;
}

/// The loss's derivative by the logarithm of each weight.
WeightTable gradient(std::span<const TimedCase> cases, WeightTable table, const DeviceFacts& device) {
  constexpr double nudge = 1e-4;
  WeightTable slopes;
  for (const auto& [kernel, weights] : table) slopes[kernel].resize(weights.size());
  for (const TimedCase& timed : cases) {
    std::vector<double> estimates;
    std::vector<double> logarithms;
    for (const Timing& timing : timed.timings) {
      estimates.push_back(estimate(device, timing.work, table[timing.kernel]));
      logarithms.push_back(std::log(estimates.back()));
    }
    const std::vector<double> by_estimate = loss_slopes(timed, logarithms);
    for (std::size_t i = 0; i < estimates.size(); ++i) {
      CostWeights& weights = table[timed.timings[i].kernel];
      CostWeights& sums = slopes[timed.timings[i].kernel];
      for (std::size_t w = 0; w < weights.size(); ++w) {
        const double kept = std::exchange(weights[w], weights[w] * (1 + nudge));
        sums[w] +=
            by_estimate[i] * (estimate(device, timed.timings[i].work, weights) / estimates[i] - 1) / nudge;
        weights[w] = kept;
      }
    }
  }
  return slopes;
}

/// The logarithm of a factor, which Adam moves by steps that shrink to nothing.
class LogFactor {
 public:
  double value() const { return value_; }

  void descend(double slope, double pull, int step) {
    slope += 2 * pull * value_;
    momentum_ = std::lerp(momentum_, slope, 0.2);
    variance_ = std::lerp(variance_, slope * slope, greater(0.02, 1.0 / (step + 1)));
    value_ -= 0.06 * (steps - step) / steps * momentum_ / (std::sqrt(variance_) + 1e-9);
  }

 private:
  double value_ = 0;
  double momentum_ = 0;
  double variance_ = 0;
};

TimedCase timings_of(const Row& row, const Operation& operation, const DeviceFacts& device) {
  const Problem problem(region_of(operation));
  TimedCase timed{row.name, row.kind};
  std::map<std::string, Candidates> by_family;
  for (const Measurement& measured : row.candidates) {
    const auto [family, is_new] = by_family.try_emplace(family_of(measured.name));
    if (is_new) family->second = every_candidate(problem, device, family->first);
    const Candidate* candidate = find_candidate(family->second, measured.name);
    if (candidate && measured.finished())
      timed.timings.push_back({candidate->build().kernel.name, *candidate->work, measured.us});
  }
  return timed;
}

}  // namespace

std::vector<TimedCase> timed_cases(const Results& results, std::span<const SuiteLayer> suite,
                                   const DeviceFacts& device) {
  std::vector<TimedCase> cases;
  for (const Row& row : results.cases) {
    const auto layer = std::ranges::find_if(
        suite, [&](const SuiteLayer& each) { return each.name == row.name && each.kind == row.kind; });
    if (layer == suite.end()) continue;
    const Operation operation = layer->operation(row.batch, parse_mode(row.mode));
    if (row.id != row_for({row.kind, row.name, operation}).id) continue;
    if (TimedCase timed = timings_of(row, operation, device); !timed.timings.empty())
      cases.push_back(std::move(timed));
  }
  if (cases.empty()) throw input_error("the results have no case of this suite with a timed candidate");
  return cases;
}

WeightTable current_weights(int arch) {
  WeightTable table;
  for (const Family& family : families()) table[std::string(family.name)] = cost_weights(arch, family.name);
  return table;
}

WeightTable fit_weights(std::span<const TimedCase> cases, const DeviceFacts& device) {
  const CostWeights& priors = cost_weights(device.arch, {});
  WeightTable table;
  for (const TimedCase& timed : cases) {
    for (const Timing& timing : timed.timings) table[timing.kernel] = priors;
  }
  std::vector<LogFactor> shared(priors.size());
  std::map<std::pair<std::string, std::size_t>, LogFactor> own;
  for (int step = 0; step < steps; ++step) {
    const WeightTable slopes = gradient(cases, table, device);
    for (std::size_t w = 0; w < priors.size(); ++w) {
      double total = 0;
      for (const auto& [kernel, slope] : slopes) total += slope[w];
      shared[w].descend(total, pull_of_shared, step);
      for (const auto& [kernel, slope] : slopes) {
        LogFactor& factor = own[{kernel, w}];
        factor.descend(slope[w], pull_of_own, step);
        table[kernel][w] = priors[w] * std::exp(shared[w].value() + factor.value());
      }
    }
  }
  return table;
}

double regret(const TimedCase& timed, const WeightTable& table, const DeviceFacts& device) {
  const auto estimated = [&](const Timing& timing) {
    const auto weights = table.find(timing.kernel);
    return estimate(device, timing.work,
                    weights == table.end() ? cost_weights(device.arch, {}) : weights->second);
  };
  return std::ranges::min(timed.timings, {}, estimated).us /
         std::ranges::min(timed.timings, {}, &Timing::us).us;
}

std::string weights_file(int arch, const WeightTable& table, std::string_view source) {
  std::map<std::pair<int, std::string_view>, FittedWeights> rows;
  for (const FittedWeights& row : fitted_weights()) rows[{row.arch, row.kernel}] = row;
  for (const auto& [kernel, weights] : table) {
    FittedWeights& row = rows[{arch, kernel}] = {arch, kernel, source};
    for (std::size_t w = 0; w < weights.size(); ++w)
      row.values.emplace_back(cost_parameters()[w].first, weights[w]);
  }
  std::string text =
      "// Written by scripts/fit-costs. Each row: an architecture, a kernel, what was timed, the weights.\n";
  for (const auto& [key, row] : rows) {
    // Any character that could end a C++ string, or its line, is left out.
    std::string timed(row.source);
    std::erase_if(timed, [](char each) { return each < ' ' || each > '~' || each == '"' || each == '\\'; });
    text += fmt::format(R"({{{}, "{}", "{}", {{)", row.arch, row.kernel, timed);
    for (std::size_t w = 0; w < row.values.size(); ++w)
      text += fmt::format(R"({}{{"{}", {:.3g}}},)", w % 4 == 0 ? "\n  " : " ", row.values[w].first,
                          row.values[w].second);
    text += "\n}},\n";
  }
  return text;
}

}  // namespace convolt

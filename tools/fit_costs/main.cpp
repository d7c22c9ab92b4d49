// scripts/fit-costs runs this.
#include <fmt/core.h>

#include <cmath>

#include "host/base/error.hpp"
#include "host/io/file.hpp"
#include "tools/fit_costs/fit.hpp"

namespace convolt {
namespace {

constexpr std::size_t folds = 3;

/// Layers are dealt into folds, and the cases of each are judged by weights that were fitted to the others.
void print_regrets(const std::vector<TimedCase>& cases, const WeightTable& fitted,
                   const DeviceFacts& device) {
  std::map<std::string, std::size_t> fold_of;
  for (const TimedCase& timed : cases) fold_of.try_emplace(timed.layer, fold_of.size() % folds);
  std::vector<WeightTable> held_out;
  for (std::size_t fold = 0; fold < folds; ++fold) {
    std::vector<TimedCase> others = cases;
    std::erase_if(others, [&](const TimedCase& timed) { return fold_of[timed.layer] == fold; });
    held_out.push_back(fit_weights(others, device));
  }

  struct Sums {
    int cases = 0;
    double before = 0, held_out = 0, fitted = 0;
  };
  const WeightTable current = current_weights(device.arch);
  std::map<std::string, Sums> classes;
  for (const TimedCase& timed : cases) {
    if (timed.timings.size() == 1) continue;
    for (Sums* sums : {&classes[timed.kind], &classes["(all)"]}) {
      ++sums->cases;
      sums->before += std::log(regret(timed, current, device));
      sums->held_out += std::log(regret(timed, held_out[fold_of[timed.layer]], device));
      sums->fitted += std::log(regret(timed, fitted, device));
    }
  }
  fmt::print("The default's time over the fastest timed candidate's, as a geometric mean\n");
  fmt::print("{:<14}{:>7}{:>10}{:>10}{:>10}\n", "Class", "Cases", "Before", "Held out", "Fitted");
  for (const auto& [kind, sums] : classes) {
    const auto mean = [count = sums.cases](double sum) { return std::exp(sum / count); };
    fmt::print("{:<14}{:>7}{:>10.3f}{:>10.3f}{:>10.3f}\n", kind, sums.cases, mean(sums.before),
               mean(sums.held_out), mean(sums.fitted));
  }
}

void run(std::span<char*> arguments) {
  if (arguments.size() != 5) throw input_error("usage: fit_costs TABLE ARCH SUITE.csv RESULTS.json");
  const DeviceFacts device = typical_device(arguments[2]);
  const Results results = load_results(arguments[4]);
  if (results.simulated)
    throw input_error("{} is from the simulated GPU, whose times mean nothing", arguments[4]);
  const std::vector<TimedCase> cases = timed_cases(results, load_suite(arguments[3]), device);
  const WeightTable fitted = fit_weights(cases, device);
  write_file(arguments[1], weights_file(device.arch, fitted, results.device));
  print_regrets(cases, fitted, device);
}

}  // namespace
}  // namespace convolt

int main(int count, char** arguments) try {
  convolt::run({arguments, arguments + count});
} catch (const std::exception& error) {
  fmt::print(stderr, "fit_costs: {}\n", error.what());
  return 1;
}

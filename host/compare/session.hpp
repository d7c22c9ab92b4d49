// Works through cases within a time budget, and keeps the results in a file from which a later run goes on.
//
// A kernel that hangs or faults takes its process with it. So before each step, its name is written beside
// the results. A run that finds such a note records the step as a casualty, and does the case again without
// it. A family with several casualties is barred from all the cases that are left.
#pragma once

#include <chrono>
#include <limits>
#include <map>

#include "host/compare/results.hpp"

namespace convolt {

class Session {
 public:
  struct Options {
    std::filesystem::path file;  ///< May be empty.
    double budget_seconds = std::numeric_limits<double>::infinity();
    /// Forgets the casualties, and does again each case that failed or that a barred family would have run.
    bool retry = false;
    PlanOptions planning;
  };

  /// The part of a case that needs the GPU.
  using Measure = std::function<void(const StepGuard&, Row&)>;

  struct Work {
    /// The part that does not. Other threads call it for the next cases, while this one is on the GPU.
    std::function<Measure(const Case&)> prepare;
    /// Returns once the kernels of `left()[index]` are compiled.
    std::function<void(std::size_t index)> await_kernels;
    /// Hears of each finished row, and how many are left.
    std::function<void(const Row&, std::int64_t)> tell;
  };

  /// The most cases that are being prepared or measured at once.
  static int cases_in_flight();

  /// `fresh` says what is being measured, and where. From here on, this process plans without the barred
  /// families. Throws InputError if the file holds other results, or is a record that these have no place in.
  Session(Results fresh, std::span<const Case> cases, Options options);

  /// The cases that the results lack.
  std::span<const Case> left() const { return left_; }
  /// Does at least one of them, and starts none once the budget is spent.
  void run(const Work& work);
  /// Does other work that a kernel could take the process down in. Gives the message of its Error, if any.
  std::string attempt(const std::string& id, const std::function<void(const StepGuard&)>& work) const;
  void save() const;

  Results& results() { return results_; }

 private:
  void resume();
  void bar_families();
  void keep(Row row);
  void write_note(const Casualty& running) const;
  std::filesystem::path note_path() const { return options_.file.string() + ".running"; }

  Results results_;
  Options options_;
  std::vector<Case> left_;
  std::map<std::string, std::string> without_;  ///< `Row::without`, by id.
  bool died_unexplained_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace convolt

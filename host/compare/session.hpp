// Works through cases within a time budget, and keeps the results in a file from which a later run goes on.
//
// A kernel that hangs or faults takes its process with it. So before each step, its name is written beside
// the results. A run that finds such a note records the step as a casualty, and does the case again without
// it.
#pragma once

#include <chrono>

#include "host/compare/results.hpp"

namespace convolt {

class Session {
 public:
  struct Work {
    std::function<void(const Case&, const Marshal&, Row&)> run;
    /// Called in another thread for the next case, while this one is on the GPU.
    std::function<void(const Case&)> prepare;
    /// Hears of each finished row, and how many are left.
    std::function<void(const Row&, std::int64_t)> tell;
  };

  /// `fresh` says what is being measured, and where. `file` may be empty. Throws InputError if the file holds
  /// other results, or is a record that these have no place in.
  Session(Results fresh, std::filesystem::path file, double budget_seconds);

  /// Does at least one case that the results lack, and starts none once the budget is spent.
  void run(std::span<const Case> cases, const Work& work);
  void save() const;

  Results& results() { return results_; }

 private:
  Row attempt(const Case& each, const Work& work) const;
  void read_note();
  void write_note(const Casualty& running) const;
  std::filesystem::path note_path() const { return file_.string() + ".running"; }

  Results results_;
  std::filesystem::path file_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::duration<double> budget_;
};

}  // namespace convolt

#include "host/compare/session.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <future>
#include <set>
#include <thread>

#include "host/base/error.hpp"
#include "host/compare/background.hpp"
#include "host/families/family.hpp"
#include "host/io/file.hpp"

namespace convolt {
namespace {

namespace fs = std::filesystem;

/// Of a family, or else of a case. Each costs a start of the process, and a hang costs a wait too.
constexpr int max_casualties = 3;
/// The host holds some ten bytes for each input element of a case that is in flight.
constexpr std::int64_t max_elements_in_flight = std::int64_t{1} << 28;
/// scripts/gpu waits longer for a step of this name, which compiles.
constexpr const char* set_up_step = "its set-up";
constexpr const char* unexplained = "the process was stopped";

std::string describe(const Results& results) {
  return fmt::format("`{}{}` on {} {}{}", results.command,
                     results.family.empty() ? "" : " --family " + results.family, results.device,
                     results.cudnn.empty() ? "without cuDNN" : "with cuDNN " + results.cudnn,
                     results.nvrtc.empty() ? "" : ", by NVRTC " + results.nvrtc);
}

bool is_among_records(const fs::path& file) {
  const fs::path folder = fs::weakly_canonical(fs::absolute(file)).parent_path();
  return folder.filename() == "results" && folder.parent_path().filename() == "bench";
}

Casualty read_note(const fs::path& path) {
  std::string note = read_file(path);
  const auto take_line = [&] {
    std::string line = note.substr(0, note.find('\n'));
    note.erase(0, line.size() + 1);
    return line;
  };
  return {take_line(), take_line(), note};
}

bool is_of_a_family(const Casualty& casualty) {
  return std::ranges::count(families(), family_of(casualty.step), &Family::name) > 0;
}

}  // namespace

int Session::cases_in_flight() {
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / 2, 2, 8);
}

Session::Session(Results fresh, std::span<const Case> cases, Options options)
    : results_(std::move(fresh)), options_(std::move(options)) {
  if (!options_.file.empty() && results_.simulated && is_among_records(options_.file)) {
    throw input_error("{}: bench/results is for real GPUs, and these times would be the simulator's",
                      options_.file.string());
  }
  if (fs::exists(options_.file)) resume();

  std::set<std::string> taken;
  for (const Case& each : cases) {
    const std::string id = row_for(each).id;
    const auto row = std::ranges::find(results_.cases, id, &Row::id);
    if (row != results_.cases.end()) row->listed = each.listed;
    if (row != results_.cases.end() && options_.retry)
      row->retry = row->retry || row->failed() || !row->without.empty();
    if (taken.insert(id).second && (row == results_.cases.end() || row->retry)) left_.push_back(each);
  }
  results_.pending = std::ssize(left_);
  bar_families();
  save();
  if (!options_.file.empty()) fs::remove(note_path());
}

void Session::resume() {
  Results earlier = load_results(options_.file);
  // Either run may have had no NVRTC, and all its kernels in the cache.
  if (earlier.nvrtc.empty()) earlier.nvrtc = results_.nvrtc;
  if (results_.nvrtc.empty()) results_.nvrtc = earlier.nvrtc;
  if (describe(earlier) != describe(results_)) {
    throw input_error("{} holds {}, and this is {}; name another file", options_.file.string(),
                      describe(earlier), describe(results_));
  }
  results_ = std::move(earlier);
  if (fs::exists(note_path()))
    died_unexplained_ = results_.casualties.emplace_back(read_note(note_path())).message == unexplained;
  if (options_.retry) results_.casualties.clear();
}

void Session::bar_families() {
  std::map<std::string, int> counts;
  results_.barred.clear();
  for (const Casualty& casualty : results_.casualties) {
    if (is_of_a_family(casualty) && ++counts[family_of(casualty.step)] == max_casualties)
      results_.barred.push_back(family_of(casualty.step));
  }
  if (results_.barred.empty()) return;
  for (const Case& each : left_) {
    std::set<std::string_view> missed;
    for (const Ranked& candidate : ranked_candidates(each.operation, options_.planning)) {
      if (std::ranges::count(results_.barred, candidate.family) > 0) missed.insert(candidate.family);
    }
    without_[row_for(each).id] = fmt::format("{}", fmt::join(missed, ", "));
  }
  auto skipped = skipped_families();
  skipped.insert(results_.barred.begin(), results_.barred.end());
  setenv("CONVOLT_SKIP_FAMILIES", fmt::format("{}", fmt::join(skipped, ",")).c_str(), 1);
}

void Session::write_note(const Casualty& running) const {
  if (!options_.file.empty())
    write_file(note_path(), running.id + '\n' + running.step + '\n' + running.message);
}

void Session::save() const {
  if (!options_.file.empty()) write_file(options_.file, to_json(results_));
}

std::string Session::attempt(const std::string& id, const std::function<void(const StepGuard&)>& work) const {
  std::vector<Casualty> earlier = results_.casualties;
  std::erase_if(earlier, [&](const Casualty& casualty) { return casualty.id != id; });
  // Barring puts an end to a family's casualties, and the case may yet do without it.
  if (std::ranges::count(earlier, false, is_of_a_family) >= max_casualties) {
    return fmt::format("given up after {} hangs or faults; the last, in {}: {}", earlier.size(),
                       earlier.back().step, earlier.back().message);
  }

  Casualty running{id, set_up_step, unexplained};
  write_note(running);
  std::string message;
  try {
    work([&](const std::string& step) {
      running.step = step;
      write_note(running);
      return std::ranges::count(earlier, step, &Casualty::step) == 0;
    });
  } catch (const GpuLost& error) {
    running.message = error.what();
    write_note(running);
    throw;
  } catch (const Error& error) {
    message = error.what();
  }
  if (!options_.file.empty()) fs::remove(note_path());
  return message;
}

void Session::keep(Row row) {
  for (Measurement& measured : row.candidates) measured.run = nullptr;
  row.without = without_[row.id];
  std::erase_if(results_.cases, [&](const Row& earlier) { return earlier.id == row.id; });
  results_.cases.push_back(std::move(row));
  --results_.pending;
  save();
}

void Session::run(const Work& work) {
  const auto prepare_in_background = [&](const Case& each) {
    run_in_background();
    return work.prepare(each);
  };
  const auto most = static_cast<std::size_t>(cases_in_flight());
  const std::chrono::duration<double> budget(options_.budget_seconds);
  std::deque<std::future<Measure>> in_flight;
  std::int64_t elements = 0;
  for (std::size_t i = 0; i < left_.size() && (i == 0 || std::chrono::steady_clock::now() - start_ < budget);
       ++i) {
    // A crash while preparing a later case would be blamed on this one again, so those go one by one.
    const std::size_t end = std::min(left_.size(), i + (died_unexplained_ && i < most ? 1 : most));
    for (std::size_t next = i + in_flight.size(); next < end && elements < max_elements_in_flight; ++next) {
      in_flight.push_back(std::async(std::launch::async, prepare_in_background, std::cref(left_[next])));
      elements += element_count(left_[next].operation.x);
    }
    Row row = row_for(left_[i]);
    try {
      const std::string error = attempt(row.id, [&](const StepGuard& guard) {
        if (work.await_kernels) work.await_kernels(i);
        in_flight.front().get()(guard, row);
      });
      if (!error.empty()) row.error = error;
    } catch (const GpuLost& error) {
      throw machine_error("{} in {} at batch {}: {}", row.name, row.mode, row.batch, error.what());
    }
    in_flight.pop_front();
    elements -= element_count(left_[i].operation.x);
    keep(std::move(row));
    if (work.tell) work.tell(results_.cases.back(), results_.pending);
  }
}

}  // namespace convolt

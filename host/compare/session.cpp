#include "host/compare/session.hpp"

#include <algorithm>
#include <future>
#include <set>

#include "host/io/file.hpp"
#include "host/shape/error.hpp"

namespace convolt {
namespace {

namespace fs = std::filesystem;

/// Each costs a start of the process, and a hang costs a wait too.
constexpr int max_casualties = 3;

std::string describe(const Results& results) {
  return fmt::format("`{}{}` on {} {}", results.command,
                     results.family.empty() ? "" : " --family " + results.family, results.device,
                     results.cudnn.empty() ? "without cuDNN" : "with cuDNN " + results.cudnn);
}

bool is_among_records(const fs::path& file) {
  const fs::path folder = fs::weakly_canonical(fs::absolute(file)).parent_path();
  return folder.filename() == "results" && folder.parent_path().filename() == "bench";
}

}  // namespace

Session::Session(Results fresh, fs::path file, double budget_seconds)
    : results_(std::move(fresh)), file_(std::move(file)), budget_(budget_seconds) {
  if (file_.empty()) return;
  if (results_.simulated && is_among_records(file_))
    refuse("{}: bench/results is for real GPUs, and these times would be the simulator's", file_.string());
  if (fs::exists(file_)) {
    Results earlier = load_results(file_);
    if (describe(earlier) != describe(results_)) {
      refuse("{} holds {}, and this is {}; name another file", file_.string(), describe(earlier),
             describe(results_));
    }
    results_ = std::move(earlier);
    read_note();
  }
  save();
  fs::remove(note_path());
}

void Session::read_note() {
  if (!fs::exists(note_path())) return;
  std::string note = read_file(note_path());
  const auto take_line = [&] {
    std::string line = note.substr(0, note.find('\n'));
    note.erase(0, line.size() + 1);
    return line;
  };
  results_.casualties.push_back({take_line(), take_line(), note});
}

void Session::write_note(const Casualty& running) const {
  if (!file_.empty()) write_file(note_path(), running.id + '\n' + running.step + '\n' + running.message);
}

void Session::save() const {
  if (!file_.empty()) write_file(file_, to_json(results_));
}

Row Session::attempt(const Case& each, const Work& work) const {
  Row row = row_for(each);
  std::vector<Casualty> earlier = results_.casualties;
  std::erase_if(earlier, [&](const Casualty& casualty) { return casualty.id != row.id; });
  if (std::ssize(earlier) >= max_casualties) {
    row.error = fmt::format("given up after {} hangs or faults; the last, in {}: {}", earlier.size(),
                            earlier.back().step, earlier.back().message);
    return row;
  }

  Casualty running{row.id, "its set-up", "it hung, or the process was stopped"};
  write_note(running);
  const Marshal marshal = [&](const std::string& step) {
    running.step = step;
    write_note(running);
    return std::ranges::count(earlier, step, &Casualty::step) == 0;
  };
  try {
    work.run(each, marshal, row);
  } catch (const GpuLost& error) {
    running.message = error.what();
    write_note(running);
    lack("{} in {} at batch {}: {}", row.name, row.mode, row.batch, error.what());
  } catch (const Error& error) {
    row.error = error.what();
  }
  for (Lap& lap : row.candidates) lap.run = nullptr;
  return row;
}

void Session::run(std::span<const Case> cases, const Work& work) {
  std::set<std::string> done;
  for (const Row& row : results_.cases) done.insert(row.id);
  std::vector<const Case*> left;
  for (const Case& each : cases) {
    if (done.insert(row_for(each).id).second) left.push_back(&each);
  }
  results_.pending = std::ssize(left);
  save();
  for (std::size_t i = 0; i < left.size() && (i == 0 || std::chrono::steady_clock::now() - start_ < budget_);
       ++i) {
    std::future<void> ahead;
    if (work.prepare && i + 1 < left.size())
      ahead = std::async(std::launch::async, work.prepare, *left[i + 1]);
    results_.cases.push_back(attempt(*left[i], work));
    --results_.pending;
    save();
    if (!file_.empty()) fs::remove(note_path());
    if (work.tell) work.tell(results_.cases.back(), results_.pending);
  }
}

}  // namespace convolt

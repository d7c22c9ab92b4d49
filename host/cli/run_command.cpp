#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "host/base/error.hpp"
#include "host/base/printable.hpp"
#include "host/cli/feed.hpp"
#include "host/cli/progress.hpp"
#include "host/cli/schedule.hpp"
#include "host/engine/batches.hpp"
#include "host/import/weights.hpp"
#include "host/reference/evaluate.hpp"

namespace convolt::cli {
namespace {

class Classes {
 public:
  Classes(const Arguments& arguments, const Shape& scores)
      : count_(arguments.top > 0           ? arguments.top
               : arguments.outputs.empty() ? 5
                                           : 0),
        rows_(scores.empty() ? 0 : scores[0]) {
    if (count_ == 0) return;
    if (scores.size() < 2 || element_count(scores) != scores[0] * scores[1]) {
      throw input_error("the output is {}, which is not a score for each class; give --output to save it",
                        to_string(scores));
    }
    count_ = std::min(count_, scores[1]);
    if (arguments.labels.empty()) return;
    std::string text = read_text(arguments.labels);
    std::ranges::replace(text, '\r', '\n');
    std::istringstream lines(text);
    for (std::string line; std::getline(lines >> std::ws, line);)
      labels_.push_back(printable(line.substr(0, line.find_last_not_of(" \t") + 1), "\t"));
    if (std::ssize(labels_) != scores[1])
      throw input_error("{} names {} classes, and the model has {}", arguments.labels, labels_.size(),
                        scores[1]);
  }

  void print(const Feed& feed, std::span<const float> scores, std::int64_t classes) {
    for (; count_ > 0 && !scores.empty(); scores = scores.subspan(classes)) {
      std::vector<std::int64_t> order(classes);
      std::iota(order.begin(), order.end(), 0);
      // A NaN comes first, where it will be seen.
      std::ranges::partial_sort(order, order.begin() + count_, {}, [&](std::int64_t i) {
        return std::pair(std::isnan(scores[i]) ? -INFINITY : -scores[i], i);
      });
      fmt::print("{}:", printable(feed.name_of(sample_++, rows_)));
      for (const std::int64_t i : std::span(order).first(count_))
        fmt::print("  {} ({:.4g})", labels_.empty() ? std::to_string(i) : labels_[i], scores[i]);
      fmt::print("\n");
    }
  }

 private:
  std::int64_t count_;
  std::int64_t rows_;
  Words labels_;
  std::int64_t sample_ = 0;
};

/// One spelling for all the paths that lead to a file. A pipe may have none but its own.
std::filesystem::path resolved(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path plain = std::filesystem::weakly_canonical("." / path, error);
  return error ? path : plain;
}

std::vector<NpyWriter> open_outputs(const Arguments& arguments, const Schedule& schedule) {
  std::vector<NpyWriter> files;
  if (arguments.outputs.empty()) return files;
  const Words paths = in_order(arguments.outputs, names_of(schedule.graph.outputs), "--output");
  for (const std::string& path : paths) {
    if (std::ranges::count(paths, resolved(path), resolved) > 1)
      throw input_error("--output names {} twice", path);
    files.emplace_back(path, schedule.outputs[files.size()]);
  }
  return files;
}

}  // namespace

int run_command(const Arguments& arguments) {
  // Each batch would otherwise get fresh pages from the kernel, which takes longer than filling them.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);

  const Network network = arguments.network();
  const PlanOptions options = arguments.plan_options();
  const Feed feed(arguments, network);
  const Schedule schedule = schedule_for(network, feed.shapes(), arguments.batch);
  std::optional<Weights> given = arguments.given_weights();
  if (!given && std::ranges::any_of(schedule.graph.nodes, &Node::as<op::Weight>))
    throw input_error("the model has weights; give them with --weights");
  Weights weights = std::move(given).value_or(Weights{});
  require_weights(network, schedule.graph, weights, options.strict);
  Classes classes(arguments, schedule.outputs[0]);
  std::vector<NpyWriter> files = open_outputs(arguments, schedule);
  const std::optional<int> gpu = arguments.gpu();

  const Progress progress(schedule.batches);
  std::int64_t done = 0;
  const auto read = [&](std::int64_t batch) {
    return schedule.batches == 1 ? feed.read_all() : feed.read(batch * schedule.batch(), schedule.batch());
  };
  const auto write = [&](HostTensors outputs) {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      // The last batch was filled up with zeros.
      std::vector<float>& values = outputs[i].values;
      values.resize(
          std::min(std::ssize(values), element_count(schedule.outputs[i]) - done * std::ssize(values)));
      if (!files.empty()) files[i].append(values);
    }
    progress.clear();
    classes.print(feed, outputs[0].values, outputs[0].shape.size() < 2 ? 1 : outputs[0].shape[1]);
    progress.show(++done);
  };
  if (gpu) {
    const Model model(network, std::move(weights), options, *gpu);
    run_batches(model.engine(schedule.shapes), schedule.batches, read, write);
  } else {
    while (done < schedule.batches) write(evaluate(schedule.graph, read(done), weights, options.dtype));
  }
  for (NpyWriter& file : files) file.commit();
  return 0;
}

}  // namespace convolt::cli

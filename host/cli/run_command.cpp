#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "host/cli/feed.hpp"
#include "host/cli/progress.hpp"
#include "host/plan/analysis.hpp"
#include "host/plan/batching.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/batches.hpp"
#include "host/shape/error.hpp"
#include "host/shape/trace.hpp"

namespace convolt::cli {
namespace {

/// How the data goes through the network.
struct Schedule {
  std::vector<Shape> shapes;  ///< Of one batch.
  Graph graph;                ///< Likewise.
  std::int64_t batches = 1;
  std::int64_t samples = 0;  ///< In all, where there are several batches.

  std::int64_t batch() const { return shapes[0][0]; }

  Shape whole_output(std::size_t index) const {
    Shape shape = graph[graph.outputs[index].node].shape;
    if (batches > 1) shape[0] = shape[0] / batch() * samples;
    return shape;
  }
};

Schedule in_batches(const Network& network, std::vector<Shape> shapes, std::int64_t batch) {
  const std::int64_t samples = shapes[0][0];
  for (Shape& shape : shapes) shape[0] = batch;
  Graph graph = trace(network, shapes).graph;
  return {std::move(shapes), std::move(graph), (samples + batch - 1) / batch, samples};
}

/// As many samples as keep the largest tensor near 128 MB, spread evenly over the batches.
std::int64_t suitable_batch(const Graph& whole, std::int64_t samples) {
  const std::vector<bool> constant = constant_nodes(whole);
  std::int64_t largest = 1;
  for (NodeId id = 0; id < whole.size(); ++id)
    largest = std::max(largest, constant[id] ? 0 : element_count(whole[id].shape));
  const std::int64_t batches = (largest - 1) / (1 << 25) + 1;
  return (samples + batches - 1) / batches;
}

Schedule schedule_for(const Network& network, const std::vector<Shape>& shapes, std::int64_t asked) {
  const auto leads_alike = [&](const Shape& shape) { return !shape.empty() && shape[0] == shapes[0][0]; };
  const std::int64_t samples = !shapes.empty() && std::ranges::all_of(shapes, leads_alike) ? shapes[0][0] : 0;
  Schedule whole{shapes};
  try {
    whole.graph = trace(network, shapes).graph;
  } catch (const InputError&) {
    // A model that was exported for one batch size takes the data that many at a time.
    const std::optional<Sizes> own = samples > 0 ? network.inputs()[0].shape : std::nullopt;
    const std::int64_t fixed = own && !own->empty() && own->front().known() ? own->front().number() : 0;
    if (fixed < 1 || samples % fixed != 0) throw;
    Schedule pieces = in_batches(network, shapes, fixed);
    for (const Graph::Port& output : pieces.graph.outputs) {
      if (pieces.graph[output.node].shape.empty() || pieces.graph[output.node].shape[0] % fixed != 0) throw;
    }
    return pieces;
  }

  const std::int64_t batch = asked > 0 ? asked : suitable_batch(whole.graph, samples);
  if (batch >= samples) return whole;
  try {
    if (Schedule pieces = in_batches(network, shapes, batch); runs_in_pieces(whole.graph, pieces.graph))
      return pieces;
  } catch (const InputError&) {
    if (asked > 0) throw;
  }
  if (asked > 0)
    refuse("--batch {} would change the result: the model does not treat its first axis as separate samples",
           asked);
  return whole;
}

class Classes {
 public:
  Classes(const Arguments& arguments, const Shape& scores)
      : count_(arguments.top > 0           ? arguments.top
               : arguments.outputs.empty() ? 5
                                           : 0) {
    if (count_ == 0) return;
    if (scores.size() < 2 || element_count(scores) != scores[0] * scores[1]) {
      refuse("the output is {}, which is not a score for each class; give --output to save it",
             to_string(scores));
    }
    count_ = std::min(count_, scores[1]);
    if (arguments.labels.empty()) return;
    std::istringstream lines(read_text(arguments.labels));
    for (std::string line; std::getline(lines >> std::ws, line);)
      labels_.push_back(line.substr(0, line.find('\r')));
    if (std::ssize(labels_) != scores[1])
      refuse("{} names {} classes, and the model has {}", arguments.labels, labels_.size(), scores[1]);
  }

  void print(const Feed& feed, std::span<const float> scores, std::int64_t classes) {
    for (; count_ > 0 && !scores.empty(); scores = scores.subspan(classes)) {
      std::vector<std::int64_t> order(classes);
      std::iota(order.begin(), order.end(), 0);
      // A NaN comes first, where it will be seen.
      std::ranges::partial_sort(order, order.begin() + count_, {}, [&](std::int64_t i) {
        return std::pair(std::isnan(scores[i]) ? -INFINITY : -scores[i], i);
      });
      fmt::print("{}:", feed.name_of(sample_++));
      for (const std::int64_t i : std::span(order).first(count_))
        fmt::print("  {} ({:.4g})", labels_.empty() ? std::to_string(i) : labels_[i], scores[i]);
      fmt::print("\n");
    }
  }

 private:
  std::int64_t count_;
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
    if (std::ranges::count(paths, resolved(path), resolved) > 1) refuse("--output names {} twice", path);
    files.emplace_back(path, schedule.whole_output(files.size()));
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
  const std::optional<Weights> given = arguments.given_weights();
  if (!given && std::ranges::any_of(schedule.graph.nodes, &Node::as<op::Weight>))
    refuse("the model has weights; give them with --weights");
  const Weights none;
  const Weights& weights = given ? *given : none;
  Classes classes(arguments, schedule.whole_output(0));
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
          std::min(std::ssize(values), element_count(schedule.whole_output(i)) - done * std::ssize(values)));
      if (!files.empty()) files[i].append(values);
    }
    progress.clear();
    classes.print(feed, outputs[0].values, outputs[0].shape.size() < 2 ? 1 : outputs[0].shape[1]);
    progress.show(++done);
  };
  if (gpu) {
    run_batches(Engine(plan(network, schedule.shapes, options), weights, *gpu), schedule.batches, read,
                write);
  } else {
    while (done < schedule.batches) write(evaluate(schedule.graph, read(done), weights, options.dtype));
  }
  for (NpyWriter& file : files) file.commit();
  return 0;
}

}  // namespace convolt::cli

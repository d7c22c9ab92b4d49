// Runs ONNX models for the tests in this folder. It first prints the importer's operators, and then answers
// each line of JSON with one. Elements travel as the bits of floats.
#include <nlohmann/json.hpp>

#include <bit>
#include <iostream>
#include <numeric>
#include <random>

#include "convolt/files.hpp"
#include "host/graph/typing.hpp"
#include "host/import/onnx/schedule.hpp"
#include "host/plan/lower.hpp"
#include "host/plan/rewrites.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/host_executor.hpp"

namespace convolt {
namespace {

using nlohmann::json;

/// How many launches take statistics of chunks, multiply batches of two activations, and hold a chain.
HostTensor rare_launches(const Program& program) {
  HostTensor counts{{3}, {0, 0, 0}};
  for (const Launch& launch : program.launches) {
    const Region::Operator& head = launch.region.operators[0];
    const auto* conv = head.as<op::Conv>();
    if (head.as<op::Statistics>()) ++counts.values[0];
    if (conv && conv->groups > 1 && head.shape.size() == 2) ++counts.values[1];
    if (launch.region.is_chain) ++counts.values[2];
  }
  return counts;
}

/// How many launches take a norm's moments, and how many have a prologue.
HostTensor fused_norms(const Program& program) {
  HostTensor counts{{2}, {0, 0}};
  for (const Launch& launch : program.launches) {
    if (launch.region.takes_moments) ++counts.values[0];
    if (launch.region.prologue) ++counts.values[1];
  }
  return counts;
}

/// One for each rewrite that changes the graph, at about its place among the others.
HostTensor rewrites_reached(const Graph& traced, const PlanOptions& options) {
  HostTensor reached;
  Graph graph = fold_zero_padding(hoist_maps(fuse_norms(assign_types(traced, options.dtype))));
  const auto note = [&](bool changed) { reached.values.push_back(changed ? 1 : 0); };
  const auto go_on_with = [&](Graph next) {
    note(!std::ranges::equal(graph.nodes, next.nodes, [](const Node& a, const Node& b) {
      return a.op.index() == b.op.index() && a.inputs == b.inputs;
    }));
    graph = std::move(next);
  };
  const auto layers = [&] { return std::ranges::count_if(graph.nodes, is_window_op); };

  Costs costs(options);
  const auto before = layers();
  go_on_with(fold_upsampling(graph, costs));
  // A fold adds the layer that sums weights, and that of a concatenation's part one more.
  note(std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return layers() > before + 1 && node.as<op::Map>() && node.inputs.size() == 2 &&
           std::ranges::all_of(node.inputs, [&](NodeId id) { return graph[id].as<op::Conv>() != nullptr; });
  }));
  go_on_with(trim_filters(graph, costs));
  graph = fuse_maps(std::move(graph));
  for (const auto pass :
       {weigh_in_reduction, store_activated, join_slices, distribute_maps, order_for_shuffles})
    go_on_with(pass(graph));
  go_on_with(pad_in_place(graph, costs));
  reached.shape = {std::ssize(reached.values)};
  return reached;
}

/// The program again, as if in a class. Its twins may match no node or the wrong one, so results must be
/// right whatever is said to vary.
Program with_any_spreads(const Program& fixed, const PlanOptions& options, unsigned seed) {
  const auto views = [&](const std::vector<Port>& ports) {
    std::vector<View> all;
    all.reserve(ports.size());
    for (const Port& port : ports)
      all.push_back({port.shape, port.strides, stored_as(port.dtype), fixed.alignment});
    return all;
  };
  Program program{fixed.graph, fixed.device, fixed.alignment, fixed.inputs, fixed.outputs};
  std::mt19937 random(seed);
  std::map<std::pair<std::size_t, Offset>, Spread> by_size;
  std::vector<Spreads> spreads(program.graph.size());
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    for (const Offset size : program.graph[id].shape) {
      const Offset grain = std::gcd(size, Offset{1} << random() % 4);
      const Spread drawn{grain << random() % 7, grain};
      const std::size_t axis = spreads[id].size();
      const bool varies = random() % 8 < (axis == 1 ? 1U : 6U);
      const Spread usual = by_size.try_emplace({axis, size}, varies ? drawn : Spread{}).first->second;
      spreads[id].push_back(seed % 2 == 0 || random() % 4 > 0 ? usual : varies ? drawn : Spread{});
    }
  }
  Placements placements = place(program.graph, views(fixed.inputs), views(fixed.outputs));
  placements.spread(program.graph, std::move(spreads));
  lower(program, placements, {options, {}});
  return program;
}

struct Loaded {
  std::vector<HostTensor> inputs;
  Graph graph;
  Weights weights;

  explicit Loaded(const json& request) {
    std::vector<Shape> shapes;
    for (const json& given : request.at("inputs")) {
      HostTensor& input =
          inputs.emplace_back(HostTensor{shapes.emplace_back(given.at("shape").get<Shape>())});
      for (const json& bits : given.at("bits"))
        input.values.push_back(std::bit_cast<float>(bits.get<unsigned>()));
    }
    const auto path = request.at("model").get<std::string>();
    graph = trace(load_network(path), shapes).graph;
    weights = load_weights(path);
  }

  std::vector<HostTensor> run(const json& how) const {
    const auto text = [&](const char* key) { return how.at(key).get<std::string>(); };
    PlanOptions options{.dtype = parse_dtype(text("dtype")),
                        .layout = parse_layout(how.value("layout", "nchw")),
                        .output_layout = parse_layout(how.value("output_layout", "nchw")),
                        .alignment = how.value("alignment", 16),
                        .device = text("on") == "kernels" ? device_facts() : typical_device("sm_90")};
    // Small tensors then get the rewrites that only large ones pay for.
    if (how.value("slow_memory", false)) options.device->memory_bytes_per_us = 1;
    if (text("on") == "rewrites") return {rewrites_reached(graph, options)};
    if (text("on") == "reference") return evaluate(graph, inputs, weights, options.dtype);
    Program program = make_program(graph, options);
    if (const unsigned seed = how.value("spreads", 0U); seed > 0)
      program = with_any_spreads(program, options, seed);
    if (text("on") == "launches") return {rare_launches(program)};
    if (text("on") == "norms") return {fused_norms(program)};
    if (text("on") == "count") return {{{}, {static_cast<float>(program.launches.size())}}};
    return text("on") == "kernels" ? run_guarded(make_engine(program, weights), inputs)
                                   : test::run_on_host(program, weights, inputs);
  }
};

/// The outputs of each run, up to the text of an error.
json answer(const json& request) {
  json results = json::array();
  try {
    const Loaded model(request);
    for (const json& how : request.at("runs")) {
      json outputs = json::array();
      for (const HostTensor& output : model.run(how)) {
        std::vector<unsigned> bits(output.values.size());
        std::ranges::transform(output.values, bits.begin(), std::bit_cast<unsigned, float>);
        outputs.push_back({{"shape", output.shape}, {"bits", bits}});
      }
      results.push_back(std::move(outputs));
    }
  } catch (const Error& error) {
    results.push_back(error.what());
  }
  return results;
}

}  // namespace
}  // namespace convolt

int main() try {
  std::cout << nlohmann::json(convolt::onnx::operator_types()) << '\n';
  for (std::string line; std::getline(std::cin, line);)
    std::cout << convolt::answer(nlohmann::json::parse(line)) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Runs ONNX models for random_graphs_test.py. It first prints the importer's operators, and then answers each
// line of JSON with one. Elements travel as the bits of floats.
#include <nlohmann/json.hpp>

#include <bit>
#include <iostream>

#include "convolt/files.hpp"
#include "host/import/onnx/schedule.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/host_executor.hpp"

namespace convolt {
namespace {

using nlohmann::json;

/// How many launches take statistics of chunks, and how many multiply batches of two activations.
HostTensor rare_launches(const Program& program) {
  HostTensor counts{{2}, {0, 0}};
  for (const Launch& launch : program.launches) {
    const Region::Operator& head = launch.region.operators[0];
    const auto* conv = head.as<op::Conv>();
    if (head.as<op::Statistics>()) ++counts.values[0];
    if (conv && conv->groups > 1 && head.shape.size() == 2) ++counts.values[1];
  }
  return counts;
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
    const PlanOptions options{.dtype = parse_dtype(text("dtype")),
                              .layout = parse_layout(text("layout")),
                              .output_layout = parse_layout(text("output_layout")),
                              .alignment = how.at("alignment").get<int>(),
                              .device = text("on") == "kernels" ? device_facts() : typical_device("sm_90")};
    if (text("on") == "reference") return evaluate(graph, inputs, weights, options.dtype);
    const Program program = make_program(graph, options);
    if (text("on") == "launches") return {rare_launches(program)};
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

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
#include "host/shape/trace.hpp"
#include "tests/support/host_executor.hpp"

namespace convolt {
namespace {

using nlohmann::json;

std::vector<HostTensor> outputs_for(const json& request) {
  std::vector<HostTensor> inputs;
  std::vector<Shape> shapes;
  for (const json& given : request.at("inputs")) {
    HostTensor& input = inputs.emplace_back(HostTensor{shapes.emplace_back(given.at("shape").get<Shape>())});
    for (const json& bits : given.at("bits"))
      input.values.push_back(std::bit_cast<float>(bits.get<unsigned>()));
  }
  const auto text = [&](const char* key) { return request.at(key).get<std::string>(); };
  const Graph graph = trace(load_network(text("model")), shapes).graph;
  const Weights weights = load_weights(text("model"));
  const PlanOptions options{.dtype = parse_dtype(text("dtype")),
                            .layout = parse_layout(text("layout")),
                            .output_layout = parse_layout(text("output_layout")),
                            .alignment = request.at("alignment").get<int>(),
                            .device = text("on") == "kernels" ? device_facts() : typical_device("sm_90")};
  if (text("on") == "reference") return evaluate(graph, inputs, weights, options.dtype);
  const Program program = make_program(graph, options);
  return text("on") == "kernels" ? run_guarded(make_engine(program, weights), inputs)
                                 : test::run_on_host(program, weights, inputs);
}

json answer(const std::string& request) try {
  json outputs = json::array();
  for (const HostTensor& output : outputs_for(json::parse(request))) {
    std::vector<unsigned> bits(output.values.size());
    std::ranges::transform(output.values, bits.begin(), std::bit_cast<unsigned, float>);
    outputs.push_back({{"shape", output.shape}, {"bits", bits}});
  }
  return {{"outputs", outputs}};
} catch (const Error& error) {
  return {{"error", error.what()}};
}

}  // namespace
}  // namespace convolt

int main() try {
  std::cout << nlohmann::json(convolt::onnx::operator_types()) << '\n';
  for (std::string line; std::getline(std::cin, line);) std::cout << convolt::answer(line) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

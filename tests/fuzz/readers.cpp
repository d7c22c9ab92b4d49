// libFuzzer's entry to the reader that CONVOLT_FUZZ names. Any bytes must give a result or an InputError.
#include <algorithm>
#include <cstdlib>

#include "host/compare/suite.hpp"
#include "host/import/onnx/model.hpp"
#include "host/import/onnx/onnx.hpp"
#include "host/io/npy.hpp"
#include "host/io/safetensors.hpp"
#include "host/reference/evaluate.hpp"
#include "host/summary/trace.hpp"
#include "tests/fuzz/protobuf.hpp"

namespace convolt {
namespace {

template <class Action>
void allowing_refusal(Action&& action) {
  try {
    action();
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
}

/// Back ends trust a graph that traces, so a small one is run too.
void trace_and_run(const Network& network, const std::vector<Shape>& shapes) {
  const Graph graph = trace(network, shapes).graph;
  const auto is_large = [](Shape shape) {
    std::erase(shape, 0);
    return element_count(shape) > 2000;
  };
  if (graph.size() > 200 || std::ranges::any_of(graph.nodes, is_large, &Node::shape)) return;
  std::vector<HostTensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const Graph::Port& port : graph.inputs) inputs.push_back(seeded_tensor(graph[port.node].shape, 0));
  evaluate(graph, inputs, seeded_weights(graph, 0));
}

void read_onnx(std::string_view bytes) {
  onnx::Model model = onnx::parse_model(bytes, "no such folder");
  allowing_refusal([&] { onnx_weights(model); });
  const Network network = import_onnx(std::move(model));
  allowing_refusal([&] { to_string(summarize(network)); });
  std::vector<Shape> shapes;
  for (const Network::Input& input : network.inputs()) {
    Shape& shape = shapes.emplace_back();
    for (const Size& size : input.shape.value_or(Sizes{})) shape.push_back(size.known() ? size.number() : 2);
  }
  trace_and_run(network, shapes);
}

void read_layers(std::string_view text) {
  const Network network = parse_layers(text);
  Shape shape{1, 4};
  for (int rank = 3; rank <= 5; ++rank) {
    shape.push_back(rank + 1);
    Sizes letters = to_sizes(shape);
    letters[2] = letter("L");
    allowing_refusal([&] { to_string(summarize(network, letters)); });
    allowing_refusal([&] { trace_and_run(network, {shape}); });
  }
}

const std::map<std::string, void (*)(std::string_view)> readers{
    {"layers", read_layers},
    {"npy", [](std::string_view bytes) { NpyArray(bytes).read(); }},
    {"onnx", read_onnx},
    {"safetensors", [](std::string_view bytes) { parse_safetensors(bytes); }},
    {"suite", [](std::string_view text) { parse_suite(text); }},
};

std::string chosen_reader() {
  const char* name = std::getenv("CONVOLT_FUZZ");
  return name ? name : "onnx";
}

}  // namespace
}  // namespace convolt

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  if (convolt::chosen_reader() != "onnx" || seed % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::mt19937 random(seed);
  return convolt::test::mutate_message({data, size}, random).copy(data, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto read = convolt::readers.at(convolt::chosen_reader());
  convolt::allowing_refusal([&] { read({data, size}); });
  return 0;
}

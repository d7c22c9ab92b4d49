// libFuzzer's entry to the reader that CONVOLT_FUZZ names. Any bytes must give a result or an InputError.
#include <algorithm>
#include <array>
#include <cctype>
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

void read_source(std::string_view text) {
  const Network network = parse_layers(text);
  std::vector<Shape> shapes;
  for (const Network::Input& input : network.inputs()) {
    Shape& shape = shapes.emplace_back();
    for (const Size& size : input.shape.value_or(Sizes{1, 3, 16, 16}))
      shape.push_back(size.known() ? size.number() : 8);
  }
  trace_and_run(network, shapes);
}

const std::map<std::string, void (*)(std::string_view)> readers{
    {"layers", read_layers}, {"npy", [](std::string_view bytes) { NpyArray(bytes).read(); }},
    {"onnx", read_onnx},     {"safetensors", [](std::string_view bytes) { parse_safetensors(bytes); }},
    {"source", read_source}, {"suite", [](std::string_view text) { parse_suite(text); }},
};

/// Puts a word of the text in place of another, or a line in another place, so that most of it stays Python.
std::string mutate_source(std::string text, std::mt19937& random) {
  const bool by_line = random() % 3 == 0;
  const auto part = [&] {
    const auto is_inside = [&](unsigned char c) {
      return by_line ? c != '\n' : std::isalnum(c) != 0 || c == '_';
    };
    std::size_t start = random() % text.size();
    std::size_t end = start;
    while (start > 0 && is_inside(text[start - 1])) --start;
    while (end < text.size() && is_inside(text[end])) ++end;
    return std::pair(start, end - start);
  };
  constexpr std::array odd{"0",     "-1",  "None", "[]", "()",     "x",      "self",
                           "2**40", "0.5", "''",   "{}", "[x, x]", "unknown"};
  const auto [start, length] = part();
  const auto [from, count] = part();
  return text.replace(
      start, length,
      !by_line && random() % 2 == 0 ? odd.at(random() % odd.size()) : text.substr(from, count));
}

std::string chosen_reader() {
  const char* name = std::getenv("CONVOLT_FUZZ");
  return name ? name : "onnx";
}

}  // namespace
}  // namespace convolt

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  const std::string reader = convolt::chosen_reader();
  if ((reader != "onnx" && reader != "source") || size == 0 || seed % 8 == 0)
    return LLVMFuzzerMutate(data, size, max_size);
  std::mt19937 random(seed);
  if (reader == "source") return convolt::mutate_source({data, size}, random).copy(data, max_size);
  return convolt::test::mutate_message({data, size}, random).copy(data, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto read = convolt::readers.at(convolt::chosen_reader());
  convolt::allowing_refusal([&] { read({data, size}); });
  return 0;
}

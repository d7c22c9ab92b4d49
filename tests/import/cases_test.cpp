// Layer lists against what PyTorch and Keras gave for them: the files in tests/data/cases.
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <fstream>
#include <random>

#include "convolt/engine.hpp"
#include "host/import/source/tokens.hpp"
#include "host/reference/evaluate.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace convolt {
namespace {

using Json = nlohmann::json;

std::vector<Json> read_cases(const std::string& name) {
  std::ifstream file(test::source_path("tests/data/cases/" + name));
  std::vector<Json> cases;
  for (std::string line; std::getline(file, line);) cases.push_back(Json::parse(line));
  return cases;
}

/// JSON has no NaN or infinity, so those are strings.
HostTensor tensor_of(const Json& shape, const Json& values) {
  HostTensor tensor{shape.get<Shape>()};
  for (const Json& value : values) {
    tensor.values.push_back(value.is_string() ? std::stof(value.get<std::string>()) : value.get<float>());
  }
  return tensor;
}

Network network_of(const Json& row) {
  return parse_layers(row["layers"].get<std::string>(), parse_dialect(row["dialect"].get<std::string>()));
}

Weights weights_of(const Json& row) {
  Weights weights;
  const Json listed = row.value("weights", Json::object());
  for (const auto& [name, weight] : listed.items())
    weights[name] = tensor_of(weight["shape"], weight["values"]);
  return weights;
}

void expect_values(const HostTensor& actual, const Json& row) {
  const HostTensor expected = tensor_of(row["output"], row["y"]);
  ASSERT_EQ(actual.shape, expected.shape);
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    const float want = expected.values[i];
    const float got = actual.values[i];
    if (std::isfinite(want)) {
      ASSERT_NEAR(got, want, 1e-5 * std::fmax(1, std::abs(want))) << "element " << i;
    } else {
      ASSERT_TRUE(std::isnan(want) ? std::isnan(got) : got == want) << "element " << i << " is " << got;
    }
  }
}

void check_case(const Json& row) {
  SCOPED_TRACE(row["layers"].get<std::string>() + " on " + row["input"].dump());
  const auto input = row["input"].get<Shape>();
  if (row.contains("error")) {
    EXPECT_THROW(trace(network_of(row), {input}), InputError);
    return;
  }
  Trace traced;
  ASSERT_NO_THROW(traced = trace(network_of(row), {input}));
  EXPECT_EQ(to_shape(traced.summary.outputs[0].shape), row["output"].get<Shape>());
  EXPECT_EQ(traced.summary.params.number(), row["params"].get<std::int64_t>());
  if (row.contains("mult_adds")) {
    EXPECT_EQ(traced.summary.mult_adds.number(), row["mult_adds"].get<std::int64_t>());
  }
  EXPECT_EQ(to_string(summarize(network_of(row), to_sizes(input)).mult_adds),
            to_string(traced.summary.mult_adds));
  if (row.contains("x")) {
    expect_values(evaluate(traced.graph, std::array{tensor_of(row["input"], row["x"])}, weights_of(row))[0],
                  row);
  }
}

void check_file(const std::string& name, std::size_t at_least) {
  const std::vector<Json> cases = read_cases(name);
  ASSERT_GE(cases.size(), at_least);
  for (const Json& row : cases) check_case(row);
}

TEST(Cases, Shapes) { check_file("shapes.jsonl", 520); }
TEST(Cases, Edges) { check_file("edges.jsonl", 59); }
TEST(Cases, TorchLayers) { check_file("torch_layers.jsonl", 60); }
TEST(Cases, KerasLayers) { check_file("keras_layers.jsonl", 80); }

void check_on_gpu(const std::string& name, std::size_t at_least) {
  std::vector<Json> cases = read_cases(name);
  std::erase_if(cases, [](const Json& row) { return !row.contains("x"); });
  ASSERT_GE(cases.size(), at_least);
  for (const Json& row : cases) {
    SCOPED_TRACE(row["layers"].get<std::string>());
    const Engine engine(plan(network_of(row), row["input"].get<Shape>()), weights_of(row));
    expect_values(engine.run(std::array{tensor_of(row["input"], row["x"])})[0], row);
  }
}

TEST(CasesOnGpu, Edges) { check_on_gpu("edges.jsonl", 30); }
TEST(CasesOnGpu, TorchLayers) { check_on_gpu("torch_layers.jsonl", 60); }
TEST(CasesOnGpu, KerasLayers) { check_on_gpu("keras_layers.jsonl", 80); }

// Each gives PyTorch's shape and values, or asks for an argument that printing hid.
TEST(Cases, AsTorchPrintsThem) {
  for (const Json& row : read_cases("torch_layers.jsonl")) {
    const auto text = row["printed"].get<std::string>();
    SCOPED_TRACE(text);
    const auto input = row["input"].get<Shape>();
    try {
      const Summary summary = summarize(parse_layers(text), to_sizes(input));
      EXPECT_EQ(to_shape(summary.outputs[0].shape), row["output"].get<Shape>());
      const Graph graph = trace(parse_layers(text), {input}).graph;
      expect_values(evaluate(graph, std::array{tensor_of(input, row["x"])}, weights_of(row))[0], row);
    } catch (const InputError&) {
      const bool hides_bias = row["layers"].get<std::string>().ends_with("bias=False)");
      EXPECT_TRUE(test::throws([] { throw; }, {hides_bias ? "'0.bias'" : "print(model) does not show"}));
    }
  }
}

TEST(Cases, DialectIsInferred) {
  for (const Json& row : read_cases("shapes.jsonl")) {
    if (row.contains("error")) continue;
    const auto text = row["layers"].get<std::string>();
    const Summary summary = summarize(parse_layers(text), to_sizes(row["input"].get<Shape>()));
    EXPECT_EQ(to_shape(summary.outputs[0].shape), row["output"].get<Shape>()) << text;
  }
}

/// `text` with one of its words, most often a number, changed to an awkward one.
std::string mistyped(std::string text, std::mt19937& random) {
  constexpr std::array words{"0",    "1",      "2",    "-1", "-7",   "2**31",  "2**62",       "1e300",
                             "0.5",  "k",      "None", "()", "(1,)", "(2, 0)", "((1, 2), 3)", "'same'",
                             "True", "ReLU()", "(",    ")",  ",",    "=",      "*",           ""};
  const std::vector<source::Token> tokens = source::tokenize(text);
  const source::Token* token = &tokens[random() % tokens.size()];
  for (int tries = 0; tries < 8 && token->kind != source::Token::Kind::number; ++tries)
    token = &tokens[random() % tokens.size()];
  return text.replace(token->source.data() - text.data(), token->source.size(),
                      words[random() % words.size()]);
}

TEST(Cases, MistypedOnesRunOrAreRefused) {
  std::vector<Json> cases = read_cases("torch_layers.jsonl");
  for (const char* name : {"keras_layers.jsonl", "edges.jsonl"})
    std::ranges::move(read_cases(name), std::back_inserter(cases));
  int ran = 0;
  for (unsigned seed = 0; seed < 20'000; ++seed) {
    std::mt19937 random(seed);
    const Json& row = cases[random() % cases.size()];
    auto text = row["layers"].get<std::string>();
    auto shape = row["input"].get<Shape>();
    if (seed % 4 != 0) text = mistyped(text, random);
    if (seed % 4 < 2) shape[random() % shape.size()] = static_cast<std::int64_t>(random() % 4);
    if (seed % 8 == 0) shape.resize(random() % 7, 2);
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + text + " on " + to_string(shape));
    Trace traced;
    try {
      traced = trace(parse_layers(text), {shape});
    } catch (const InputError&) {
      continue;
    }
    const auto is_small = [](const Node& node) {
      return element_count(node.shape) < 4096 &&
             std::ranges::all_of(node.shape, [](auto size) { return size < 4096; });
    };
    if (!std::ranges::all_of(traced.graph.nodes, is_small)) continue;
    const auto y =
        evaluate(traced.graph, std::array{seeded_tensor(shape, seed)}, seeded_weights(traced.graph, seed));
    ASSERT_EQ(y[0].shape, to_shape(traced.summary.outputs[0].shape));
    ++ran;
  }
  EXPECT_GT(ran, 2000);
}

}  // namespace
}  // namespace convolt

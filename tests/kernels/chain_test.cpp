// The block and excite families.
#include <cmath>

#include "host/graph/activations.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"
#include "tests/support/host_executor.hpp"
#include "tests/support/kernels.hpp"
#include "tests/support/scoped_variable.hpp"

namespace convolt::test {
namespace {

/// Builds a graph, a layer after the last.
struct Stack {
  explicit Stack(const Shape& x) { last = input(x); }

  NodeId input(const Shape& shape) {
    graph.inputs.push_back({"x" + std::to_string(graph.size()), graph.add({op::Input{}, {}, shape})});
    return graph.size() - 1;
  }
  NodeId weight(const Shape& shape) {
    return graph.add({op::Weight{"w" + std::to_string(graph.size())}, {}, shape});
  }
  Shape shape() const { return graph[last].shape; }
  Shape per_channel() const {
    Shape sizes(shape().size() - 1, 1);
    sizes[0] = shape()[1];
    return sizes;
  }

  Stack& map(const Expression& expression, std::vector<NodeId> others = {}) {
    others.insert(others.begin(), last);
    last = graph.add({op::Map{expression}, others, shape()});
    return *this;
  }
  Stack& bias() { return map(operand(0) + operand(1), {weight(per_channel())}); }

  Stack& conv(std::int64_t channels, std::int64_t kernel, const ConvOptions& options) {
    Shape w(shape().size(), kernel);
    w[0] = channels;
    w[1] = shape()[1] / options.groups;
    const Operation operation = conv_operation(shape(), w, options, f32, nchw);
    last = graph.add({*operation.conv(), {last, weight(w)}, operation.y});
    return *this;
  }
  Stack& pointwise(std::int64_t channels) { return conv(channels, 1, {}); }
  Stack& depthwise(std::int64_t kernel, std::int64_t stride, std::int64_t padding) {
    return conv(shape()[1], kernel, {.stride = stride, .padding = padding, .groups = shape()[1]});
  }

  /// Each is exact on small integers, and turns a zero of the padding into something else.
  Stack& any_epilogue(Dice& dice) {
    const Expression x = operand(0);
    switch (dice.between(0, 3)) {
      case 0:
        return bias().map(activation::clip(x, 0.0, 6.0));
      case 1:
        return map(activation::clip(x * operand(1) + operand(2), -2.0, 5.0),
                   {weight(per_channel()), weight(per_channel())});
      case 2:
        return map(activation::clip(x + 3.0, operand(1), 4.0), {weight({})});
      default:
        return bias().map(activation::leaky_relu(x, 0.5));
    }
  }

  Stack& squeeze_and_excite(std::int64_t hidden) {
    const NodeId wide = last;
    Shape means = per_channel();
    means.insert(means.begin(), shape()[0]);
    last = graph.add({op::Pool{.mode = op::Pool::Mode::average_inside, .adaptive = true}, {wide}, means});
    pointwise(hidden).bias().map(activation::silu(operand(0)));
    pointwise(means[1]).bias().map(activation::sigmoid(operand(0)));
    return map(operand(0) * operand(1), {std::exchange(last, wide)});
  }

  Graph done() {
    graph.outputs = {{"y", last}};
    return graph;
  }

  Graph graph;
  NodeId last;
};

PlanOptions chained(DType dtype = f16) { return {.dtype = dtype, .layout = nhwc, .family = "block"}; }

/// The same candidate for the same number, whenever it is asked.
Chooser nth_candidate(std::int64_t number) {
  return [number](const Problem&, const Candidates& candidates) {
    return candidates[0].family == "block" ? Chosen{&candidates[number % candidates.size()]} : Chosen{};
  };
}

Chooser candidate_having(std::string words) {
  return [words = std::move(words)](const Problem&, const Candidates& candidates) {
    const auto found = std::ranges::find_if(
        candidates, [&](const Candidate& each) { return each.variant.find(words) != std::string::npos; });
    return found == candidates.end() ? Chosen{} : Chosen{&*found};
  };
}

/// Each launch's name has its words, and the results are the reference's.
Result runs_as(const Graph& graph, const std::vector<std::string>& launches, const PlanOptions& options,
               const Chooser& choose = {}, double tolerance = 0) {
  const Program program = make_program(graph, on_device(options), choose);
  std::string names;
  bool same = program.launches.size() == launches.size();
  for (std::size_t i = 0; i < program.launches.size(); ++i) {
    names += " [" + program.launches[i].candidate + "]";
    same = same && program.launches[i].candidate.find(launches[i]) != std::string::npos;
  }
  if (!same) return testing::AssertionFailure() << "the launches are" << names;
  return matches_reference(graph, options, tolerance, choose)
         << names << " on " << to_string(graph[graph.inputs[0].node].shape);
}

TEST(Chains, BlocksEqualTheReferenceOnRandomShapes) {
  Dice dice;
  for (int i = 0; i < Dice::cases(6); ++i) {
    const bool expands = i % 3 != 1;
    const bool projects = i % 3 != 2;
    const std::int64_t kernel = dice.pick({2, 3, 3, 5});
    Shape x{dice.between(1, 2), 8 * dice.between(1, 5), dice.between(5, 19), dice.between(5, 19)};
    if (dice.chance(0.15)) x.pop_back();
    Stack stack(x);
    if (expands) stack.pointwise(8 * dice.between(2, 17)).any_epilogue(dice);
    stack.depthwise(kernel, dice.between(1, 2),
                    dice.pick({kernel / 2, kernel / 2, kernel - 1, std::int64_t{0}}));
    stack.any_epilogue(dice);
    if (projects) {
      stack.pointwise(8 * dice.between(1, 9)).bias();
      stack.map(operand(0) + operand(1), {stack.input(stack.shape())});
    }
    PlanOptions options = chained(dice.pick({f16, bf16}));
    if (projects) options.output_layout = dice.pick({nhwc, nhwc, nchw});
    // On few multiprocessors, a small layer gets the tiles that a large one would.
    options.device = device_facts();
    options.device->multiprocessors = dice.pick({1, 4, 132});
    const std::string name =
        std::string(expands ? "block expand+" : "block ") + (projects ? "depthwise+project" : "depthwise ");
    ASSERT_TRUE(runs_as(stack.done(), {name}, options, nth_candidate(dice.between(0, 999))));
  }
}

Graph inverted_residual(const Shape& x, std::int64_t wide) {
  const Expression relu6 = activation::clip(operand(0), 0.0, 6.0);
  Stack stack(x);
  stack.pointwise(wide).bias().map(relu6).depthwise(3, 1, 1).bias().map(relu6);
  return stack.pointwise(x[1]).bias().map(operand(0) + operand(1), {0}).done();
}

TEST(Chains, BlocksShareATilesChannelsUnevenly) {
  EXPECT_TRUE(
      runs_as(inverted_residual({1, 40, 7, 7}, 104), {"split 3"}, chained(), candidate_having("split 3")));
}

TEST(Chains, WgmmaExpandsASliceAheadThroughARingOfStages) {
  if (device_facts().arch != 90) GTEST_SKIP() << "this needs sm_90";
  PlanOptions options = chained();
  options.device = device_facts();
  options.device->multiprocessors = 1;
  const std::string words = "stages 2 split 1 wgmma";
  EXPECT_TRUE(runs_as(inverted_residual({2, 40, 9, 10}, 408), {words}, options, candidate_having(words)));
}

TEST(Chains, ANanStaysInItsWindowAndAClampTakesAnInfinity) {
  // The last slice overhangs the 24 channels, and there its zero weights meet the infinity.
  const Graph graph = inverted_residual({1, 8, 9, 9}, 24);
  Dice dice;
  Weights weights = seeded_weights(graph, 1);
  for (auto& [name, weight] : weights)
    std::ranges::generate(weight.values, [&] { return dice.pick({-1.0F, 1.0F}); });
  HostTensor x = dice.integers({1, 8, 9, 9});
  x.values[10] = NAN;
  x.values[3 * 81 + 60] = INFINITY;
  const HostTensor expected = evaluate(graph, {&x, 1}, weights, f16)[0];
  ASSERT_EQ(std::ranges::count_if(expected.values, [](float value) { return std::isnan(value); }), 9 * 8);
  const Program program = make_program(graph, on_device(chained()));
  ASSERT_EQ(program.launches.size(), 1);
  EXPECT_TRUE(is_close(run_guarded(make_engine(program, weights), {&x, 1})[0], expected, 0));
}

TEST(Chains, AGateGoesIntoThePointwiseLayerAfterIt) {
  Dice dice;
  for (int i = 0; i < Dice::cases(2); ++i) {
    const Shape x{2, 8 * dice.between(1, 20), dice.between(2, 15), dice.between(2, 15)};
    Stack stack(x);
    stack.map(operand(1) * operand(0), {stack.input({2, x[1], 1, 1})})
        .pointwise(8 * dice.between(1, 12))
        .bias();
    EXPECT_TRUE(runs_as(stack.done(), {"gate+project"}, chained(i % 2 == 0 ? f16 : bf16),
                        nth_candidate(dice.between(0, 999))));
  }
}

TEST(Chains, SqueezeAndExcitationTakesOneLaunchOfItsOwn) {
  Dice dice;
  for (int i = 0; i < Dice::cases(2); ++i) {
    Stack stack({2, 24, dice.between(5, 23), dice.between(5, 23)});
    if (i % 2 == 0) stack.pointwise(8 * dice.between(3, 20)).bias().map(activation::silu(operand(0)));
    stack.depthwise(3, dice.between(1, 2), 1).bias().map(activation::hard_swish(operand(0)));
    const Graph graph = stack.squeeze_and_excite(dice.between(1, 40)).pointwise(16).done();
    EXPECT_TRUE(runs_as(graph, {"depthwise+sums", "excite", "gate+project"}, chained(),
                        nth_candidate(dice.between(0, 999)), 2e-3));
  }
}

TEST(Chains, AnExcitationTakesTheMeansOfAnyTensor) {
  const Graph graph = Stack({3, 40, 6, 7}).squeeze_and_excite(10).done();
  EXPECT_TRUE(runs_as(graph, {"excite", ""}, chained(bf16), {}, 1e-2));
}

TEST(Chains, TheCostModelJoinsThemUnlessAFamilyIsAskedForOrSkipped) {
  const Graph graph = inverted_residual({32, 24, 56, 56}, 144);
  const auto launches = [&](const char* arch, const char* family = "", DType dtype = f16) {
    return make_program(graph,
                        {.dtype = dtype, .layout = nhwc, .family = family, .device = typical_device(arch)})
        .launches.size();
  };
  for (const char* arch : {"sm_80", "sm_90", "sm_120"}) EXPECT_EQ(launches(arch), 1) << arch;
  EXPECT_EQ(launches("sm_90", "stencil"), 3);
  EXPECT_EQ(launches("sm_90", "", f32), 3);
  const ScopedVariable skipped("CONVOLT_SKIP_FAMILIES", "block");
  EXPECT_EQ(launches("sm_90"), 3);
}

TEST(Chains, AWideTensorThatIsAnOutputIsStillWritten) {
  Stack stack({1, 8, 6, 6});
  const NodeId wide = stack.pointwise(32).last;
  Graph graph = stack.depthwise(3, 1, 1).pointwise(8).done();
  graph.outputs.push_back({"wide", wide});
  const Program program = make_program(graph, chained());
  ASSERT_EQ(program.launches.size(), 2);
  const Weights weights = seeded_weights(graph, 1);
  const HostTensor x = Dice().integers({1, 8, 6, 6});
  for (const int i : {0, 1})
    EXPECT_TRUE(
        is_close(run_on_host(program, weights, {&x, 1})[i], evaluate(graph, {&x, 1}, weights, f16)[i], 2e-3));
}

}  // namespace
}  // namespace convolt::test

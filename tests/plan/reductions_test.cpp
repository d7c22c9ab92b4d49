// Norms, softmaxes and global pools whose rows are spread over blocks, and those whose rows stay in
// registers.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "host/graph/activations.hpp"
#include "host/graph/single_op.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"
#include "tests/support/host_executor.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

/// Builds a graph of one input and one output.
struct Sketch {
  explicit Sketch(const Shape& shape) {
    graph.inputs = {{"x", graph.add({op::Input{}, {}, shape, "x"})}};
    graph.outputs = {{"y", 0}};
  }

  NodeId add(Op op, std::vector<NodeId> inputs, Shape shape) {
    return graph.outputs[0].node = graph.add({std::move(op), std::move(inputs), std::move(shape), "y"});
  }
  NodeId weight(Shape shape) { return add(op::Weight{std::to_string(graph.size())}, {}, std::move(shape)); }
  NodeId map(const Expression& expression, const std::vector<NodeId>& inputs, std::vector<int> axes = {}) {
    return add(op::Map{expression, std::move(axes)}, inputs, graph[inputs[0]].shape);
  }
  NodeId reduce(const Expression& expression, NodeId x, const std::vector<int>& axes) {
    Shape shape = graph[x].shape;
    for (const int axis : axes) shape[axis] = 1;
    return add(op::Map{expression, axes}, {x}, shape);
  }

  Graph graph;
};

const Expression first = operand(0);
const Expression affine_step = operand(0) * operand(1) + operand(2);

/// With SiLU, as PyTorch exports it.
Graph exported_group_norm(const Shape& shape, std::int64_t groups) {
  Sketch net(shape);
  const std::int64_t count = element_count(shape) / shape[0] / groups;
  const NodeId rows = net.add(op::Reshape{}, {0}, {shape[0], groups, count});
  const Expression standard = activation::standardize(first, static_cast<double>(count), 1e-5);
  const NodeId normal = net.map(standard * operand(1) + operand(2),
                                {rows, net.weight({groups, 1}), net.weight({groups, 1})}, {2});
  const NodeId back = net.add(op::Reshape{}, {normal}, shape);
  const NodeId y = net.map(affine_step, {back, net.weight({shape[1], 1, 1}), net.weight({shape[1], 1, 1})});
  net.map(first * operand(1), {y, net.map(activation::sigmoid(first), {y})});
  return net.graph;
}

/// An instance norm in global pools and arithmetic.
Graph spelt_instance_norm(const Shape& shape) {
  Sketch net(shape);
  const op::Pool mean{.mode = op::Pool::Mode::average_inside, .adaptive = true};
  const Shape rows{shape[0], shape[1], 1, 1};
  const NodeId centred = net.map(first - operand(1), {0, net.add(mean, {0}, rows)});
  const NodeId variance = net.add(mean, {net.map(first * first, {centred})}, rows);
  net.map(first / operand(1), {centred, net.map(apply(Fn::sqrt, first + 1e-5), {variance})});
  return net.graph;
}

/// As `F.normalize(x) * gain` exports.
Graph spelt_rms_norm(const Shape& shape) {
  Sketch net(shape);
  const NodeId length = net.reduce(apply(Fn::sqrt, apply(Fn::sum_over, first * first)), 0, {1});
  const NodeId spread = net.add(op::Map{first}, {net.map(apply(Fn::max, first, 1e-12), {length})}, shape);
  net.map(first * operand(1), {net.map(first / operand(1), {0, spread}), net.weight({shape[1], 1, 1})});
  return net.graph;
}

Graph one_map(const Shape& shape, const Expression& expression, const std::vector<int>& axes) {
  Sketch net(shape);
  net.map(expression, {0}, axes);
  return net.graph;
}

Graph global_pool(const Shape& shape, PoolKind kind) {
  return pool_graph(shape, {.kind = kind, .output_size = 1});
}

struct Reducing {
  std::string name;
  Graph graph;
  int reads;  ///< Of the input, by launches.
  float centre = 0;
};

void PrintTo(const Reducing& each, std::ostream* out) { *out << each.name; }

std::vector<Reducing> reducing_graphs() {
  const Expression absolute_deviation =
      first / activation::mean(apply(Fn::abs, first - activation::mean(first, 40000)), 40000);
  return {{"GroupNorm", exported_group_norm({2, 8, 96, 100}, 2), 2},
          {"GroupNormOfALargeMeanAndPrimeSizes", exported_group_norm({1, 6, 11, 4099}, 2), 2, 100},
          {"SmallGroupNorm", exported_group_norm({2, 16, 9, 10}, 4), 1},
          {"InstanceNorm", spelt_instance_norm({1, 8, 130, 131}), 2, 100},
          {"RmsNorm", spelt_rms_norm({2, 96, 5, 8}), 1},
          {"Softmax", one_map({1, 2, 40009}, activation::softmax(first), {2}), 2},
          {"LogSoftmax", one_map({1, 40000, 2}, activation::log_softmax(first), {1}), 2},
          {"ShortSoftmax", one_map({2, 3, 1000}, activation::softmax(first), {2}), 1},
          {"MeanDeviation", one_map({1, 1, 40000}, absolute_deviation, {2}), 3},
          {"GlobalAverage", global_pool({1, 3, 150, 150}, PoolKind::average), 1, 100},
          {"GlobalMaximum", global_pool({1, 4, 211, 211}, PoolKind::max), 1}};
}

/// How many times the launches read the program's input.
double reads_of(const Program& program) {
  double elements = 0;
  for (const Launch& launch : program.launches) {
    for (std::size_t i = 0; i < launch.slots.size(); ++i) {
      if (launch.slots[i].buffer == 0)
        elements += static_cast<double>(element_count(launch.region.slots[i].view.shape));
    }
  }
  return elements / static_cast<double>(element_count(program.inputs[0].shape));
}

class Reductions : public testing::TestWithParam<Reducing> {};

TEST_P(Reductions, AreRightAndRepeatableWithNoPassToSpare) {
  const auto& [name, graph, reads, centre] = GetParam();
  const Weights weights = seeded_weights(graph, 1);
  HostTensor x = seeded_tensor(graph[0].shape, 1);
  for (float& value : x.values) value += centre;
  // Each lies in a row of its own, or in a few.
  HostTensor spoilt = x;
  spoilt.values.front() = name.ends_with("Norm") ? INFINITY : NAN;
  std::fill_n(spoilt.values.end() - std::ssize(x.values) / 8, std::ssize(x.values) / 8, -INFINITY);

  // A mean is rounded to f32, which moves each deviation by up to half a unit in the mean's last place.
  const double of_f32 = 2e-6 + centre * 0x1p-22;
  for (const auto& [dtype, layout] : {std::pair{f32, nchw}, {f32, nhwc}, {f16, nhwc}}) {
    if (dtype == f32 && layout == nhwc && centre == 0) continue;
    SCOPED_TRACE(std::string(to_string(dtype)) + " " + std::string(to_string(layout)));
    const double tolerance = dtype == f32 ? of_f32 : 2e-3;
    PlanOptions options = on_device({.dtype = dtype, .layout = layout});
    options.device->multiprocessors = 4;
    const Program program = make_program(graph, options);
    EXPECT_EQ(reads_of(program), reads);
    const HostTensor expected = evaluate(graph, {&x, 1}, weights, dtype)[0];
    EXPECT_TRUE(is_close(run_on_host(program, weights, {&x, 1})[0], expected, tolerance));

    const Engine engine = make_engine(program, weights);
    const HostTensor y = run_guarded(engine, {&x, 1})[0];
    EXPECT_TRUE(is_close(y, expected, tolerance));
    EXPECT_EQ(run_guarded(engine, {&x, 1})[0].values, y.values);
    EXPECT_TRUE(is_close(run_guarded(engine, {&spoilt, 1})[0],
                         evaluate(graph, {&spoilt, 1}, weights, dtype)[0], tolerance));
  }
}

INSTANTIATE_TEST_SUITE_P(Of, Reductions, testing::ValuesIn(reducing_graphs()),
                         testing::PrintToStringParamName());

TEST(LongRows, FillTheGpuAndAreWrittenOnce) {
  const Shape large{1, 32, 1024, 1024};
  for (const Graph& graph :
       {exported_group_norm(large, 8), exported_group_norm(large, 1), spelt_instance_norm(large),
        one_map(large, activation::softmax(first), {2, 3}), global_pool(large, PoolKind::average),
        global_pool({1, 1, 4099, 4099}, PoolKind::max)}) {
    for (const Layout layout : {nchw, nhwc}) {
      const Program program = make_program(graph, {.dtype = f16, .layout = layout});
      EXPECT_GE(program.launches.at(0).call.blocks, 4 * program.device.multiprocessors);
      EXPECT_LE(reads_of(program), 2);
      EXPECT_LT(program.arena.bytes, program.inputs[0].bytes() / 32);
    }
  }
}

TEST(LongRows, KeepTheirResultsWhateverTheirAxesAndStrides) {
  Dice dice;
  int chunked = 0;
  for (int round = 0; round < Dice::cases(30); ++round) {
    Shape shape = dice.each(4, 1, 4);
    const auto long_axis = static_cast<int>(dice.between(0, 3));
    shape[long_axis] = dice.between(2000, 9000);
    std::vector<int> axes;
    std::int64_t count = 1;
    for (int axis = 0; axis < 4; ++axis) {
      if (axis != long_axis && dice.chance(0.5)) continue;
      axes.push_back(axis);
      count *= shape[axis];
    }
    Shape other = shape;
    for (std::int64_t& size : other) size = dice.chance(0.4) ? size : 1;
    Sketch net(shape);
    const NodeId x =
        dice.chance(0.3) ? net.add(op::Slice{{0, 0, 0, shape[3] - 1}, {1, 1, 1, -1}}, {0}, shape) : 0;
    const Expression standard = activation::standardize(first, static_cast<double>(count), 1e-3);
    const Expression formula =
        dice.pick({standard * operand(1) - operand(1), activation::gelu(standard + operand(1)),
                   activation::softmax(first + operand(1)), first - apply(Fn::min_over, first * operand(1))});
    net.map(formula, {x, net.weight(other)}, axes);

    const Weights weights = seeded_weights(net.graph, 1);
    const HostTensor input = seeded_tensor(shape, round);
    const Program program =
        make_program(net.graph, {.layout = dice.pick({nchw, nhwc}), .alignment = dice.pick({16, 4})});
    chunked += program.launches.size() > 1 ? 1 : 0;
    ASSERT_TRUE(is_close(run_on_host(program, weights, {&input, 1})[0],
                         evaluate(net.graph, {&input, 1}, weights)[0], 1e-5))
        << "round " << round;
  }
  EXPECT_GT(chunked, 10);
}

}  // namespace
}  // namespace convolt::test

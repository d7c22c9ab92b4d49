// Products of two activations.
#include "host/graph/products.hpp"

#include <algorithm>

#include "host/graph/activations.hpp"
#include "host/io/strided.hpp"
#include "host/plan/batching.hpp"
#include "host/reference/evaluate.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

Traced input_of(Tracer& tracer, const std::string& name, const Shape& shape) {
  return tracer.input(name, Sizes(shape.begin(), shape.end()));
}

Graph product_graph(const Shape& a, const Shape& b, bool transposed) {
  Tracer tracer(f32, Tracer::Goal::graph);
  const Traced left = input_of(tracer, "a", a);
  const Traced y = emit::matmul(tracer, {left}, {input_of(tracer, "b", b), transposed});
  return std::move(tracer).finish({{"y", y}}, nchw).graph;
}

/// Of [batch, tokens, heads, width].
Graph attention_graph(const Shape& shape) {
  Tracer tracer(f32, Tracer::Goal::graph);
  const Traced x = emit::permute(tracer, input_of(tracer, "x", shape), {0, 2, 1, 3});
  const Traced weights =
      emit::map(tracer, activation::softmax(operand(0)), {emit::matmul(tracer, {x}, {x, true})}, {3});
  const Traced y = emit::permute(tracer, emit::matmul(tracer, {weights}, {x}), {0, 2, 1, 3});
  return std::move(tracer).finish({{"y", y}}, nchw).graph;
}

std::vector<Launch> gemms_of(Program program) {
  std::erase_if(program.launches, [](const Launch& launch) { return !launch.region.is_layer(); });
  return program.launches;
}

/// By the definition.
HostTensor product_of(const HostTensor& a, const HostTensor& b, bool transposed, const Shape& shape) {
  const std::size_t rank = shape.size();
  Shape a_strides = broadcast_strides(a.shape, rank);
  Shape b_strides = broadcast_strides(b.shape, rank);
  if (transposed) std::swap(b_strides[rank - 2], b_strides[rank - 1]);
  const std::int64_t a_step = std::exchange(a_strides[rank - 1], 0);
  const std::int64_t b_step = std::exchange(b_strides[rank - 2], 0);
  const Walk rows(shape, a_strides);
  const Walk columns(shape, b_strides);
  HostTensor y{shape, std::vector<float>(element_count(shape))};
  for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
    for (std::int64_t k = 0; k < a.shape.back(); ++k)
      y.values[i] += a.values[rows.offset(i) + k * a_step] * b.values[columns.offset(i) + k * b_step];
  }
  return y;
}

TEST(Products, AreOneGemmHoweverTheirBatchesBroadcast) {
  Dice dice;
  for (int round = 0; round < Dice::cases(40); ++round) {
    const Shape sides = dice.each(3, 8, 20);
    const bool transposed = dice.chance(0.5);
    Shape a{sides[0], sides[1]};
    Shape b = transposed ? Shape{sides[2], sides[1]} : Shape{sides[1], sides[2]};
    for (const std::int64_t size : dice.each(dice.between(0, 3), 1, 3)) {
      a.insert(a.begin(), dice.chance(0.7) ? size : 1);
      b.insert(b.begin(), dice.chance(0.7) ? size : 1);
    }
    if (Shape& shorter = dice.chance(0.5) ? a : b; shorter[0] == 1) shorter.erase(shorter.begin());
    SCOPED_TRACE(to_string(a) + " by " + to_string(b));
    const Graph graph = product_graph(a, b, transposed);
    const std::array inputs{dice.integers(a), dice.integers(b)};
    const HostTensor y = evaluate(graph, inputs, {})[0];
    ASSERT_TRUE(is_close(y, product_of(inputs[0], inputs[1], transposed, y.shape), 0));
    const PlanOptions options{.dtype = dice.pick({f16, bf16, tf32, f32})};
    EXPECT_EQ(gemms_of(make_program(graph, options)).size(), 1);
    if (round % 10 == 0) {
      EXPECT_TRUE(matches_reference(graph, options));
    }
  }
}

TEST(Products, OfThinMatricesAreNotPaddedToTiles) {
  const Program program =
      make_program(product_graph({100'000, 3, 3}, {100'000, 3, 1}, false), {.dtype = f16});
  EXPECT_EQ(program.launches.size(), 1);
  EXPECT_EQ(program.arena.bytes, 0);
}

TEST(Products, OfAttentionTakeSixteenBitsAndKeepTheScoresInF32) {
  for (const Shape& shape : {Shape{1, 4096, 1, 512}, {1, 1024, 8, 64}, {64, 197, 12, 64}}) {
    const Program program = make_program(attention_graph(shape), {.dtype = f16});
    const std::vector<Launch> gemms = gemms_of(program);
    ASSERT_EQ(gemms.size(), 2);
    EXPECT_EQ(gemms[0].region.y().type, Storage::f32);
    for (const Launch& gemm : gemms) {
      EXPECT_EQ(gemm.region.operation().dtype, f16);
      EXPECT_EQ(gemm.region.operation().w[1] % 8, 0);
    }
    EXPECT_LE(program.launches.size(), 9);
  }
  EXPECT_TRUE(matches_reference(attention_graph({2, 19, 3, 8}), {.dtype = f16}, 2e-3));
}

TEST(Products, KeepSamplesApart) {
  EXPECT_TRUE(runs_in_pieces(attention_graph({6, 16, 3, 8}), attention_graph({2, 16, 3, 8})));
  EXPECT_TRUE(runs_in_pieces(attention_graph({6, 16, 3, 8}), attention_graph({1, 16, 3, 8})));
}

}  // namespace
}  // namespace convolt::test

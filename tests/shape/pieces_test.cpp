#include "host/graph/pieces.hpp"

#include <algorithm>

#include "host/graph/samples.hpp"
#include "host/reference/evaluate.hpp"
#include "tests/support/random_graphs.hpp"

namespace convolt::test {
namespace {

/// What each sample gives at the head of a piece that is otherwise random.
std::vector<std::vector<float>> one_by_one(const Graph& piece, const HostTensor& x, const Weights& weights,
                                           Dice& dice) {
  std::vector<std::vector<float>> outputs(piece.outputs.size());
  const std::int64_t length = std::ssize(x.values) / x.shape[0];
  for (std::int64_t sample = 0; sample < x.shape[0]; ++sample) {
    HostTensor among_others = dice.integers(piece[piece.inputs[0].node].shape);
    std::copy_n(x.values.begin() + sample * length, length, among_others.values.begin());
    auto output = outputs.begin();
    for (const HostTensor& y : evaluate(piece, {&among_others, 1}, weights))
      std::copy_n(y.values.begin(), std::ssize(y.values) / among_others.shape[0],
                  std::back_inserter(*output++));
  }
  return outputs;
}

// Any graph can run one sample at a time. One of two samples can only if it was rightly found not to mix
// them.
TEST(Pieces, GiveEachSampleWhatItWouldGetAlone) {
  Dice dice;
  std::array<int, 2> checked{};
  for (int round = 0; round < Dice::cases(600); ++round) {
    const Graph piece = random_graph(dice, 5);
    if (piece.inputs.size() != 1) continue;
    Shape shape = piece[piece.inputs[0].node].shape;
    const std::int64_t batch = std::exchange(shape[0], 3);
    const Samples samples = follow_samples(piece, {.samples = batch, .inputs = {piece.inputs[0].node}});
    if (batch > 1 && samples.mixed_by) continue;
    const HostTensor x = dice.integers(shape);
    const Weights weights = seeded_weights(piece, round);
    const auto expected = one_by_one(piece, x, weights, dice);
    std::vector<Shape> flat(expected.size());
    std::ranges::transform(expected, flat.begin(),
                           [](const auto& values) { return Shape{std::ssize(values)}; });
    const auto outputs = evaluate(in_pieces(piece, samples.held, batch, 3, flat), {&x, 1}, weights);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      ASSERT_TRUE(is_close(outputs[i], {flat[i], expected[i]}, 0)) << "graph " << round;
    ++checked[batch > 1 ? 1 : 0];
  }
  EXPECT_GE(std::min(checked[0], checked[1]), 30);
}

}  // namespace
}  // namespace convolt::test

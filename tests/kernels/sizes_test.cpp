// A config that was chosen for a class's typical sizes is right at any others, down to the least.
#include <fmt/core.h>

#include "host/plan/dynamic_sizes.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

struct Drawn {
  std::string layers;
  Shape x;  ///< It decides the class.
  double tolerance = 0;
};

std::string conv_text(int rank, Offset in, Offset out, Offset kernel, Offset stride, Offset padding,
                      const std::string& more = "") {
  return fmt::format("Conv{}d({}, {}, {}, {}, {}{}) ", rank, in, out, kernel, stride, padding, more);
}

Shape input_of(Dice& dice, int rank, Offset channels) {
  Shape x{dice.pick({1, 2, 9}), channels};
  const Offset side = rank == 1   ? dice.pick({40, 900})
                      : rank == 2 ? dice.pick({8, 16, 64})
                                  : dice.pick({8, 16});
  x.resize(2 + rank, side + dice.pick({0, 1}));
  return x;
}

Drawn any_dense(Dice& dice) {
  const int rank = dice.pick({1, 2, 2, 2, 3});
  const Offset in = dice.pick({8, 16, 40});
  const Offset out = dice.pick({8, 24, 32});
  const Offset kernel = dice.pick({1, 2, 3, 3});
  if (dice.chance(0.25)) {
    return {fmt::format("ConvTranspose{}d({}, {}, {}, 2, {})", rank, in, out, kernel + 1, kernel / 3),
            input_of(dice, rank, in)};
  }
  return {conv_text(rank, in, out, kernel, dice.pick({1, 1, 2}), dice.between(0, kernel / 2),
                    dice.chance(0.2) ? ", 2" : ""),
          input_of(dice, rank, in)};
}

Drawn any_depthwise(Dice& dice, Offset kernel) {
  const int rank = dice.pick({1, 2, 2});
  const Offset channels = dice.pick({3, 8, 16});
  return {conv_text(rank, channels, channels, kernel, dice.pick({1, 1, 2}), dice.between(0, kernel / 2),
                    fmt::format(", groups={}", channels)),
          input_of(dice, rank, channels)};
}

Drawn any_pool(Dice& dice) {
  const int rank = dice.pick({1, 2, 2});
  const char* kind = dice.pick({"Max", "Avg"});
  return {dice.chance(0.25)
              ? fmt::format("Adaptive{}Pool{}d({})", kind, rank, dice.pick({1, 1, 3}))
              : fmt::format("{}Pool{}d({}, {}, {}, ceil_mode={})", kind, rank, dice.between(2, 3),
                            dice.between(1, 2), dice.between(0, 1), dice.pick({"False", "True"})),
          input_of(dice, rank, dice.pick({3, 16})), 1e-2};
}

Drawn any_block(Dice& dice) {
  const Offset kernel = dice.pick({3, 5});
  const Offset stride = dice.between(1, 2);
  const char* gate =
      dice.chance(0.4) ? "x = x * self.d(self.c(x.mean((2, 3), True)).relu()).sigmoid()" : "pass";
  return {fmt::format(R"(class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Conv2d(8, 32, 1)
        self.b = nn.Conv2d(32, 32, {}, {}, {}, groups=32)
        self.c = nn.Conv2d(32, 8, 1)
        self.d = nn.Conv2d(8, 32, 1)
        self.e = nn.Conv2d(32, 16, 1)
    def forward(self, x):
        x = self.b((self.a(x) + 1).relu()).relu()
        {}
        return self.e(x)
)",
                      kernel, stride, kernel / 2, gate),
          input_of(dice, 2, 8), 2e-2};
}

Drawn any_norm(Dice& dice) {
  const int rank = dice.pick({1, 2, 2});
  const std::string norm = dice.chance(0.5) ? "GroupNorm(2, 16) " : fmt::format("InstanceNorm{}d(16) ", rank);
  const std::string conv = conv_text(rank, 16, 16, 3, 1, 1);
  Shape x{dice.between(1, 2), 16};
  x.resize(2 + rank, (rank == 1 ? dice.pick({64, 8192}) : dice.pick({16, 128})) + dice.pick({0, 1}));
  return {dice.chance(0.3) ? norm : conv + norm + "ReLU() " + conv, x, 3e-2};
}

Drawn draw(std::string_view family, Dice& dice) {
  const int rank = dice.pick({1, 2, 2});
  const std::string pool = dice.chance(0.3) ? fmt::format("MaxPool{}d(2)", rank) : "";
  if (family == "stem")
    return {conv_text(rank, 3, 16, dice.pick({3, 5}), dice.between(1, 2), dice.between(0, 2)) + pool,
            input_of(dice, rank, 3)};
  if (family == "patchify") return {conv_text(2, 3, 16, 8, 8, 0), {2, 3, 64, 64}};
  if (family == "linear") return {conv_text(2, 64, 24, 1, 1, 0), {2, 64, 3, 3}};
  if (family == "col2im") return {"ConvTranspose2d(32, 2, 4, 2, 1)", {2, 32, dice.pick({16, 64}), 32}};
  if (family == "toeplitz") return any_depthwise(dice, dice.pick({5, 7}));
  if (family == "pool" || (family == "stencil" && dice.chance(0.4))) return any_pool(dice);
  if (family == "stencil") return any_depthwise(dice, dice.pick({2, 3, 5}));
  if (family == "block") return any_block(dice);
  if (family.empty()) return any_norm(dice);
  if (family != "wgmma" && family != "sliced" && dice.chance(0.3))
    return {conv_text(rank, 16, 16, 3, 1, 1, dice.chance(0.5) ? ", groups=2" : "") + pool,
            input_of(dice, rank, 16)};
  return any_dense(dice);
}

/// The class's own sides are kept multiples of 8, if they are.
Shape other_size(Shape x, int round, Dice& dice) {
  const Offset unit = x.back() % 8 == 0 ? 8 : 1;
  const Offset most = round == 0 ? 8 : x.size() == 3 ? 3000 : x.size() == 4 ? 48 : 12;
  x[0] = dice.between(1, round == 0 ? 5 : 2);
  for (std::size_t axis = 2; axis < x.size(); ++axis) x[axis] = unit * dice.between(1, most / unit);
  return x;
}

class Classes : public testing::TestWithParam<std::string_view> {};

TEST_P(Classes, AreRightAtOtherSizes) {
  const std::string_view family = GetParam();
  if (family == "wgmma" && device_facts().arch != 90) GTEST_SKIP() << "it is for sm_90";
  Dice dice;
  int in_family = 0;
  for (int i = 0; i < Dice::cases(4); ++i) {
    const Drawn drawn = draw(family, dice);
    const bool is_16_bit = family == "block" || family == "toeplitz" || dice.chance(0.8);
    PlanOptions options =
        on_device({.dtype = is_16_bit ? f16 : f32,
                   .layout = family == "block" || family == "linear" ? nhwc : dice.pick({nchw, nhwc}),
                   .family = std::string(family)});
    // On few multiprocessors, a small layer gets the tiles that a large one would, and with slow memory its
    // fusions.
    options.device->multiprocessors = dice.pick({2, 8, 132});
    if (family.empty()) options.device->memory_bytes_per_us /= dice.pick({1, 1000});
    const DynamicSizes dynamic(parse_layers(drawn.layers), options);
    const std::shared_ptr<const SizeClass> sizes = dynamic.class_of({drawn.x});
    const Chooser any = [&, number = dice.between(0, 999)](const Problem&, const Candidates& candidates) {
      const auto count = std::ranges::count(candidates, family, &Candidate::family);
      return count == 0 ? Chosen{} : Chosen{&candidates[number % count]};
    };
    for (int round = 0; round < 3; ++round) {
      const Shape x = other_size(drawn.x, round, dice);
      const std::optional<Graph> graph = dynamic.graph_at({x});
      if (!graph) continue;
      std::string names;
      for (const Launch& launch : make_program(*graph, options, any, sizes.get()).launches) {
        names += " [" + launch.candidate + "]";
        in_family += sizes && (family.empty() || launch.family() == family) ? 1 : 0;
      }
      EXPECT_TRUE(matches_reference(*graph, options, drawn.tolerance, any, sizes.get()))
          << drawn.layers << " in " << to_string(options.dtype) << " " << to_string(*options.layout) << " at "
          << to_string(x) << " in the class of " << to_string(drawn.x) << ":" << names;
    }
  }
  EXPECT_GT(in_family, 0);
}

INSTANTIATE_TEST_SUITE_P(Sizes, Classes,
                         testing::Values("igemm", "grouped", "stem", "patchify", "linear", "pool", "stencil",
                                         "toeplitz", "wgmma", "sliced", "col2im", "block", ""),
                         [](const auto& each) {
                           return each.param.empty() ? "norms" : std::string(each.param);
                         });

}  // namespace
}  // namespace convolt::test

#include <algorithm>
#include <set>
#include <sstream>

#include "convolt/layers.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/summary/trace.hpp"
#include "host/tune/testbed.hpp"
#include "tests/support/random_layers.hpp"

namespace convolt::test {
namespace {

class Wgmma : public testing::Test {
  void SetUp() override {
    if (device_facts().arch != 90) GTEST_SKIP() << "the wgmma family needs sm_90";
  }
};

/// Planned for a few multiprocessors, a small layer gives each block several tiles.
PlanOptions on_few_multiprocessors(int count) {
  PlanOptions options = on_device();
  options.device->multiprocessors = count;
  return options;
}

class WgmmaModes : public Wgmma, public testing::WithParamInterface<std::tuple<DType, Layout>> {};

TEST_P(WgmmaModes, EqualsTheReferenceOnRandomConvolutions) {
  const auto [dtype, layout] = GetParam();
  Dice dice;
  dice.each(static_cast<int>(dtype) * 2 + static_cast<int>(layout), 0, 1);
  for (int i = 0; i < Dice::cases(3); ++i) {
    const std::int64_t channels = dice.pick({8, 21, 32, 40, 72});
    const ConvDraw draw{channels < 16 ? 1 : dice.pick({1, 1, 3}), channels,
                        dice.pick({3, 12, 24, 40, 72, 128}), i % 3 == 2};
    Operation operation = random_conv(dice, draw, dtype, layout);
    if (dice.chance(0.2)) skew_padding(dice, operation);
    if (dice.chance(0.2)) operation.y_layout = layout == nchw ? nhwc : nchw;
    PlanOptions options = on_few_multiprocessors(dice.pick({2, 4, 132}));
    options.alignment = dice.pick({16, 16, 16, 16, element_bytes(dtype)});
    const std::vector<std::string> names = candidates_of("wgmma", operation, options);
    ASSERT_FALSE(names.empty()) << to_string(operation);
    const std::string& name = names[dice.between(0, std::ssize(names) - 1)];
    ASSERT_TRUE(is_exact(operation, name, options));
    ASSERT_TRUE(contains_non_finites(operation, name, options));
  }
}

INSTANTIATE_TEST_SUITE_P(Wgmma, WgmmaModes,
                         testing::Combine(testing::Values(f16, bf16, tf32, f32), testing::Values(nchw, nhwc)),
                         [](const auto& info) {
                           return std::string(to_string(std::get<0>(info.param))) + "_" +
                                  std::string(to_string(std::get<1>(info.param)));
                         });

// A name reads "wgmma 128x64x32 tma halo 2 warpgroups 2+1 occupancy 1 split-k 4". Each loader must meet each
// way to cut the window, to fill a block with warpgroups and to load B.
TEST_F(Wgmma, EveryKindOfCandidateIsExact) {
  Dice dice;
  std::set<std::string> seen;
  for (const auto& [dtype, layout] : {std::pair{f16, nhwc}, {f16, nchw}, {f32, nchw}}) {
    const Operation operation =
        conv_operation({3, 48, 15, 18}, {96, 48, 3, 3}, {.padding = 1}, dtype, layout);
    const Operation narrow = conv_operation({3, 16, 21, 22}, {16, 16, 3, 3}, {.padding = 1}, dtype, layout);
    for (const auto& [layer, count] : {std::pair{operation, 2}, {operation, 132}, {narrow, 2}}) {
      const PlanOptions options = on_few_multiprocessors(count);
      const Problem problem(region_of(layer));
      for (const Candidate& each : every_candidate(problem, *options.device, "wgmma")) {
        const std::string name = each.name();
        if (name.ends_with("after a copy")) continue;
        std::istringstream stream(name);
        const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
        bool is_new = Dice::cases(1) > 1 && dice.chance(0.02);
        for (const int word : {3, 5, 7})
          is_new |= seen.insert(words[2] + " " + words[word] + " " + words[word + 1]).second;
        for (const std::string& word : std::span(words).subspan(9)) {
          // The number of splits means the same to every loader.
          is_new |= seen.insert(word.size() == 1 ? "split-k " + word : words[2] + " " + word).second;
        }
        if (is_new) {
          ASSERT_TRUE(is_exact(layer, name, options));
        }
      }
    }
  }
  for (const std::string load : {"tma", "gather", "planes", "span"}) {
    for (const char* kind :
         {" halo 0", " halo 1", " halo 2", " warpgroups 1+1", " warpgroups 2+1", " warpgroups 3+1",
          " occupancy 2", " streamed", " resident", " multicast", " split-k"})
      EXPECT_TRUE(seen.contains(load + kind)) << load << kind;
  }
  for (const char* kind : {"planes 3xf16", "span 3xf16", "span presplit", "span transposed", "span staged",
                           "split-k 2", "split-k 3", "split-k 5"})
    EXPECT_TRUE(seen.contains(kind)) << kind;
}

TEST_F(Wgmma, ReadsPointwiseLayersAtEachVectorWidth) {
  for (const auto& [dtype, pixels] : {std::pair{f16, 72}, {bf16, 100}, {f16, 50}, {f32, 72}}) {
    const Operation operation = conv_operation({3, 72, pixels}, {40, 72, 1}, {}, dtype, nchw);
    EXPECT_TRUE(is_exact(operation, candidate_with("wgmma", "planes", operation)));
  }
}

// Planes of these sizes start at every distance into a chunk, and tiles run on through several samples.
TEST_F(Wgmma, ReadsSpansHoweverTheirPlanesAreAligned) {
  const std::pair<Operation, const char*> cases[] = {
      {conv_operation({5, 72, 7, 7}, {24, 72, 3, 3}, {.padding = 1}, f16, nchw), "span halo 2"},
      {conv_operation({5, 40, 5, 7}, {24, 40, 3, 3}, {.padding = 2, .dilation = 2}, f32, nchw),
       "span halo 1"},
      {conv_operation({3, 64, 9, 10}, {32, 32, 3, 3}, {.stride = 2, .padding = 1, .groups = 2}, tf32, nchw),
       "span halo 0"},
      {conv_operation({3, 32, 3, 6, 6}, {16, 32, 3, 1, 2}, {.padding = {1, 0, 0}}, bf16, nchw),
       "span halo 3"},
      {conv_operation({4, 64, 37}, {64, 8, 3}, {.stride = 2, .transposed = true}, f16, nchw), "span halo 1"},
      {conv_operation({2, 32, 9, 35}, {8, 32, 3, 3}, {.padding = 20, .dilation = 20}, f32, nchw),
       "span bands"},
  };
  for (const auto& [operation, words] : cases) {
    const std::string name = candidate_with("wgmma", words, operation);
    EXPECT_TRUE(is_exact(operation, name));
    EXPECT_TRUE(contains_non_finites(operation, name));
  }
}

// Lines of whole chunks or not, with padding of less and more than a chunk.
TEST_F(Wgmma, TransposesSpansAndLinesWhereTheyLie) {
  Dice dice;
  for (int i = 0, draws = 0; i < Dice::cases(12); ++draws) {
    ASSERT_LT(draws, Dice::cases(40));
    const bool has_lines = i % 2 == 0;
    const Shape x{dice.between(1, 3), dice.pick({32, 40, 72}), dice.between(5, 9),
                  has_lines ? 8 * dice.between(1, 5) : dice.between(7, 20)};
    const std::int64_t dilation = dice.pick({1, 1, 2, 9});
    const bool transposed = dilation == 1 && dice.chance(0.25);
    const Shape w = transposed ? Shape{x[1], 24, 4, 4} : Shape{24, x[1], 3, 3};
    const ConvOptions window{.stride = dice.pick({1, 1, 2}),
                             .padding = {1, dilation - dice.between(0, dilation == 1 ? 1 : 0)},
                             .dilation = {1, dilation},
                             .transposed = transposed};
    const Operation operation = conv_operation(x, w, window, dice.pick({f16, bf16}), nchw);
    const PlanOptions options = on_few_multiprocessors(dice.pick({2, 132}));
    const Problem problem(region_of(operation));
    std::vector<std::string> names;
    for (const Candidate& each : every_candidate(problem, *options.device, "wgmma")) {
      const char* const word = i % 4 == 0 && !transposed ? "lines stack" : has_lines ? "lines" : "transposed";
      if (each.name().find(word) != std::string::npos) names.push_back(each.name());
    }
    // No span serves lines that are shorter than the output's.
    if (names.empty()) continue;
    ++i;
    const std::string& name = names[dice.between(0, std::ssize(names) - 1)];
    EXPECT_TRUE(is_exact(operation, name, options));
    EXPECT_TRUE(contains_non_finites(operation, name, options));
  }
}

// Heights that are no multiple of a stack, and tiles that run on into the next band, plane and sample.
TEST_F(Wgmma, StacksLines) {
  const std::pair<Operation, const char*> cases[] = {
      {conv_operation({3, 40, 19, 21}, {24, 40, 3, 3}, {.padding = 1}, f16, nhwc), "tma stack 8"},
      {conv_operation({2, 32, 4, 11, 24}, {16, 32, 3, 3, 3}, {.padding = 1}, bf16, nchw), "gather stack 4"},
      {conv_operation({2, 72, 23, 30}, {40, 72, 3, 2}, {.stride = 2, .padding = {1, 0}}, f16, nhwc),
       "tma stack 3"},
      {conv_operation({2, 32, 13, 40}, {32, 16, 5, 3}, {.padding = {3, 2}, .dilation = {1, 2}, .groups = 2},
                      tf32, nhwc),
       "tma stack 2"},
  };
  const PlanOptions options = on_few_multiprocessors(2);
  for (const auto& [operation, words] : cases)
    EXPECT_TRUE(named_candidate_is_right("wgmma", words, operation, options));
  EXPECT_TRUE(fuses_an_epilogue(cases[0].first, candidate_with("wgmma", "stack", cases[0].first)));
}

// The last block of a cluster has columns beyond its tile, and in the last tile beyond the bias.
TEST_F(Wgmma, ReadsNoBiasPastAnUnevenSplit) {
  const Operation operation = conv_operation({1, 192, 8, 8}, {64, 192, 3, 3}, {.padding = 1}, f16, nhwc);
  for (const std::string split : {"split-k 3", "split-k 5"})
    EXPECT_TRUE(
        fuses_an_epilogue(operation, "wgmma 64x64x64 tma halo 0 warpgroups 1+1 occupancy 1 " + split));
}

TEST_F(Wgmma, AnyConfigFusesAnEpilogue) {
  Dice dice;
  for (int i = 0; i < Dice::cases(8); ++i) {
    const ConvDraw draw{dice.pick({1, 1, 2}), dice.pick({32, 136}), dice.pick({24, 64, 128}), i % 4 == 3};
    const Operation operation =
        random_conv(dice, draw, dice.pick({f16, f16, f32}), dice.pick({nchw, nhwc, nhwc}));
    const Problem problem(region_of(operation));
    const Candidates all = every_candidate(problem, device_facts(), "wgmma");
    EXPECT_TRUE(fuses_an_epilogue(operation, all.at(dice.between(0, std::ssize(all) - 1)).name()));
  }
}

// Each K block of 64 channels takes in 8 of the next group's, whose NaN must not spread.
TEST_F(Wgmma, KeepsGroupsApart) {
  for (const DType dtype : {f16, f32}) {
    const Operation operation =
        conv_operation({2, 168, 9, 8}, {120, 56, 3, 3}, {.padding = 1, .groups = 3}, dtype, nhwc);
    const std::string name = candidate_with("wgmma", "tma", operation);
    EXPECT_TRUE(fuses_an_epilogue(operation, name));
    EXPECT_TRUE(contains_non_finites(operation, name));
  }
}

TEST_F(Wgmma, ReadsAChannelsLastCopyOfOnlyThePixelsThatItNeeds) {
  const Operation operation = conv_operation({2, 24, 9, 13}, {16, 24, 3, 1}, {.stride = {2, 3}}, f16, nchw);
  const std::string name = candidate_with("wgmma", "after a copy", operation);
  EXPECT_EQ(program_of(operation, name).launches.at(1).region.x().shape, (Shape{2, 24, 9, 5}));
  EXPECT_TRUE(fuses_an_epilogue(operation, name));

  // The tuner makes its programs from a region and a call.
  const Problem problem(region_of(operation));
  const Candidates all = every_candidate(problem, device_facts(), "wgmma");
  const Timer timer(0);
  const Testbed testbed(problem.region, timer);
  const Program program = make_program(problem.region, find_candidate(all, name)->build(), device_facts());
  EXPECT_EQ(testbed.fault_of(testbed.runnable(program), testbed.output_check()), "");
}

TEST_F(Wgmma, MultipliesLinearLayers) {
  for (const DType dtype : {f16, f32}) {
    const Operation operation{op::Conv{}, {70, 200}, {50, 200}, {70, 50}, dtype};
    EXPECT_TRUE(is_exact(operation, candidate_with("wgmma", "tma", operation)));
  }
}

TEST_F(Wgmma, SplitsASmallMapAcrossAClusterWithTheSameBitsEveryTime) {
  const Operation operation = conv_operation({1, 512, 7, 7}, {64, 512, 3, 3}, {.padding = 1}, f32, nchw);
  const std::string name = candidate_with("wgmma", "split-k 8", operation);
  EXPECT_TRUE(contains_non_finites(operation, name));
  const Engine engine = make_engine(program_of(operation, name), {{"w", seeded_tensor(operation.w, 1)}});
  const HostTensor x = seeded_tensor(operation.x, 2);
  EXPECT_EQ(engine.run({&x, 1})[0].values, engine.run({&x, 1})[0].values);
}

TEST_F(Wgmma, FoldsThePhasesOfTransposedLayers) {
  for (const Layout layout : {nchw, nhwc}) {
    const Operation operations[] = {
        conv_operation({2, 32, 5, 9}, {32, 3, 4, 4}, {.stride = 2, .padding = 1, .transposed = true}, f16,
                       layout),
        conv_operation({2, 24, 37}, {24, 20, 16}, {.stride = 8, .padding = 12, .transposed = true}, f32,
                       layout),
        conv_operation({1, 16, 3, 4, 8}, {16, 24, 2, 2, 4}, {.stride = {2, 2, 4}, .transposed = true}, bf16,
                       layout),
    };
    for (const Operation& operation : operations) {
      const std::string name = candidate_with("wgmma", "folded", operation);
      EXPECT_TRUE(is_exact(operation, name));
      EXPECT_TRUE(contains_non_finites(operation, name));
    }
  }
}

TEST_F(Wgmma, TransposedLayersMultiplyNoZeroAndFillTheirSectors) {
  SKIP_ON_HARDWARE();
  for (const Layout layout : {nchw, nhwc}) {
    const Operation operation =
        conv_operation({2, 32, 16, 16}, {32, 32, 2, 2}, {.stride = 2, .transposed = true}, f16, layout);
    const std::string name =
        candidate_with("wgmma",
                       layout == nchw ? " 128x64x32 planes halo 0 warpgroups 2+1 occupancy 1 streamed folded"
                                      : " 128x32x32 ",
                       operation);
    const sim::Counters counters = count_run(program_of(operation, name));
    EXPECT_EQ(counters.mma_multiply_adds, element_count(operation.y) * 32);
    EXPECT_EQ(counters.partial_store_sectors, 0);
  }
}

TEST_F(Wgmma, SkipsTapsThatFallWhollyInPaddingAlongBothAxes) {
  for (const auto& [dtype, layout] : {std::pair{f16, nhwc}, {f32, nchw}}) {
    const Operation ragged = conv_operation({2, 32, 19, 35}, {32, 32, 3, 3},
                                            {.stride = {1, 2}, .padding = 20, .dilation = 20}, dtype, layout);
    EXPECT_TRUE(is_exact(ragged, candidate_with("wgmma", "bands", ragged)));
  }
  SKIP_ON_HARDWARE();
  // Each output has two taps of three along each axis.
  const Operation operation =
      conv_operation({1, 32, 64, 64}, {32, 32, 3, 3}, {.padding = 32, .dilation = 32}, f16, nhwc);
  const std::string name = candidate_with("wgmma", "bands 2", operation);
  ASSERT_TRUE(is_exact(operation, name));
  EXPECT_EQ(count_run(program_of(operation, name)).mma_multiply_adds, element_count(operation.y) * 32 * 4);
}

TEST_F(Wgmma, ComputesOutputsThatNoTapReaches) {
  const Operation operation = conv_operation({1, 32, 40}, {32, 32, 3}, {.padding = 300}, f16, nhwc);
  EXPECT_TRUE(is_exact(operation, candidates_of("wgmma", operation).at(0)));
}

TEST_F(Wgmma, FetchesOnlyThePixelsThatAStrideUses) {
  SKIP_ON_HARDWARE();
  const Operation operation = conv_operation({2, 64, 16, 16}, {32, 64, 1, 1}, {.stride = 2}, f16, nhwc);
  const sim::Counters counters = count_run(program_of(operation, candidate_with("wgmma", "tma", operation)));
  EXPECT_EQ(counters.distinct_load_sectors * 32,
            2 * (element_count(operation.x) / 4 + element_count(operation.w)));
}

TEST_F(Wgmma, AHaloLoadsEachPixelFewTimesWithNoBankConflict) {
  SKIP_ON_HARDWARE();
  for (const auto& [dtype, layout] : {std::pair{f16, nhwc}, {f16, nchw}, {f32, nchw}}) {
    const Operation operation =
        conv_operation({4, 32, 32, 32}, {32, 32, 3, 3}, {.padding = 1}, dtype, layout);
    const PlanOptions options = on_few_multiprocessors(2);
    const sim::Counters counters = count_run(program_of(
        operation, candidate_with("wgmma", "halo 2 warpgroups 2+1 occupancy 1 resident", operation, options),
        options));
    // Nine taps would ask for the input nine times. A line that starts in padding straddles more sectors.
    EXPECT_LT(counters.load_sectors * 32, 3 * element_count(operation.x) * element_bytes(dtype))
        << to_string(operation);
    EXPECT_EQ(counters.conflict_wavefronts, 0) << to_string(operation);
    EXPECT_EQ(counters.partial_store_sectors, 0) << to_string(operation);
  }
}

/// Three launches, with a bias, a residual and an activation among their epilogues. The last reads and writes
/// slices of the output.
Graph residual_block() {
  NetworkBuilder net;
  const auto x = net.input("x");
  const auto inner = net.apply(ReLU{}, net.apply(Conv{.out = 16, .kernel = 3, .stride = 2, .padding = 1}, x));
  const auto back = net.apply(ConvTranspose{.out = 24, .kernel = 2, .stride = 2}, inner);
  const auto middle = net.add(back, x);
  const auto last = net.apply(ReLU{}, net.add(net.apply(Conv{.out = 24, .kernel = 1}, middle), x));
  net.output("y", net.concatenate({last, middle}));
  return trace(net.build(), {{2, 24, 10, 12}}).graph;
}

TEST_F(Wgmma, FusesEpilogues) {
  for (const auto& [dtype, layout] : {std::pair{f16, nhwc}, {f16, nchw}, {f32, nchw}}) {
    const PlanOptions options{.dtype = dtype, .layout = layout, .family = "wgmma"};
    const Program program = make_program(residual_block(), on_device(options));
    ASSERT_EQ(program.launches.size(), 3);
    for (const Launch& launch : program.launches) EXPECT_EQ(launch.family(), "wgmma");
    EXPECT_TRUE(matches_reference(residual_block(), options, dtype == f32 ? 1e-6 : 2e-3));
  }
}

TEST_F(Wgmma, AReplayedGraphFollowsTheCallersPointers) {
  const Graph graph = residual_block();
  const Weights weights = seeded_weights(graph, 1);
  const Chooser clustered = [](const Problem&, const Candidates& candidates) {
    const auto found =
        std::ranges::find_if(candidates, [](const Candidate& each) { return each.work->cluster > 1; });
    return found == candidates.end() ? Chosen{} : Chosen{&*found};
  };
  const Program program =
      make_program(graph, on_device({.dtype = f32, .layout = nhwc, .family = "wgmma"}), clustered);
  ASSERT_EQ(program.launches.at(0).call.maps.size(), 2);
  ASSERT_GT(program.launches.at(0).call.kernel.cluster, 1);
  const Engine engine = make_engine(program, weights);
  Context context = engine.context();
  std::vector<Tensor> held;
  for (int seed = 0; seed < 3; ++seed) {
    const HostTensor values = seeded_tensor(program.inputs[0].shape, seed);
    const Tensor x = held.emplace_back(upload(values, f32, nhwc));
    const Tensor y = held.emplace_back(program.outputs[0]);
    context.run({x}, {y});
    EXPECT_TRUE(is_close(download(y), evaluate(graph, {&values, 1}, weights, f32)[0], 1e-6));
  }
}

}  // namespace
}  // namespace convolt::test

// What the planner tells about a network: counts, formulas, the reverse questions, and their formats.
#include <gtest/gtest.h>

#include <random>

#include "convolt/layers.hpp"
#include "convolt/plan.hpp"
#include "host/base/error.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/errors.hpp"

namespace convolt {
namespace {

using test::throws;

const std::string digit_features = "Conv2d(1, 32, 3) ReLU() Conv2d(32, 64, 3) ReLU() MaxPool2d(2) ";

Summary summary_of(const std::string& layers, std::string_view shape) {
  return summarize(parse_layers(layers), parse_shape(shape));
}

std::string last_size(const std::string& layers, std::string_view shape) {
  return to_string(summary_of(layers, shape).outputs[0].shape.back());
}

std::string smallest(const std::string& layers, std::string_view shape) {
  const auto found = summary_of(layers, shape).smallest_input;
  return found ? to_string(*found) : "none";
}

TEST(Counts, AreTorchinfosForTheDigitNetwork) {
  const Summary summary = summary_of(digit_features, "1,1,28,28");
  EXPECT_EQ(summary.params.number(), 18'816);
  EXPECT_EQ(summary.mult_adds.number(), 320 * 26 * 26 + 18'496 * 24 * 24);
  EXPECT_EQ(summary.layers[2].bytes.number(), 64 * 24 * 24 * 4);
  EXPECT_NE(to_string(summary).find("10.87 M"), std::string::npos);
}

TEST(Counts, APlanAddsItsMemory) {
  const Summary summary =
      plan(parse_layers("Linear(1024, 1024) ReLU() Linear(1024, 1024)"), {256, 1024}, {.dtype = f16})
          .summary();
  EXPECT_GE(summary.arena.value().bytes, 256 * 1024 * 2);
  // The float32 weights that were packed from are not held.
  EXPECT_GE(summary.weight_bytes, summary.params.number() * 2);
  EXPECT_LT(summary.weight_bytes, summary.params.number() * 3);
  EXPECT_NE(to_string(summary).find("inputs and outputs 1.0 MiB"), std::string::npos);
}

TEST(Counts, AreKerass) {
  const auto expect = [](const std::string& layer, const Sizes& output, std::int64_t params) {
    const Summary summary = summarize(parse_layers(layer));
    EXPECT_EQ(to_string(summary.outputs[0].shape), to_string(output)) << layer;
    EXPECT_EQ(summary.params.number(), params) << layer;
  };
  expect("Dense(32, input_shape=(16,))", {1, 32}, 544);
  expect("Conv2D(128, 3, input_shape=(64,64,3))", {1, 62, 62, 128}, 3584);
  expect("Conv2D(128, 3, input_shape=(3,64,64), data_format='channels_first')", {1, 128, 62, 62}, 3584);
  expect("LSTM(units=8, input_shape=(4,16))", {1, 8}, 800);
  expect("ConvLSTM2D(128, 3, input_shape=(4,64,64,3))", {1, 62, 62, 128}, 604'160);
  expect("ConvLSTM2D(128, 3, input_shape=(4,3,64,64), data_format='channels_first')", {1, 128, 62, 62},
         604'160);
}

TEST(Formulas, ReadAsPeopleWriteThem) {
  EXPECT_EQ(last_size("Conv1d(1, 64, 3, padding=1) MaxPool1d(2) Flatten()", "1,1,L"), "64*(L//2)");
  EXPECT_EQ(last_size("Conv2d(d, m, k) Flatten()", "1,d,r,c"), "m*(r-k+1)*(c-k+1)");
  EXPECT_EQ(last_size("Conv1d(1, 1, 7, 2, 3) MaxPool1d(3, 2, ceil_mode=True) Conv1d(1, 1, 3, 3)", "1,1,L"),
            "(L+1)//12");
  EXPECT_EQ(last_size("Conv1d(1, 1, k, s, p)", "1,1,L"), "(L+2*p-k)//s+1");
  EXPECT_EQ(last_size("MaxPool1d(2) ConvTranspose1d(1, 1, 2, 2)", "1,1,L"), "2*(L//2)");
  EXPECT_EQ(to_string(summary_of("LSTM(5, return_sequences=True)", "N,T,3").outputs[0].shape), "[N, T, 5]");
}

TEST(Formulas, CannotBePlanned) {
  EXPECT_TRUE(
      throws([] { trace(parse_layers("Conv1d(1, m, 3)"), {{1, 1, 9}}); }, {"layer 0", "number", "'m'"}));
  EXPECT_TRUE(throws([] { trace(parse_layers("Input((None, 3)) LSTM(2)"), {}); }, {"[1, n1, 3]", "numbers"}));
}

std::string random_layer(std::mt19937& random, bool keras) {
  const auto from = [&](unsigned least, unsigned most) { return least + random() % (most - least + 1); };
  const auto kind = from(0, 4);
  const auto kernel = from(1, 5);
  const auto stride = from(1, 3);
  const auto pad = from(0, kernel / 2);
  const auto dilation = from(1, 2);
  const bool flag = from(0, 1) == 1;
  if (keras) {
    constexpr std::array names{"Conv2D(3, ", "Conv2DTranspose(2, ", "MaxPooling2D(", "DepthwiseConv2D(",
                               "AveragePooling2D("};
    return fmt::format("{}({}, 2), strides={}, padding='{}')\n", names[kind], kernel, stride,
                       flag ? "same" : "valid");
  }
  if (kind == 0) return fmt::format("LazyConv2d(3, ({}, 3), {}, {}, {})\n", kernel, stride, pad, dilation);
  if (kind == 1)
    return fmt::format("LazyConvTranspose2d(2, {}, {}, {}, {})\n", kernel, stride, pad, stride - 1);
  if (kind == 2)
    return fmt::format("MaxPool2d({}, ({}, 2), {}, {}, ceil_mode={:d})\n", kernel, stride, pad, dilation,
                       flag);
  if (kind == 3) return fmt::format("ReflectionPad2d(({}, 0, -1, {}))\n", pad, stride);
  return fmt::format("Upsample(scale_factor={})\n", flag ? 1.5 : 2);
}

std::optional<Summary> if_valid(const Network& network, const Shape& input) try {
  return trace(network, {input}).summary;
} catch (const InputError&) {
  return {};
}

TEST(Formulas, AgreeWithNumbersOnRandomNetworks) {
  int compared = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const bool keras = seed % 3 == 0;
    std::string text = keras ? "MaxPooling2D(1)\n" : "MaxPool2d(1)\n";
    for (auto count = 1 + random() % 6; count > 0; --count) text += random_layer(random, keras);
    text += keras ? "Flatten() Dense(4)" : "Flatten() LazyLinear(4)";
    SCOPED_TRACE("seed " + std::to_string(seed) + ":\n" + text);
    const Network network = parse_layers(text);
    const Summary general = summarize(network, parse_shape(keras ? "N,H,W,2" : "N,2,H,W"));
    ASSERT_TRUE(general.smallest_input);
    const Shape least =
        to_shape({general.smallest_input->at(keras ? 1 : 2), general.smallest_input->at(keras ? 2 : 3)});

    for (int round = 0; round < 8; ++round) {
      // The first rounds lie at the smallest input, and just below it.
      const auto size = [&](int axis) -> std::int64_t {
        return round < 3 ? least[axis] - (round == axis ? 1 : 0) : 1 + static_cast<int>(random() % 90);
      };
      const Size::Letters values{{"N", round}, {"H", size(0)}, {"W", size(1)}};
      const auto at = [&](const Size& formula) { return formula.substitute(values).number(); };
      Shape input;
      for (const Size& axis : general.inputs[0].shape) input.push_back(at(axis));
      const std::optional<Summary> concrete = if_valid(network, input);
      ASSERT_EQ(concrete.has_value(), values.at("H") >= least[0] && values.at("W") >= least[1])
          << to_string(input);
      if (!concrete) continue;
      ++compared;
      for (std::size_t i = 0; i < general.layers.size(); ++i) {
        const LayerSummary& layer = general.layers[i];
        for (std::size_t axis = 0; axis < layer.output.size(); ++axis) {
          ASSERT_EQ(at(layer.output[axis]), concrete->layers[i].output[axis].number()) << to_string(input);
        }
      }
      ASSERT_EQ(at(general.params), concrete->params.number());
      ASSERT_EQ(at(general.mult_adds), concrete->mult_adds.number());
    }
  }
  EXPECT_GT(compared, 1000);
}

TEST(Reverse, FindsTheSmallestInput) {
  EXPECT_EQ(smallest(digit_features + "Flatten() Linear(?, 10)", "8,1,28,28"), "8x1x6x6");
  EXPECT_EQ(smallest(digit_features + "Flatten() Linear(9216, 10)", "1,1,29,29"), "1x1x28x28");
  EXPECT_EQ(smallest(digit_features + "Flatten() Linear(9216, 10)", "N,1,H,W"), "[N, 1, 28, 28]");
  EXPECT_EQ(smallest(digit_features + "Flatten() Linear(64 * 6, 10)", "1,1,9,11"), "1x1x8x10");
  EXPECT_EQ(smallest("Conv2D(4, (5, 3)) MaxPooling2D()", "1,64,64,3"), "1x6x4x3");
  EXPECT_EQ(smallest("Linear(4, 2)", "1,4"), "none");
  EXPECT_EQ(smallest("Conv1d(1, 1, k)", "1,1,L"), "none");
}

TEST(Reverse, AWrongLinearGetsTheFixAndTheInputsThatFit) {
  const std::string wrong = digit_features + "Flatten() Linear(6400, 128)";
  EXPECT_TRUE(throws([&] { summary_of(wrong, "1,1,28,28"); },
                     {"layer 6", "6400", "layer 5 gives 9216 (64x12x12)", "write Linear(9216, 128)",
                      "1x1x24x24 to 1x1x25x25."}));
  EXPECT_TRUE(throws([&] { summary_of(wrong, "1,1,14,30"); }, {"or 1x1x14x44 to 1x1x14x45"}));
  EXPECT_TRUE(throws([] { summary_of("MaxPool1d(64) Flatten() Linear(10**6, 1)", "1,1,64"); },
                     {"1x1x64000000 to 1x1x64000063"}));
  EXPECT_TRUE(throws([] { summary_of(digit_features + "Linear(9216, 128)", "1,1,28,28"); },
                     {"put Flatten() before it"}));
}

TEST(Reverse, ATooSmallInputGetsTheSmallest) {
  EXPECT_TRUE(throws([] { summary_of(digit_features, "1,1,5,40"); },
                     {"layer 4", "height is 1", "accepts is 1x1x6x6"}));
}

TEST(Reverse, ASkipConnectionGetsTheNextSizeThatFits) {
  NetworkBuilder net;
  const auto x = net.input("x");
  net.output("y", net.concatenate({x, net.apply(Upsample{8}, net.apply(MaxPool{8}, x))}));
  EXPECT_TRUE(throws([&] { summarize(net.build(), Sizes{1, 3, 100, 64}); },
                     {"cannot be joined", "input of 1x3x104x64."}));
}

TEST(ReceptiveField, GrowsWithStridesAndDilations) {
  const auto field = [](const std::string& layers) {
    return summary_of(layers, "1,1,64,64").layers.back().receptive_field;
  };
  EXPECT_EQ(field(digit_features), (Shape{6, 6}));
  EXPECT_EQ(field("Conv2d(1, 1, 7, 2, 3) MaxPool2d(3, 2, 1) BatchNorm2d(1) Conv2d(1, 1, (3, 1), dilation=2)"),
            (Shape{27, 11}));
  EXPECT_EQ(field("MaxPool2d(4) Upsample(scale_factor=2) Conv2d(1, 1, 3)"), (Shape{8, 8}));
  EXPECT_EQ(field("AdaptiveAvgPool2d((1, 3))"), (Shape{64, 22}));
  EXPECT_EQ(field("MaxPool2d(8) Flatten() Linear(64, 64) Unflatten(1, (1, 8, 8)) Conv2d(1, 1, 3)"), Shape{});
}

TEST(Remarks, TellWhatAStrideDrops) {
  using Remarks = std::vector<std::string>;
  const auto remarks = [](const std::string& layer) {
    return summary_of(layer, "1,1,7,11").layers[0].remarks;
  };
  EXPECT_EQ(remarks("MaxPool2d(3)"),
            (Remarks{"the stride drops the last row of 7", "the stride drops the last 2 columns of 11"}));
  EXPECT_EQ(remarks("MaxPool2d(3, ceil_mode=True)"), Remarks{});
  EXPECT_EQ(remarks("Conv2d(1, 1, 3, 3, 1)"), Remarks{});
}

TEST(Formats, JsonHasNumbersAndFormulas) {
  EXPECT_EQ(
      to_json(summary_of("Flatten() Linear(?, 2, bias=False)", "1,3,L")),
      R"({"layers":[{"name":"0","type":"Flatten","output":[1,"3*L"],"params":0,"mult_adds":0,"bytes":"12*L"},)"
      R"({"name":"1","type":"Linear","output":[1,2],"params":"6*L","mult_adds":"6*L","bytes":8,"in_features":"3*L"}],)"
      R"("output":[1,2],"params":"6*L","mult_adds":"6*L","arena_bytes":null})"
      "\n");
}

TEST(Formats, NamesStayText) {
  Summary summary = summary_of("Sequential(OrderedDict([('<b>\"&\x01\xFF', ReLU())]))", "1,2");
  summary.arena = Arena{.bytes = 8, .blocks = {{.name = "</svg>", .bytes = 8}}};
  const std::string svg = to_svg(summary);
  EXPECT_NE(svg.find("&#60;b&#62;\"&#38; \uFFFD"), std::string::npos);
  EXPECT_EQ(svg.find("</svg>"), svg.rfind("</svg>"));
  EXPECT_NE(to_json(summary).find("<b>\\\"&\\u0001\\ufffd"), std::string::npos);
}

}  // namespace
}  // namespace convolt

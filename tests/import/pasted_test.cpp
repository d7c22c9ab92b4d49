// Layer lists as people paste them, and what is refused.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "convolt/network.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/errors.hpp"

namespace convolt {
namespace {

using test::throws;

/// Such as "0:Conv2d:1x4x6x6 1:ReLU:1x4x6x6".
std::string outline(const std::string& text, const std::vector<Sizes>& shapes = {{1, 1, 8, 8}}) {
  std::string result;
  for (const LayerSummary& layer : summarize(parse_layers(text), shapes).layers) {
    result += (result.empty() ? "" : " ") + layer.name + ":" + layer.type + ":" + to_string(layer.output);
  }
  return result;
}

testing::AssertionResult refused(const std::string& text, std::initializer_list<std::string_view> parts) {
  return throws([&] { trace(parse_layers(text), {{1, 1, 8, 8}}); }, parts);
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(Pasted, TorchFormsAgree) {
  for (const char* text : {
           "Conv2d(1, 4, 3) Flatten() Linear(?, 2)",
           "nn.Conv2d(1, 4, 3),\nnn.Flatten(),\nnn.Linear(4 * 6**2, 2),",
           "[Conv2d(1, 4, [3, 3]), Flatten(), Linear((8 - 2) * int(48 / 2), 2)];",
           "\uFEFFConv2d(1,\u00A04, 3, padding=\u2018valid\u2019)\r\n\r\nFlatten() # "
           "d\xE9j\xE0\r\nLinear(144, 2)\r\n",
           "Conv2d(1, 4, 3)\rFlatten() # old Mac\rLinear(1_44, 2)",
           "```python\n>>> m = nn.Sequential(nn.Conv2d(1, 4, 3),\n...   nn.Flatten(), nn.Linear(144, "
           "2))\n>>> print(m)\n```",
           R"(
import torch
from torch import (
    nn)
width = 4  # channels
device = torch.device("cuda")
model = torch.nn.Sequential(
    torch.nn.Conv2d(in_channels=1, out_channels=width, kernel_size=(3, 3)),  # 4 x 6 x 6
    nn.Flatten(),
    nn.Linear(width * 72 // 2, 2),
).to(device).eval()
summary(model, (1, 8, 8)))",
           "def make():\n  '''A net.\n  '''\n  layers = [Conv2d(1, 4, 3)]\n  layers.append(Flatten())\n"
           "  return nn.Sequential(*layers, Linear(144, 2))",
           "self.net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(n_features, 2))",
           "Sequential(\n  (0): Conv2d(1, 4, kernel_size=(3, 3), stride=(1, 1), padding=valid)\n"
           "  (1): Flatten(start_dim=1, end_dim=-1)\n  (2): Linear(in_features=144, out_features=2, "
           "bias=True)\n)",
           "(0): Conv2d(1, 4, 3) (1): Flatten() (2): Linear(144, 2)",
       }) {
    EXPECT_EQ(outline(text), "0:Conv2d:1x4x6x6 1:Flatten:1x144 2:Linear:1x2") << text;
  }
}

TEST(Pasted, NamesAreTheStateDicts) {
  EXPECT_EQ(outline("Sequential(ReLU(), Sequential(Sequential(), Flatten()), Tanh())"),
            "0:ReLU:1x1x8x8 1.1:Flatten:1x64 2:Tanh:1x64");
  const std::string named = "body.act:ReLU:1x1x8x8 flat:Flatten:1x64";
  EXPECT_EQ(outline("Sequential(\n(body): Sequential(\n(act): ReLU(inplace=True)\n)\n(flat): Flatten()\n)"),
            named);
  EXPECT_EQ(
      outline(
          "Sequential(OrderedDict([('body', Sequential(OrderedDict(act=ReLU()))), ('flat', Flatten())]))"),
      named);
  EXPECT_EQ(
      outline("b = Sequential()\nb.add_module('act', ReLU())\nm = Sequential()\nm.add_module('body', b)\n"
              "m.add_module('flat', Flatten())"),
      named);
}

TEST(Pasted, PrintedLazyLayers) {
  EXPECT_EQ(outline("LazyConv2d(0, 4, kernel_size=(3, 3)) LazyBatchNorm2d(0, eps=1e-05) Flatten() "
                    "LazyLinear(in_features=0, out_features=2, bias=True)"),
            "0:LazyConv2d:1x4x6x6 1:LazyBatchNorm2d:1x4x6x6 2:Flatten:1x144 3:LazyLinear:1x2");
}

TEST(Pasted, KerasFormsAgree) {
  for (const char* text : {
           "Conv2D(4, 3, input_shape=(8, 8, 1))\nFlatten()\nDense(2)",
           "model = keras.Sequential([keras.Input(shape=(8, 8, 1)),\n layers.Conv2D(4, kernel_size=(3, 3), "
           "activation=tf.nn.relu, kernel_regularizer=regularizers.l2(1e-4)),\n layers.Flatten(),\n"
           " layers.Dense(2, activation=\"softmax\", name='out'),\n], name='net')\nmodel.summary()",
           "size = (8, 8, 1)\nmodel = Sequential()\nmodel.add(Conv2D(4, (3, 3), "
           "input_shape=size))\nmodel.add(Flatten())\n"
           "model.add(Dense(2))\nmodel.compile(optimizer='adam',\n  metrics={'a': 1})",
           "m.add(InputLayer(batch_input_shape=(None, 8, 8, 1))); m.add(Conv2D(4, 3)); m.add(Flatten()); "
           "m.add(Dense(2))",
           "m = Sequential(layers=[Conv2D(4, 3), Sequential([Flatten()]), "
           "Dense(2)])\nm.build(input_shape=(None, 8, 8, 1))",
       }) {
    EXPECT_EQ(outline(text, {}), "0:Conv2D:1x6x6x4 1:Flatten:1x144 2:Dense:1x2") << text;
  }
}

TEST(Pasted, TheDialectShowsInArgumentsAndPrefixes) {
  EXPECT_EQ(outline("LSTM(3, 5)", {{2, 7, 3}}), "0:LSTM:2x7x5");
  EXPECT_EQ(outline("LSTM(5)", {{2, 7, 3}}), "0:LSTM:2x5");
  const auto order = [](const char* text) {
    return summarize(parse_layers(text), Sizes{1, 2, 3}).axis_order;
  };
  EXPECT_EQ(order("Flatten()"), nchw);
  EXPECT_EQ(order("tf.keras.layers.Flatten()"), nhwc);
  EXPECT_EQ(order("MaxPooling1D(data_format='channels_first')"), nchw);
}

TEST(Pasted, Shapes) {
  for (const char* text :
       {"1,3,224", "1x3x224", "(1, 3, 224)", "[1, 3, 2 * 112]", "torch.Size([1, 3, 224])"}) {
    EXPECT_EQ(to_string(parse_shape(text)), "1x3x224") << text;
  }
  EXPECT_EQ(to_string(parse_shape("N,3,2*x")), "[N, 3, 2*x]");
  for (const char* text : {"", "1,,2", "1,-2", "1.5", "1 2", "None,3"}) {
    EXPECT_TRUE(throws([&] { parse_shape(text); }, {"is not a shape"})) << text;
  }
}

TEST(Refused, PrintoutsSayWhatToPasteInstead) {
  for (const char* text :
       {"Net(\n  (fc): Linear(in_features=4, out_features=2)\n  (conv): Conv2d(1, 4, 3)\n)",
        "(fc): Linear(in_features=4, out_features=2)\n(conv): Conv2d(1, 4, 3)",
        "Sequential(\n (0): ModuleList(\n  (0-2): 3 x Linear(in_features=4, out_features=2)\n )\n (1): "
        "Conv2d(1, 4, 3)\n)"}) {
    EXPECT_TRUE(refused(text, {"print(model)", "class's source",
                               "\n  Linear(in_features=4, out_features=2)\n  Conv2d(1, 4, 3)"}))
        << text;
  }
  for (const char* text :
       {"--------\n Layer (type)    Output Shape    Param #\n========\n Conv2d-1   [-1, 4, 6, 6]   40\n",
        "Model: \"sequential\"\n\u2503 Layer (type) \u2503 Output Shape \u2503\n\u2502 conv2d (Conv2D) "
        "\u2502 (None, 6, 6, 4) \u2502"})
    EXPECT_TRUE(refused(text, {"summary table", "paste the source"})) << text;
}

TEST(Refused, OnlyACloseNameIsSuggested) {
  for (const char* text : {"GRN(4)", "Bilinear(1, 2, 3)", "Fold(2, 2)"}) {
    try {
      parse_layers(text);
      ADD_FAILURE() << text;
    } catch (const InputError& error) {
      EXPECT_TRUE(std::string_view(error.what()).ends_with("'")) << error.what();
    }
  }
}

TEST(Refused, UnknownNamesGetTheLineAndTheNearest) {
  EXPECT_TRUE(refused("ReLU()\nMaxPol2d(2)", {"line 2", "'MaxPol2d'", "did you mean 'MaxPool2d'"}));
  EXPECT_TRUE(refused("Relu()", {"did you mean 'ReLU'"}));
  EXPECT_TRUE(refused("Conv2d(1, 2, 3,\n strides=2)", {"line 2", "'strides'", "did you mean 'stride'"}));
  EXPECT_TRUE(refused("Conv2d(1, 2, kernel=3)", {"did you mean 'kernel_size'"}));
  EXPECT_TRUE(
      refused("\nConv2D(2, 3, data_format='channel_first')", {"line 2", "did you mean 'channels_first'"}));
  EXPECT_TRUE(refused("Dense(2, activation='rleu')", {"did you mean 'relu'"}));
  EXPECT_TRUE(refused("Dense(2, kernal_initializer='ones')", {"did you mean 'kernel_initializer'"}));
  EXPECT_TRUE(refused("Conv2d(1, 2, 3) MaxPool2d(2) Conv2D(2, 3)", {"Keras layer", "did you mean 'Conv2d'"}));
  EXPECT_TRUE(refused("os.system('true')", {"does not know 'os.system'"}));
}

TEST(Refused, WrongArguments) {
  EXPECT_TRUE(refused("Conv2d(1, 2)", {"needs 'kernel_size'", "(in_channels, out_channels, kernel_size,"}));
  EXPECT_TRUE(refused("Linear(8, 2, out_features=2)", {"'out_features' twice"}));
  EXPECT_TRUE(refused("Sigmoid(1)", {"too many"}));
  EXPECT_TRUE(refused("Linear(16 / 2, 2)", {"in_features", "whole number", "8.0"}));
  EXPECT_TRUE(refused("Conv2d(1, 2, (3, 3, 3))", {"kernel_size has 3 values"}));
  EXPECT_TRUE(refused("Conv2d(1, 2, -3)", {"kernel", "not -3"}));
  EXPECT_TRUE(refused("Conv2d(1, 4, 3)\nConv2d(3, 8, 3)",
                      {"line 2", "expects 3 channels", "write Conv2d(4, 8, ...)"}));
  EXPECT_TRUE(refused("Conv1d(1, 4, 3)", {"channels, length]", "1x1x8x8"}));
  EXPECT_TRUE(refused("ReflectionPad2d(8)", {"at least 9"}));
  EXPECT_TRUE(refused("Dropout(1.5)", {"from 0 to 1"}));
  EXPECT_TRUE(refused("MaxPool2d(2, return_indices=True)", {"return_indices"}));
  EXPECT_TRUE(refused("Reshape((5, -1))", {"64 elements"}));
}

TEST(Refused, BrokenText) {
  EXPECT_TRUE(refused("# nothing", {"no layers"}));
  EXPECT_TRUE(refused("ReLU()\nConv2d(1, 2, 3", {"line 2", "never closed"}));
  EXPECT_TRUE(refused("Conv2d(1, 2, 3\nReLU()", {"line 2", "'(' of line 1"}));
  EXPECT_TRUE(refused("GELU('tanh)\nReLU()", {"line 1", "quote"}));
  EXPECT_TRUE(refused("ReLU", {"ReLU()"}));
  EXPECT_TRUE(refused("ReLU()\n...\nReLU()", {"line 2", "'...'", "left out"}));
  EXPECT_TRUE(refused(std::string("\xFF\xFER\0e\0", 6), {"UTF-16"}));
  EXPECT_TRUE(refused("Linear(4 \u00D7 2, 1)", {"line 1", "ASCII"}));
}

TEST(Refused, PastTheLimits) {
  EXPECT_TRUE(refused(repeated("Sequential(", 100'000), {"64 levels"}));
  EXPECT_TRUE(refused("Linear(" + repeated("-", 100'000), {"64 levels"}));
  EXPECT_TRUE(refused("a = ReLU()\n" + repeated("a = Sequential(a)\n", 1000), {"64 levels"}));
  EXPECT_TRUE(refused("a = ReLU()\n" + repeated("a = Sequential(a, a)\n", 50), {"100000 layers"}));
  EXPECT_TRUE(refused(repeated("ReLU()", 100'001), {"100000 layers"}));
  EXPECT_TRUE(refused(repeated("1,", 600'000), {"1000000 words"}));
  EXPECT_TRUE(refused(std::string(9 << 20, ' '), {"8 MiB"}));
  EXPECT_TRUE(refused("Linear(8, 99999999999999999999)", {"too large"}));
  EXPECT_TRUE(refused("Linear(8, 9**9**9)", {"too large"}));
  EXPECT_TRUE(refused("ZeroPad2d(2**31)", {"2^60"}));
  EXPECT_TRUE(refused("Conv2d(1, 1, 3, dilation=2**62)", {"2^31"}));
  EXPECT_TRUE(refused("Linear(8, 2**62 * 2)", {"2^63"}));
  EXPECT_TRUE(refused("Unflatten(0, (1, 1, 1, 1))", {"limit is 6"}));
  EXPECT_TRUE(
      throws([] { trace(parse_layers("LSTM(2)"), {{1, 1'000'000'000, 1}}); }, {"at most 32768 steps"}));
  EXPECT_TRUE(
      throws([] { outline(repeated("Conv1d(1, 1, k, s) ", 1000), {{1, 1, letter("L")}}); }, {"formula"}));
}

TEST(Pasted, TenThousandLayers) {
  const Summary summary =
      summarize(parse_layers(repeated("Conv1d(1, 1, 2) ReLU()\n", 5000)), Sizes{1, 1, letter("L")});
  EXPECT_EQ(to_string(summary.outputs[0].shape), "[1, 1, L-5000]");
  EXPECT_EQ(to_string(summary.smallest_input.value()), "1x1x5001");
}

TEST(Pasted, ALayerMayBeChangedIfItsWeightsStayAsTheyAre) {
  const std::string model = "pool = nn.MaxPool2d(3)\nfc = nn.Linear(2, 4)\nmodel = nn.Sequential(pool, fc)\n";
  EXPECT_EQ(outline(model + "model.trainable = False"), "0:MaxPool2d:1x1x2x2 1:Linear:1x1x2x4");
  EXPECT_TRUE(refused(model + "pool.ceil_mode = True", {"write Linear(3, 4)"}));
  EXPECT_TRUE(refused(model + "fc.out_features = 3", {"line 4", "'out_features' cannot be set"}));
}

std::string printed(const std::string& layer) { return "Sequential(\n  (0): " + layer + "\n)"; }

TEST(Printed, AHiddenCeilModeIsAskedForWhereItChangesTheShape) {
  const std::string pool = "AvgPool2d(kernel_size=3, stride=3, padding=0";
  EXPECT_TRUE(throws([&] { summarize(parse_layers(printed(pool + ")")), parse_shape("1,1,8,9")); },
                     {"layer 0", "1x1x3x3 or 1x1x2x3", "add ceil_mode=True or ceil_mode=False"}));
  EXPECT_TRUE(
      throws([&] { summarize(parse_layers(printed(pool + ")")), parse_shape("1,1,H,W")); }, {"ceil_mode"}));
  const auto output = [](const std::string& text, const Shape& input) {
    return to_string(trace(parse_layers(text), {input}).summary.outputs[0].shape);
  };
  EXPECT_EQ(output(printed(pool + ")"), {1, 1, 6, 9}), "1x1x2x3");
  EXPECT_EQ(output(printed(pool + ", ceil_mode=True)"), {1, 1, 8, 9}), "1x1x3x3");
  EXPECT_EQ(output(printed(pool + ", ceil_mode=False)"), {1, 1, 8, 9}), "1x1x2x3");
  EXPECT_EQ(output(pool + ")", {1, 1, 8, 9}), "1x1x2x3");
}

TEST(Printed, AHiddenArgumentThatChangesOnlyValuesStopsOnlyARun) {
  for (const auto& [layer, name] :
       {std::pair<std::string, std::string>{"AvgPool2d(kernel_size=3, stride=1, padding=1",
                                            "count_include_pad"},
        {"Upsample(scale_factor=2.0, mode='bilinear'", "align_corners"},
        {"Upsample(scale_factor=1.7, mode='nearest'", "recompute_scale_factor"}}) {
    EXPECT_NO_THROW(summarize(parse_layers(printed(layer + ")")), parse_shape("1,1,8,8")));
    EXPECT_TRUE(refused(printed(layer + ")"), {"layer 0", "add " + name + "=True"}));
    EXPECT_NO_THROW(trace(parse_layers(printed(fmt::format("{}, {}=False)", layer, name))), {{1, 1, 8, 8}}));
  }
}

TEST(Printed, AHiddenArgumentThatChangesNothingIsNotAskedFor) {
  for (const char* layer :
       {"AvgPool2d(kernel_size=2, stride=2, padding=0)", "Upsample(scale_factor=2.0, mode='nearest')",
        "Upsample(scale_factor=1.5, mode='nearest')", "Upsample(size=(8, 8), mode='bilinear')",
        "UpsamplingBilinear2d(scale_factor=2.0, mode='bilinear')"})
    EXPECT_NO_THROW(trace(parse_layers(printed(layer)), {{1, 1, 8, 8}})) << layer;
  EXPECT_NO_THROW(trace(parse_layers(printed("Upsample(size=(8, 8), mode='bilinear')")), {{1, 1, 1, 1}}));
}

TEST(Printed, TheLayersOfAClassAreListedWithWhatIsNotKnown) {
  const std::string listed =
      "AvgPool2d(kernel_size=3, stride=3, padding=0, ceil_mode=?, count_include_pad=?)";
  EXPECT_TRUE(refused("Net(\n  (pool): AvgPool2d(kernel_size=3, stride=3, padding=0)\n)", {listed}));
  EXPECT_TRUE(refused(listed, {"add ceil_mode=True"}));
}

}  // namespace
}  // namespace convolt

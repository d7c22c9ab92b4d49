// Models as source. tests/python/frameworks/pasted_test.py holds whole ones to PyTorch and Keras.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <fstream>

#include "host/io/file.hpp"
#include "host/plan/plan.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace convolt {
namespace {

/// The table, or the error.
std::string said(const std::string& text, const std::vector<std::string>& shapes = {"2,3,10,10"}) try {
  std::vector<Sizes> sizes;
  sizes.reserve(shapes.size());
  for (const std::string& shape : shapes) sizes.push_back(parse_shape(shape));
  return to_string(summarize_with_arena(parse_layers(text), sizes, {}));
} catch (const InputError& error) {
  return std::string("error: ") + error.what();
}

testing::AssertionResult holds(const std::string& answer, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (answer.find(part) == std::string::npos)
      return testing::AssertionFailure() << "no '" << part << "' in:\n" << answer;
  }
  return testing::AssertionSuccess();
}

std::string with_each(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

/// A class whose convolution gives 4x8x8 of the usual input. `init` is line 5, and `forward` line 8.
std::string net(const std::string& init, const std::string& forward) {
  return fmt::format(
      "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n        self.conv = "
      "nn.Conv2d(3, 4, 3, padding='valid')\n"
      "        {}\n    def forward(self, x):\n        x = self.conv(x)\n        {}\n",
      with_each(init, "\n", "\n        "), with_each(forward, "\n", "\n        "));
}

const std::string plain_net = net("self.fc = nn.Linear(256, 5)", "return self.fc(x.flatten(1))");

TEST(Sources, EachCaseGetsItsAnswer) {
  std::ifstream file(test::source_path("tests/data/sources/cases.jsonl"));
  int count = 0;
  for (std::string line; std::getline(file, line); ++count) {
    const auto row = nlohmann::json::parse(line);
    SCOPED_TRACE(line);
    std::vector<std::string> shapes;
    for (const auto& shape : row["shapes"]) shapes.push_back(with_each(shape.dump(), "\"", ""));
    const std::string text =
        read_file(test::source_path("tests/data/sources/" + row["name"].get<std::string>() + ".txt"));
    const std::string answer = said(text, shapes);
    const std::string size = row.contains("size") ? row["size"].dump() : "";
    if (row.contains("says")) {
      EXPECT_TRUE(holds(answer, {row["says"].get<std::string>(), size}));
    } else if (row.contains("params")) {
      EXPECT_TRUE(holds(answer, {"(in " + size + ")"}));
      EXPECT_EQ(summarize(parse_layers(text)).params.number(), row["params"].get<std::int64_t>());
    } else {
      EXPECT_TRUE(holds(answer, {"write Linear(" + size + ", "}));
    }
  }
  EXPECT_EQ(count, 19);
}

TEST(Sources, APasteReadsAsItsCleanTextDoes) {
  const std::string clean = said(plain_net);
  ASSERT_TRUE(holds(clean, {"Linear (in 256)", "Arena"}));
  const auto before_lines = [](const std::string& first, const std::string& rest) {
    return first + with_each(plain_net, "\n", "\n" + rest);
  };
  for (const std::string& text : {
           with_each(plain_net, "    ", "\t"),
           "\uFEFF" + with_each(plain_net, "\n", "\r\n"),
           with_each(plain_net, "  ", "\u00A0 "),
           with_each(plain_net, "'valid'", "\u2018valid\u2019"),
           with_each(plain_net, "\n    ", "\n"),
           before_lines("    ", "    "),
           before_lines(">>> ", "... "),
           before_lines("In [3]: ", "   ...: "),
           "Here's my model (it's small):\n\n```python\n" + plain_net +
               "```\nWhat's wrong? I get\nRuntimeError: size mismatch, m1: [2 x 3]\n",
           "My code:\n\n" + before_lines("    ", "    "),
           "!pip install torch\n%matplotlib inline\n" + plain_net + "%time train()\n",
           plain_net + "for epoch in range(10:\n    print 'epoch', epoch\n    ...\nloss = criterion(out, "
                       "y\nmodel = Net().to(device)\n",
           plain_net + "while True:\n    pass\nrows = []\nfor i in range(10000):\n    for j in "
                       "range(10000):\n        rows.append(i)\n",
           plain_net + "\nNet(\n  (conv): Conv2d(3, 4, kernel_size=(3, 3))\n  (fc): Linear(in_features=256, "
                       "out_features=5)\n)\n",
           net("self.fc = nn.Linear(256, 5)\nself.loss = nn.MSELoss()\nwandb.watch(self)",
               "if x.isnan().any():\n  logger.warn('NaN')\nreturn self.fc(x.flatten(1))"),
       })
    EXPECT_EQ(said(text), clean) << text;
}

TEST(Sources, WhatCannotBeFollowedIsNamedWhereTheModelNeedsIt) {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {net("pass", "return torch.fft.fft2(x).flatten(1)"),
            "line 8: convolt does not know 'torch.fft.fft2'"},
           {net("self.a, self.b = make(), make()", "return x + sum(f(x) for f in (self.a, self.b))"),
            "line 5: convolt does not know 'make'"},
           {net("self.body = resnet18()", "return self.body(x)"), "line 5: convolt does not know 'resnet18'"},
           {net("pass", "if x.sum() > 0:\n  x = x[:, :2]\nreturn x"),
            "line 8: this branch depends on a tensor's values"},
           {net("pass", "if x.sum() > 0:\n  return x[0]\nreturn x"), "line 8: this branch"},
           {net("self.all = nn.Sequential()\nif deep:\n  self.all.append(nn.MaxPool2d(2))",
                "return self.all(x)"),
            "line 6: the text does not give 'deep' a value"},
           {net("steps = []\nfor k in load():\n  steps += [nn.MaxPool2d(k)]\nself.all = "
                "nn.Sequential(*steps)",
                "return self.all(x)"),
            "line 6: convolt does not know 'load'"},
           {"def grow(m):\n  m.append(nn.MaxPool2d(2))\n" +
                net("self.all = nn.Sequential()\nif deep: grow(self.all)", "return self.all(x)"),
            "line 8: the text does not give 'deep'"},
           {"from mine import Conv2d\n" + net("self.own = Conv2d(4, 4, 3)", "return self.own(x)"),
            "line 6: convolt does not know 'mine.Conv2d'"},
       })
    EXPECT_TRUE(holds(said(text), {"error: ", cause, "convolt.plan(module)"})) << text;
}

TEST(Sources, ALineThatMayHoldALayerIsNeverPassedOver) {
  const auto keras = [](const std::string& line) {
    return said("m = Sequential()\nm.add(Conv2D(4, 3))\n" + line + "\nm.add(Flatten())\n");
  };
  EXPECT_TRUE(holds(keras("m.add(MaxPooling2D(2)"), {"error: line 4", "line 3"}));
  EXPECT_TRUE(holds(keras("..."), {"error: line 3", "left out"}));
  EXPECT_TRUE(holds(keras("m.add(MaxPoling2D(2))"), {"error: line 3", "did you mean 'MaxPooling2D'"}));
  EXPECT_TRUE(holds(keras("MaxPooling2D(2)"), {"error: line 3", "outside the model"}));
  EXPECT_TRUE(holds(keras("if pooled: m.add(MaxPooling2D(2))"), {"error: line 3", "'pooled'"}));
  EXPECT_TRUE(holds(said(net("pass", "...\nreturn x")), {"error: line 8", "left out"}));
  EXPECT_TRUE(holds(said(with_each(plain_net, "x):", "x)")), {"error: line 6"}));
  EXPECT_TRUE(
      holds(said(with_each(plain_net, "\n        x =", "\n\tx =")), {"error: line 7", "tabs and spaces"}));
}

TEST(Sources, LooseLinesSayWhatWasAssumed) {
  const std::string lines =
      "self.conv = nn.Conv2d(3, 4, 3)\nself.fc = nn.Linear(?, 5)\nself.pool = nn.MaxPool2d(2)\n";
  EXPECT_TRUE(holds(said("self.conv = nn.Conv2d(3, 4, 3)\nself.fc = nn.Linear(9, 5)"),
                    {"write Linear(256, 5)", "assumed"}));
  EXPECT_TRUE(
      holds(said("conv = nn.Conv2d(3, 4, 3)\npool = nn.MaxPool2d(2)"), {"pool ", "2x4x4x4", "assumed"}));
  for (const std::string& text :
       {lines + "x = self.pool(F.relu(self.conv(x)))\nx = self.fc(x.view(x.size(0), -1))",
        lines + "def forward(self, x):\n  return self.fc(self.pool(self.conv(x)).flatten(1))",
        with_each(lines, "self.", "") +
            "x = torch.rand(1, 3, 6, 6)\nx = pool(conv(x))\ny = fc(x.view(len(x), -1))"}) {
    EXPECT_TRUE(holds(said(text), {"Linear (in 64)  2x5"})) << text;
    EXPECT_FALSE(holds(said(text), {"assumed"}));
  }
  EXPECT_TRUE(holds(said("x = Conv2D(4, 3)(x)\nx = Flatten()(x)\ny = Dense(2)(x)", {"1,10,10,3"}),
                    {"Dense (in 256)"}));
}

TEST(Sources, OneOfSeveralModelsIsChosenAndNamed) {
  const std::string both = with_each(with_each(plain_net, "Net", "Other"), "5)", "7)") + plain_net;
  EXPECT_TRUE(holds(said(both), {"Output          2x5", "This is Net, and the text also has Other"}));
  EXPECT_TRUE(holds(said(both + "model = Other()\nspare = Net()"), {"Output          2x7"}));
  EXPECT_TRUE(holds(said(both + "y = Other()(torch.randn(6, 3, 10, 10))", {}), {"Output          6x7"}));
}

TEST(Sources, OpenArgumentsAreLetters) {
  const std::string text = with_each(
      net("self.fc = nn.Linear(256, classes * len(data.kinds))", "return self.fc(x.flatten(1)) / scale"),
      "(self):", "(self, classes):");
  EXPECT_TRUE(holds(said(text), {"[2, classes*len_kinds]", "arguments (classes)"}));
  EXPECT_TRUE(holds(said(net("pass", "return x if x.size(2) > 4 else -x"), {"N,3,H,W"}),
                    {"error: line 8", "give --shape"}));
}

TEST(Sources, WhatOnlyItsShapeIsKnownOfIsPlannedAndNotRun) {
  for (const char* forward : {"return x.cumsum(1)", "x[:, 0] = 0\nreturn x", "x[:, 0].relu_()\nreturn x",
                              "return x + torch.randn_like(x)"}) {
    EXPECT_TRUE(holds(said(net("pass", forward)), {"Output          2x4x8x8", "There is no arena"}))
        << forward;
    EXPECT_TRUE(test::throws([&] { trace(parse_layers(net("pass", forward)), {{2, 3, 10, 10}}); },
                             {"cannot compute"}));
  }
}

TEST(Advice, AViewThatChangesTheBatchIsCaught) {
  const auto viewed = [](const std::string& sizes, int features) {
    return said(net(fmt::format("self.fc = nn.Linear({}, 5)", features),
                    fmt::format("return self.fc(F.relu(x.view({})))", sizes)));
  };
  for (const auto& [sizes, features] :
       {std::pair{"-1, 100", 100}, {"-1, 128", 128}, {"2, 100", 100}, {"16, -1", 256}, {"8, -1", 256}})
    EXPECT_TRUE(holds(viewed(sizes, features), {"error: ", "write Linear(256, ", "view(-1, 256)"})) << sizes;
  EXPECT_TRUE(holds(viewed("-1, 128", 128), {"fits an input of 2x3x6x10"}));
  EXPECT_TRUE(holds(viewed("-1, 64", 64), {"Output          8x5", "the first axis changes from 2 to 8"}));
  EXPECT_TRUE(holds(viewed("batch, -1", 256), {"Output          2x5", "needs 2 == batch"}));
  EXPECT_TRUE(
      holds(said(net("self.fc = nn.Linear(4, 5)", "return self.fc(x.permute(0, 2, 3, 1).reshape(-1, 4))")),
            {"Output          128x5"}));
}

TEST(Advice, AMissingBatchIsNamedWithTheSizeThatItGives) {
  const std::string layers = "Conv2d(1, 5, 3, padding=1) ReLU() MaxPool2d(2) Flatten() ";
  EXPECT_TRUE(holds(said(layers + "Linear(?, 2)", {"1,28,28"}),
                    {"error: ", "batch seems to be missing", "980", "1x1x28x28"}));
  EXPECT_TRUE(holds(said(layers + "Linear(900, 2)", {"1,28,28"}),
                    {"batch seems to be missing", "write Linear(980, 2)"}));
  EXPECT_TRUE(
      holds(said(layers, {"1,28,28"}), {"Output          5x196", "batch seems to be missing", "980"}));
  EXPECT_TRUE(holds(said("Conv1d(2, 5, 3) Flatten() Linear(40, 2)", {"2,10"}),
                    {"batch seems to be missing", "1x2x10, the input fits"}));
  EXPECT_TRUE(
      holds(said(net("self.fc = nn.Linear(256, 5)", "return self.fc(x.view(x.size(0), -1))"), {"3,10,10"}),
            {"batch seems", "256"}));
  EXPECT_TRUE(holds(said("Conv2D(4, 3)", {"28,28,1"}), {"With a batch", "1x28x28x1"}));
}

TEST(Sources, FollowingIsBounded) {
  EXPECT_TRUE(holds(said("y, h, c = LSTM(5, return_state=True)(x)\nmodel = Model(x, y)"),
                    {"error: line 1", "input's shape"}));
  EXPECT_TRUE(holds(said(net("pass", "while True:\n  pass")), {"error: ", "steps"}));
  EXPECT_TRUE(
      holds(said(net("pass", "return self.forward(torch.zeros(2, 3, 9, 9))")), {"error: ", "levels deep"}));
  EXPECT_TRUE(
      holds(said(net("self.a = [0]\nfor i in range(99): self.a = self.a + self.a", "return x[self.a]")),
            {"error: ", "too long"}));
  EXPECT_TRUE(holds(
      said(net("self.s = 'a'\nfor i in range(10): self.s += self.s", "return getattr(self, self.s)(x)")),
      {"error: ", "1000 characters"}));
  EXPECT_TRUE(holds(said(net("pass", "a = []\na.append(a)\nreturn a")), {"error: ", "too many outputs"}));
}

}  // namespace
}  // namespace convolt

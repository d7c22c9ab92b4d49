#include <sys/stat.h>

#include <csignal>

#include "convolt/files.hpp"
#include "host/io/file.hpp"
#include "tests/cli/digits.hpp"
#include "tests/onnx/writer.hpp"

namespace convolt::test {
namespace {

using RunCommand = DigitsCommand;

TEST_F(RunCommand, ReadsTheDrawnDigitsOnEachDevice) {
  for (const char* device : {"cpu", "cuda", "cuda:0"}) {
    EXPECT_TRUE(gives_logits(digits({"--device", device, "--layout", "nhwc"}))) << device;
  }
  const Outcome automatic = digits({});
  EXPECT_TRUE(gives_logits(automatic));
  EXPECT_TRUE(has(automatic.err, "running on " + device_facts().name));
}

TEST_F(RunCommand, MatchesPyTorchOnMnist) {
  SKIP_WITHOUT_SHARED("digits/mnist.npy");
  const HostTensor expected = load_npy(shared_path("digits/mnist_logits.npy"));
  input = shared_path("digits/mnist.npy");
  for (const auto& [dtype, tolerance] : {std::pair{"f16", 0.05}, {"f32", 1e-4}}) {
    ASSERT_EQ(digits({"--device", "cuda", "--dtype", dtype}).status, 0);
    const HostTensor y = load_npy(output);
    ASSERT_EQ(y.shape, expected.shape);
    for (std::size_t i = 0; i < y.values.size(); ++i)
      ASSERT_NEAR(y.values[i], expected.values[i], tolerance) << dtype;
  }
}

TEST_F(RunCommand, BatchesGiveTheSameResultWithAShortLastOne) {
  for (const char* device : {"cpu", "cuda"})
    EXPECT_TRUE(gives_logits(digits({"--device", device, "--batch", "3"})));
}

TEST_F(RunCommand, RefusesBatchesThatWouldChangeTheResult) {
  const Outcome outcome =
      run_convolt({"run", "-", "--input", input, "--output", output, "--batch", "3"}, {}, "Softmax(dim=0)");
  EXPECT_TRUE(fails(outcome, 2, "would change the result"));
}

TEST_F(RunCommand, PrintsTheTopClassesWithTheirLabels) {
  write_file(
      folder / "names.txt",
      "\xEF\xBB\xBFzero \r\none\rtwo\nthree\r\nfour\r\nfive\r\nsix\r\nseven\r\neight\r\nnine {}\r\n\r\n");
  const Outcome outcome =
      digits({"--device", "cpu", "--top", "1", "--labels", folder / "names.txt", "--batch", "4"});
  EXPECT_TRUE(outcome.out.starts_with("0:  zero (")) << outcome.out;
  EXPECT_TRUE(has(outcome.out, "9:  nine {} ("));
  EXPECT_EQ(std::ranges::count(outcome.out, '\n'), 10);
}

TEST_F(RunCommand, TakesImagesAsOneBatchInTheModelsOwnOrder) {
  const std::string png = source_path("tests/data/images/waves.png");
  const std::string jpeg = source_path("tests/data/images/waves.jpg");
  for (const auto& [layers, shape, order] :
       {std::tuple{"Identity()", "1,3,8,10", nchw}, {"Activation('linear')", "1,8,10,3", nhwc}}) {
    const Outcome outcome =
        run_convolt({"run", "-", "--shape", shape, "--input", jpeg, png, "--output", output, "--resize", "13",
                     "--mean", "0.1,0.2,0.3", "--std", "0.5", "--device", "cpu"},
                    {}, layers);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const HostTensor both = load_npy(output);
    const HostTensor second = load_image(png, {.height = 8,
                                               .width = 10,
                                               .shorter_side = 13,
                                               .mean = {0.1F, 0.2F, 0.3F},
                                               .deviation = {0.5F},
                                               .axis_order = order});
    ASSERT_EQ(both.values.size(), 2 * second.values.size());
    EXPECT_TRUE(std::equal(second.values.rbegin(), second.values.rend(), both.values.rbegin()));
  }
  const Outcome classes =
      run_convolt({"run", "-", "--input", png, "--device", "cpu"}, {}, "AdaptiveAvgPool2d(1)");
  EXPECT_TRUE(classes.out.starts_with(png + ":  ")) << classes.out << classes.err;
  // With three rows to an image, the second is not the second image's.
  const Outcome rows = run_convolt({"run", "-", "--input", png, jpeg, "--device", "cpu"}, {},
                                   "AdaptiveAvgPool2d((2, 1)) Flatten(0, 1)");
  EXPECT_TRUE(has(rows.out, "\n1:  "));
}

TEST_F(RunCommand, TakesAnOnnxModelWithItsOwnWeights) {
  SKIP_WITHOUT_SHARED("digits/model.onnx");
  EXPECT_TRUE(gives_logits(
      run_convolt({"run", shared_path("digits/model.onnx"), "--input", input, "--output", output})));
}

TEST_F(RunCommand, AFailureLeavesTheOutputAsItWas) {
  write_file(output, "before");
  weights = folder / "absent.safetensors";
  EXPECT_TRUE(fails(digits({}), 2, "absent.safetensors"));
  weights = source_path("examples/digits/weights.safetensors");
  EXPECT_TRUE(fails(digits({"--device", "cuda:99"}), 3, "no GPU 99"));
  EXPECT_EQ(read_file(output), "before");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST_F(RunCommand, NoOutputIsLostToAnother) {
  model = folder / "deux têtes.ONNX";
  write_file(model, onnx::model(onnx::input({"2"}) + onnx::node("Relu", {"x"}, {"y"}) +
                                onnx::node("Neg", {"x"}, {"z"}) + onnx::field(12, onnx::field(1, "z"))));
  save_npy(input = folder / "entrée 1.npy", {{2}, {1, -2}});
  const auto with_second = [&](const std::string& second) {
    return run_convolt({"run", model, "--device", "cpu", "--input", input, "--output", output, second});
  };
  EXPECT_TRUE(fails(with_second(folder / "." / std::filesystem::path(output).filename()), 2, "twice"));
  write_file(output, "old");
  EXPECT_TRUE(fails(with_second("/dev/full"), 2, "No space"));
  EXPECT_EQ(read_file(output), "old");

  ASSERT_EQ(with_second(folder / "y.npy").status, 0);
  EXPECT_EQ(load_npy(output).values, (std::vector<float>{-1, 2}));
  EXPECT_EQ(load_npy(folder / "y.npy").values, (std::vector<float>{1, 0}));
}

TEST_F(RunCommand, ASignalLeavesNoDraft) {
  // The second output is a pipe that nobody reads, so the run waits there with the first one open.
  model = folder / "two.onnx";
  write_file(model, onnx::model(onnx::input({"2"}) + onnx::node("Relu", {"x"}, {"y"}) +
                                onnx::node("Neg", {"x"}, {"z"}) + onnx::field(12, onnx::field(1, "z"))));
  save_npy(input = folder / "x.npy", {{2}, {1, -2}});
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const std::string script =
      R"(cd "$1"; (until ls .*.part; do sleep 0.01; done; kill -$2 $$) & shift 2; exec "$@")";
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    write_file(output, "old");
    const Outcome outcome = run({{"timeout",
                                  "20",
                                  "env",
                                  "--default-signal",
                                  "sh",
                                  "-c",
                                  script,
                                  "sh",
                                  folder.path(),
                                  std::to_string(number),
                                  built_path("convolt"),
                                  "run",
                                  model,
                                  "--device",
                                  "cpu",
                                  "--input",
                                  input,
                                  "--output",
                                  output,
                                  "pipe"}});
    EXPECT_EQ(outcome.status, 128 + number);
    EXPECT_TRUE(has(outcome.out, ".part"));
    EXPECT_EQ(read_file(output), "old");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 4) << number;
  }
}

TEST_F(RunCommand, NoNameCanSteerTheTerminal) {
  const std::string name = "a\x1B[2J\r\u009B\u202E\x9B\x7F\u00E9";  // NOLINT(misc-misleading-bidirectional)
  const std::string shown = R"(a\x1b[2J\x0d\xc2\x9b\xe2\x80\xae\x9b\x7fé)";
  model = folder / "named.onnx";
  const std::string mean = onnx::node("GlobalAveragePool", {"x"}, {name});
  write_file(model,
             onnx::model(onnx::input({"1", "3", "2", "2"}) + mean + onnx::node("Relu", {name}, {"y"})));
  EXPECT_TRUE(has(run_convolt({"plan", model}).out, "\n" + shown));
  EXPECT_TRUE(fails(run_convolt({"plan", folder / name}), 2, shown));

  const std::string listed = "Sequential(OrderedDict([('" + name + "', MaxPool2d(2))]))";
  const Outcome table = run_convolt({"plan", "-", "--shape", "1,1,3,3"}, {}, listed);
  EXPECT_TRUE(has(table.out, "\n" + shown));
  EXPECT_TRUE(has(table.out, "Layer " + shown));
  const std::string json = run_convolt({"plan", "-", "--shape", "1,1,3,3", "--json"}, {}, listed).out;
  EXPECT_TRUE(has(json, R"(a\u001b[2J\r\u009b\u202e\ufffd\u007f\u00e9)"));

  const std::string image = folder / (name + ".png");
  std::filesystem::copy(source_path("tests/data/images/waves.png"), image);
  write_file(folder / "labels", "red\x1B]0;title\a\ngreen\nblue\n");
  const Outcome classes =
      run_convolt({"run", model, "--device", "cpu", "--input", image, "--labels", folder / "labels"});
  EXPECT_TRUE(has(classes.out, shown + ".png:"));
  EXPECT_TRUE(has(classes.out, R"(red\x1b]0;title\x07 ()"));
}

TEST_F(RunCommand, AModelWithABatchOfItsOwnTakesAnyOtherInBatches) {
  for (const char* name :
       {"batch-short-last-piece-dynamo", "batch-resize-dynamo", "batch-rows-of-boxes-dynamo"}) {
    const std::filesystem::path frozen = source_path("tests/data/onnx/frozen") / name;
    for (const char* device : {"cpu", "cuda"}) {
      const Outcome outcome = run_convolt({"run", frozen / "model.onnx", "--input", frozen / "input_0.npy",
                                           "--output", output, "--batch", "1", "--device", device});
      ASSERT_EQ(outcome.status, 0) << outcome.err;
      EXPECT_TRUE(is_close(load_npy(output), load_npy(frozen / "output_0.npy"), 1e-5)) << name;
    }
  }
}

TEST_F(RunCommand, ABatchThatTheModelHoldsIsNeverSplit) {
  model = folder / "resize.onnx";
  save_npy(input = folder / "x.npy", {{4, 1, 1}, {1, 2, 3, 4}});
  const auto in_halves = [&](const std::string& declared) {
    write_file(model, onnx::model(onnx::input({declared, "1", "1"}) + onnx::integers("sizes", {4, 1, 2}) +
                                  onnx::node("Resize", {"x", "", "", "sizes"}, {"y"})));
    return run_convolt(
        {"run", model, "--device", "cpu", "--input", input, "--output", output, "--batch", "2"});
  };
  EXPECT_TRUE(fails(in_halves("dynamic"), 2, "would change the result"));
  ASSERT_EQ(in_halves("4").status, 0);
  EXPECT_TRUE(is_close(load_npy(output), {{4, 1, 2}, {1, 1, 2, 2, 3, 3, 4, 4}}, 0));
}

TEST_F(RunCommand, APrintedModelIsPlannedButNotRunWithoutWhatPrintingHid) {
  const std::string printed = "Sequential(\n  (0): Upsample(scale_factor=2.0, mode='bilinear')\n)";
  EXPECT_TRUE(has(run_convolt({"plan", "-", "--shape", "1,1,3,3"}, {}, printed).out, "Arena"));
  EXPECT_TRUE(fails(run_convolt({"run", "-", "--input", input, "--output", output}, {}, printed), 2,
                    "align_corners=True"));
}

TEST_F(RunCommand, RefusesWeightsThatNoLayerUsesUnlessAsked) {
  const std::string layers = read_file(model);
  model = folder / "unbiased.txt";
  write_file(model, std::string(layers).insert(layers.find(')', layers.rfind("Linear(")), ", bias=False"));
  for (const char* device : {"cpu", "cuda"}) {
    EXPECT_TRUE(fails(digits({"--device", device}), 2, ".bias"));
    EXPECT_FALSE(std::filesystem::exists(output));
  }
  EXPECT_EQ(digits({"--device", "cpu", "--no-strict"}).status, 0);
}

TEST_F(RunCommand, TuningKeepsTheResultAndRemembersItsChoices) {
  const std::string cache = folder / "cache";
  save_npy(input = folder / "x.npy", {{1, 1, 2, 2}, {1, 4, 3, 2}});
  const auto pooled = [&](std::vector<std::string> more) {
    more.insert(more.begin(), {"run", "-", "--device", "cuda", "--input", input, "--output", output});
    EXPECT_EQ(run_convolt(more, {"CONVOLT_CACHE_DIR=" + cache}, "MaxPool2d(2)").status, 0);
    EXPECT_EQ(load_npy(output).values, std::vector<float>{4});
    return std::filesystem::exists(cache + "/tuning");
  };
  EXPECT_FALSE(pooled({}));
  EXPECT_TRUE(pooled({"--tune"}));
}

TEST_F(RunCommand, WrongUsageExitsWithTwo) {
  EXPECT_TRUE(fails(digits({"--dtype", "f64"}), 2, "f32, tf32, f16, bf16"));
  EXPECT_TRUE(fails(digits({"--device", "gpu"}), 2, "cuda:N"));
  EXPECT_TRUE(fails(digits({"--shape", "1,1,28,28"}), 2, "10x1x28x28"));
  EXPECT_TRUE(fails(digits({"--mean", "0.5"}), 2, "PNG"));
  EXPECT_TRUE(fails(digits({"--input", input}), 2, "given 2 times"));
  EXPECT_TRUE(fails(digits({"--unheard-of"}), 2, "--unheard-of"));
  EXPECT_TRUE(fails(run_convolt({"run", model, "--input", input}), 2, "--weights"));
}

}  // namespace
}  // namespace convolt::test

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
      "\xEF\xBB\xBFzero\r\none\r\ntwo\r\nthree\r\nfour\r\nfive\r\nsix\r\nseven\r\neight\r\nnine {}\r\n\r\n");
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

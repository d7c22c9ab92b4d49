// Files past each reader's limits are refused, with the cause, in 1 GB of address space.
#include "host/io/file.hpp"
#include "tests/cli/digits.hpp"
#include "tests/onnx/writer.hpp"

namespace convolt::test {
namespace {

std::string repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

std::string npy_of_shape(const std::string& shape) {
  const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (" + shape + ")}";
  return std::string("\x93NUMPY\1") + '\0' + static_cast<char>(header.size()) + '\0' + header;
}

std::string safetensors_with(const std::string& header) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header;
}

class Limits : public DigitsCommand {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "a sanitizer reserves more address space than the cap";
#endif
  }

  std::string file(const std::string& name, const std::string& bytes) const {
    write_file(folder / name, bytes);
    return folder / name;
  }

  /// Of 4 GB, all of it a hole.
  std::string vast(const std::string& name) const {
    std::filesystem::resize_file(file(name, ""), std::uintmax_t{1} << 32);
    return folder / name;
  }

  /// The timeout only guards against a hang.
  static Result refuses(std::vector<std::string> words, const std::string& cause) {
    words.insert(words.begin(), {"timeout", "60", "prlimit", "--as=1000000000", built_path("convolt")});
    return fails(run({std::move(words)}), 2, cause);
  }

  Result run_is_refused(const std::string& cause) const {
    return refuses(arguments({"--device", "cpu"}), cause);
  }
};

TEST_F(Limits, LayerLists) {
  const auto planning = [](const std::string& path) {
    return std::vector<std::string>{"plan", path, "--shape", "1,1,8,8"};
  };
  EXPECT_TRUE(refuses(planning(vast("net.txt")), "limit of 8388608 bytes"));
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {repeated("ReLU()\n", 100'001), "100000 layers"},
           {repeated("(", 2'000'000), "1000000 words"},
           {"Conv2d(1, 1, " + repeated("(", 100'000) + "1" + repeated(")", 100'001), "64 levels"},
           {repeated("Sequential(", 100'000) + "ReLU()" + repeated(")", 100'000), "64 levels"},
           {"Conv2d(1, 99999999999999999999, 1)", "too large"},
           {"Conv2d(1, 1, 1, padding=2000000000)", "passes 2^63"},
       }) {
    EXPECT_TRUE(refuses(planning(file("net.txt", text)), cause)) << text.substr(0, 40);
  }
}

TEST_F(Limits, OnnxModels) {
  const std::string relu = onnx::input({"1"}) + onnx::node("Relu", {"x"}, {"y"});
  std::string nested;
  for (int depth = 0; depth < 10'000; ++depth)
    nested = onnx::node("If", {"x"}, {"y"}, onnx::attribute("then_branch", onnx::field(6, nested)));
  for (const auto& [graph, cause] : std::vector<std::pair<std::string, std::string>>{
           {relu + repeated(onnx::field(1, ""), 1 << 20), "more than 524288 nodes"},
           {relu + onnx::floats("w", {1LL << 40, 1LL << 40}, {}), "2^60"},
           {relu + onnx::floats("w", {1LL << 40}, {1}), "cut short"},
           {relu + onnx::external("w", {1}, repeated("a", 1025)), "1024 bytes"},
           {onnx::input({"1"}) + nested, "nested more than 16 deep"},
       }) {
    EXPECT_TRUE(refuses({"plan", file("net.onnx", onnx::model(graph))}, cause));
  }
}

TEST_F(Limits, Arrays) {
  for (const auto& [shape, cause] : std::vector<std::pair<std::string, std::string>>{
           {"4294967296, 4294967296", "2^60"},
           {"99999999999999999999,", "64-bit"},
           {"1000000000, 1, 28, 28", "cut short"},
           {repeated("1,", 65), "64 axes"},
       }) {
    input = file("x.npy", npy_of_shape(shape));
    EXPECT_TRUE(run_is_refused(cause));
  }
}

TEST_F(Limits, Weights) {
  const auto of_shape = [](const std::string& shape) {
    return R"({"w": {"dtype": "F32", "data_offsets": [0, 0], "shape": )" + shape + "}}";
  };
  for (const auto& [header, cause] : std::vector<std::pair<std::string, std::string>>{
           {"{" + repeated(" ", 4 << 20) + "}", "the limit is 4194304"},
           {of_shape(repeated("[", 2'000'000) + repeated("]", 2'000'000)), "whole numbers"},
           {of_shape("[4294967296, 4294967296]"), "2^60"},
           {of_shape("[1000000000000]"), "cut short"},
       }) {
    weights = file("w.safetensors", safetensors_with(header));
    EXPECT_TRUE(run_is_refused(cause));
  }
}

TEST_F(Limits, Images) {
  std::string png = read_file(source_path("tests/data/images/waves.png"));
  // Its header now says 16,384 pixels each way.
  png.replace(16, 8, repeated({0, 0, 0x40, 0}, 2));
  input = file("x.png", png);
  EXPECT_TRUE(run_is_refused("67108864 pixels"));
  input = vast("x.png");
  EXPECT_TRUE(run_is_refused("limit of 536870912 bytes"));
}

TEST_F(Limits, Suites) {
  const auto compiling = [](const std::string& path) {
    return std::vector<std::string>{"compile", path, "--arch", "sm_90"};
  };
  const std::string header = "name,c,size,k,kernel\n";
  EXPECT_TRUE(refuses(compiling(vast("suite.csv")), "limit of 1048576 bytes"));
  EXPECT_TRUE(refuses(compiling(file("suite.csv", header + "a,99999999999,8,1,1")), "whole numbers"));
  EXPECT_TRUE(
      refuses(compiling(file("suite.csv", header + "a,2000000000,2000000000x2000000000,1,1")), "line 2"));
}

}  // namespace
}  // namespace convolt::test

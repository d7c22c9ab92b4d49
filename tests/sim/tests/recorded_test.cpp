// The tensor cores against inner products that Faizan Khattak and Mantas Mikaitis recorded on real cards.
#include <cstring>
#include <filesystem>
#include <map>

#include "tests/sim/tests/harness.hpp"

namespace convolt::sim {
namespace {

struct Product {
  std::array<u32, 8> a{}, b{};
  float sum = 0;
};

/// A row is k values of a, k of b, the sum that went in and the one that came out.
std::vector<std::vector<float>> rows_of(const std::string& npy) {
  const std::string bytes = read_file(npy);
  const size_t width = std::stoul(bytes.substr(bytes.find(',', bytes.find("'shape'")) + 1));
  std::vector<std::vector<float>> rows;
  for (size_t at = 10 + load<u16>(&bytes[8]); at < bytes.size(); at += 4 * width)
    std::memcpy(rows.emplace_back(width).data(), &bytes[at], 4 * width);
  return rows;
}

Product product_of(const std::vector<float>& row, const std::string& type) {
  const size_t k = row.size() / 2 - 1;
  Product product{.sum = row[2 * k]};
  for (size_t i = 0; i < 2 * k; ++i) {
    std::array<u32, 8>& words = i < k ? product.a : product.b;
    if (type == "tf32") {
      words.at(i % k) = bits_of(row[i]);
    } else {
      words.at(i % k / 2) |= (type == "f16" ? to_half(row[i]) : to_bfloat(row[i])) << i % 2 * 16;
    }
  }
  return product;
}

class Recorded : public SimTest, public testing::WithParamInterface<std::string> {};

TEST_P(Recorded, ProductsAreEqualBitForBit) {
  const std::string folder = CONVOLT_SOURCE_DIR "/../shared/tensor_cores/";
  if (!std::filesystem::exists(folder))
    GTEST_SKIP() << "the public test data ../shared/tensor_cores is absent";
  int major = 0;
  int minor = 0;
  ok(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  ok(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
  const int arch = 10 * major + minor;
  const std::string& type = GetParam();
  const std::string card = std::map<int, std::string>{{80, "a100"}, {86, "ada"}, {90, "h100"}}.at(arch);

  std::vector<Product> products;
  std::vector<u32> expected;
  for (const std::vector<float>& row :
       rows_of(folder + card + "_" + (type == "f16" ? "fp16" : type) + ".npy")) {
    products.push_back(product_of(row, type));
    expected.push_back(bits_of(row.back()));
  }
  ASSERT_GE(products.size(), 1000U);
  const Buffer given(products);
  const std::string target = "sm_" + std::to_string(arch) + (arch == 90 ? "a" : "");
  for (const std::string& name :
       arch == 90 ? std::vector{"by_mma_" + type, "by_wgmma_" + type} : std::vector{"by_mma_" + type}) {
    const Buffer<u32> results(products.size());
    ok(launch(kernel("recorded.cuh", name.c_str(), target), {static_cast<u32>(products.size()), 128, 256},
              given.address, results.address));
    EXPECT_EQ(results.read(), expected) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(In, Recorded, testing::Values("f16", "bf16", "tf32"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace convolt::sim

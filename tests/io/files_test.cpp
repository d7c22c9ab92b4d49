#include "convolt/files.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "host/io/npy.hpp"
#include "host/io/safetensors.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace convolt {
namespace {

using namespace std::string_literals;
using test::throws;
using Values = std::vector<float>;
namespace fs = std::filesystem;

template <class Element>
std::string raw(const std::vector<Element>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(Element)};
}

std::string npy(std::string_view type, std::string_view shape, const std::string& data,
                bool fortran = false) {
  const std::string header = fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", type,
                                         fortran ? "True" : "False", shape);
  return "\x93NUMPY\1\0"s + raw<std::uint16_t>({static_cast<std::uint16_t>(header.size())}) + header + data;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return raw<std::uint64_t>({header.size()}) + header + data;
}

TEST(File, AFailedWriteLeavesTheOldFileAndNoDraft) {
  const test::ScratchFolder folder;
  const fs::path path = folder / "résumé 1.npy";
  write_file(path, "old");
  EXPECT_TRUE(throws([&] { save_npy(path, {{2, 2}, {1, 2, 3}}); }, {"2x2", "3 were given"}));
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(File, WritesThroughALinkAndKeepsPermissions) {
  const test::ScratchFolder folder;
  write_file(folder / "real", "old");
  fs::permissions(folder / "real", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real", folder / "link");
  write_file(folder / "link", "new");
  EXPECT_EQ(read_file(folder / "real"), "new");
  EXPECT_EQ(fs::status(folder / "real").permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST(File, WritesThroughALinkWhoseTargetIsYetToBeMade) {
  const test::ScratchFolder folder;
  fs::create_symlink("real", folder / "inner");
  fs::create_symlink("inner", folder / "link");
  write_file(folder / "link", "new");
  EXPECT_EQ(read_file(folder / "real"), "new");
  fs::create_symlink("loop", folder / "loop");
  EXPECT_TRUE(throws([&] { write_file(folder / "loop", "new"); }, {"loop", "symbolic links"}));
}

TEST(File, ErrorsNameThePathAndTheCause) {
  const test::ScratchFolder folder;
  write_file(folder / "empty.npy", "");
  write_file(folder / "long", "12345");
  EXPECT_TRUE(throws([&] { read_file(folder / "absent"); }, {"absent", "No such file"}));
  EXPECT_TRUE(throws([&] { read_file(folder / "long", 4); }, {"long", "limit of 4 bytes"}));
  EXPECT_TRUE(throws([&] { read_file(folder.path()); }, {"Is a directory"}));
  EXPECT_TRUE(throws([&] { load_npy(folder.path()); }, {"Is a directory"}));
  EXPECT_TRUE(throws([&] { load_npy(folder / "empty.npy"); }, {"empty.npy", "not a .npy file"}));
  EXPECT_TRUE(throws([&] { write_file(folder / "absent/y", ""); }, {"absent/y", "No such file"}));
}

TEST(Npy, RoundTripsEveryRank) {
  const test::ScratchFolder folder;
  for (const Shape& shape : {Shape{}, Shape{3}, Shape{0, 4}, Shape{2, 3, 4}}) {
    HostTensor tensor{shape, Values(element_count(shape))};
    std::iota(tensor.values.begin(), tensor.values.end(), 0.5F);
    save_npy(folder / "x.npy", tensor);
    const HostTensor loaded = load_npy(folder / "x.npy");
    EXPECT_EQ(loaded.shape, shape);
    EXPECT_EQ(loaded.values, tensor.values);
    EXPECT_EQ((fs::file_size(folder / "x.npy") - 4 * tensor.values.size()) % 64, 0U);
  }
}

TEST(Npy, ReadsEveryRealType) {
  const auto read = [](std::string_view type, const std::string& data) {
    return NpyArray(npy(type, "(2,)", data)).read().values;
  };
  EXPECT_EQ(read("|b1", "\1\0"s), (Values{1, 0}));
  EXPECT_EQ(read("|u1", "\xff\2"), (Values{255, 2}));
  EXPECT_EQ(read("|i1", "\xff\2"), (Values{-1, 2}));
  EXPECT_EQ(read(">i2", "\xff\xfe\1\0"s), (Values{-2, 256}));
  EXPECT_EQ(read("<u4", raw<std::uint32_t>({1U << 31, 2})), (Values{0x1p31F, 2}));
  EXPECT_EQ(read("<i8", raw<std::int64_t>({-5, 1LL << 40})), (Values{-5, 0x1p40F}));
  EXPECT_EQ(read("<f2", raw<std::uint16_t>({0x3c00, 0xc100})), (Values{1, -2.5}));
  EXPECT_EQ(read(">f4", "\x3f\x80\0\0\xc0\x20\0\0"s), (Values{1, -2.5}));
  EXPECT_EQ(read("<f8", raw<double>({0.25, -3})), (Values{0.25, -3}));
}

TEST(Npy, ReadsRowsInEitherMemoryOrder) {
  const std::string by_rows = npy("|u1", "(3, 2, 2)", raw<char>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  const std::string by_columns =
      npy("|u1", "(3, 2, 2)", raw<char>({0, 4, 8, 2, 6, 10, 1, 5, 9, 3, 7, 11}), true);
  for (const NpyArray& array : {NpyArray(by_rows), NpyArray(by_columns)}) {
    EXPECT_EQ(array.read().values, (Values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
    EXPECT_EQ(array.read(1, 2).shape, (Shape{2, 2, 2}));
    EXPECT_EQ(array.read(1, 2).values, (Values{4, 5, 6, 7, 8, 9, 10, 11}));
    EXPECT_TRUE(throws([&] { array.read(2, 2); }, {"3x2x2", "row 2"}));
  }
}

TEST(Npy, RefusesWhatItCannotRead) {
  const auto refuses = [](const std::string& bytes, std::string_view part) {
    return throws([&] { NpyArray{bytes}; }, {part});
  };
  EXPECT_TRUE(refuses(npy("<f4", "(3,)", "12345678"), "cut short"));
  EXPECT_TRUE(refuses(npy("<f4", "(3,)", "").substr(0, 30), "inside its header"));
  EXPECT_TRUE(refuses(npy("<c8", "(1,)", "12345678"), "'<c8' is not a real number"));
  EXPECT_TRUE(refuses(npy("<f4", "(4294967296, 4294967296)", ""), "2^60"));
  EXPECT_TRUE(refuses(npy("<f4", "(99999999999999999999,)", ""), "64-bit"));
  EXPECT_TRUE(refuses(npy("<f4", "(-1,)", ""), "negative"));
  EXPECT_TRUE(refuses("PK\3\4 and so on", ".npz"));
}

TEST(Safetensors, ReadsEveryFloatTypeAndIntegers) {
  const Weights weights = parse_safetensors(safetensors(
      R"({"__metadata__": {"format": "pt"},
          "half": {"dtype": "F16", "shape": [1], "data_offsets": [0, 2]},
          "brain": {"dtype": "BF16", "shape": [1], "data_offsets": [2, 4]},
          "e4m3": {"dtype": "F8_E4M3", "shape": [3], "data_offsets": [4, 7]},
          "e5m2": {"dtype": "F8_E5M2", "shape": [1], "data_offsets": [7, 8]},
          "double": {"dtype": "F64", "shape": [1, 1], "data_offsets": [8, 16]},
          "num_batches_tracked": {"dtype": "I64", "shape": [], "data_offsets": [16, 24]}})",
      raw<std::uint16_t>({0xc100, 0xc020}) + "\x7e\x01\xb8\xc1" + raw<double>({0.5}) +
          raw<std::int64_t>({7})));
  EXPECT_EQ(weights.size(), 6U);
  for (const char* name : {"half", "brain", "e5m2"}) EXPECT_EQ(weights.at(name).values, Values{-2.5}) << name;
  EXPECT_EQ(weights.at("e4m3").values, (Values{448, 0x1p-9F, -1}));
  EXPECT_EQ(weights.at("double").shape, (Shape{1, 1}));
  EXPECT_EQ(weights.at("double").values, Values{0.5});
  EXPECT_EQ(weights.at("num_batches_tracked").values, Values{7});
}

TEST(Safetensors, RefusesWhatItCannotRead) {
  const auto refuses = [](const std::string& header, std::string_view part) {
    return throws([&] { parse_safetensors(safetensors(header, "1234")); }, {part});
  };
  const std::string whole = R"({"dtype": "F32", "shape": [1], "data_offsets": [0, 4]})";
  EXPECT_TRUE(refuses(R"({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}})", "cut short"));
  EXPECT_TRUE(
      refuses(R"({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}})", "tensor 'w': shape 2"));
  EXPECT_TRUE(refuses(R"({"w": {"dtype": "C64", "shape": [], "data_offsets": [0, 4]}})", "C64"));
  EXPECT_TRUE(refuses(R"({"w": {"dtype": "F32", "shape": [1.5], "data_offsets": [0, 4]}})", "'shape'"));
  EXPECT_TRUE(refuses(R"({"a": )" + whole + R"(, "b": )" + whole + "}", "overlap"));
  EXPECT_TRUE(refuses(R"({"w": )" + std::string(100000, '['), "not valid JSON"));
  EXPECT_TRUE(refuses("{" + std::string(5 << 20, ' ') + "}", "limit"));
  EXPECT_TRUE(throws([] { parse_safetensors("PK\3\4 and so on"); }, {"PyTorch"}));
}

TEST(Safetensors, LoadsTheDigitNetwork) {
  const Weights weights = load_weights(test::source_path("examples/digits/weights.safetensors"));
  EXPECT_EQ(weights.at("0.weight").shape, (Shape{32, 1, 3, 3}));
}

}  // namespace
}  // namespace convolt

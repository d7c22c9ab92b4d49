#include <set>

#include "convolt/files.hpp"
#include "host/io/file.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace convolt {
namespace {

using test::throws;

std::filesystem::path sample(const std::string& name) {
  return test::source_path("tests/data/images/" + name);
}

/// Within this many steps of an 8-bit channel.
void expect_near(const HostTensor& got, const HostTensor& expected, double steps) {
  ASSERT_EQ(got.shape, expected.shape);
  for (std::size_t i = 0; i < got.values.size(); ++i)
    ASSERT_NEAR(got.values[i], expected.values[i], steps / 255) << i;
}

TEST(Image, ReadsPngAndJpegAlike) {
  const HostTensor png = load_image(sample("waves.png"));
  EXPECT_EQ(png.shape, (Shape{1, 3, 30, 45}));
  EXPECT_FLOAT_EQ(png.values[0], 128.F / 255);
  EXPECT_FLOAT_EQ(png.values[30 * 45], 228.F / 255);
  expect_near(load_image(sample("waves.jpg")), png, 6);
}

// The expected files are torchvision's Resize(13), CenterCrop((8, 10)) and ToTensor on Pillow, which rounds
// to 8 bits after each of its two passes.
TEST(Image, ResizesAndCropsAsTorchvisionDoes) {
  for (const bool bicubic : {false, true}) {
    expect_near(
        load_image(sample("waves.png"), {.height = 8, .width = 10, .shorter_side = 13, .bicubic = bicubic}),
        load_npy(sample(bicubic ? "waves_bicubic.npy" : "waves_bilinear.npy")), 1);
  }
  EXPECT_EQ(load_image(sample("waves.png"), {.height = 50, .width = 7, .channels = 1}).shape,
            (Shape{1, 1, 50, 7}));
}

TEST(Image, NormalisesEachChannelAndKeepsSixteenBits) {
  const HostTensor image =
      load_image(sample("grey16.png"), {.mean = {0, 1, 2}, .deviation = {0.5}, .axis_order = nhwc});
  EXPECT_EQ(image.shape, (Shape{1, 1, 3, 3}));
  EXPECT_FLOAT_EQ(image.values[3], 2.F / 65535);
  EXPECT_EQ(std::vector(image.values.end() - 3, image.values.end()), (std::vector<float>{2, 0, -2}));
}

TEST(Image, IsTurnedUprightAsByPillow) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(sample("turned"))) {
    const std::filesystem::path& path = entry.path();
    if (path.stem().extension() == ".upright") continue;
    SCOPED_TRACE(path.filename());
    const std::string upright = path.string() + ".upright.png";
    // JPEG decoders round differently.
    const double steps = path.extension() == ".png" ? 0 : 3;
    expect_near(load_image(path), load_image(upright), steps);
    const ImageOptions cropped{.height = 6, .width = 4, .shorter_side = 6};
    expect_near(load_image(path, cropped), load_image(upright, cropped), steps);
    ++count;
  }
  EXPECT_EQ(count, 23);
}

TEST(Image, DamagedExifLeavesItReadable) {
  const test::ScratchFolder folder;
  for (const char* name : {"turned/6.jpg", "turned/6.png"}) {
    const std::string bytes = read_file(sample(name));
    const std::size_t start = std::min(bytes.find("II*"), bytes.find(std::string("MM\0*", 4)));
    std::set<Shape> shapes;
    for (std::size_t at = start; at < start + 38; ++at) {
      write_file(folder / "damaged", std::string(bytes).replace(at, 1, "\xFF"));
      shapes.insert(load_image(folder / "damaged").shape);
    }
    EXPECT_EQ(shapes, (std::set<Shape>{{1, 3, 3, 5}, {1, 3, 5, 3}})) << name;
  }
}

TEST(Image, RefusesWhatItCannotRead) {
  const test::ScratchFolder folder;
  const std::string png = read_file(sample("waves.png"));
  write_file(folder / "cut.png", png.substr(0, png.size() / 2));
  write_file(folder / "huge.png", std::string(png).replace(16, 8, std::string("\0\0\x30\0\0\0\x30\0", 8)));
  write_file(folder / "cut.jpg", read_file(sample("waves.jpg")).substr(0, 900));
  EXPECT_TRUE(throws([&] { load_image(folder / "cut.png"); }, {"cut.png", "cut short"}));
  EXPECT_TRUE(throws([&] { load_image(folder / "cut.jpg"); }, {"cut.jpg", "cut short"}));
  EXPECT_TRUE(throws([&] { load_image(folder / "huge.png"); }, {"12288x12288", "limit"}));
  EXPECT_TRUE(throws([] { load_image(sample("waves_bicubic.npy")); }, {"not a PNG or JPEG"}));
  EXPECT_TRUE(throws([] { load_image(sample("waves.png"), {.mean = {1, 2}}); }, {"mean has 2 values"}));
  EXPECT_TRUE(throws([] { load_image(sample("waves.png"), {9, 9, 8}); }, {"9x9", "8x12"}));
}

}  // namespace
}  // namespace convolt

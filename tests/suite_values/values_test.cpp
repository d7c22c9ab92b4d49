// Each case of the suite at its full size, on the kernel that it gets by default. Only a few blocks run.
#include <fmt/core.h>

#include <algorithm>

#include "host/compare/cases.hpp"
#include "host/io/half.hpp"
#include "host/io/strided.hpp"
#include "host/reference/element.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"
#include "tests/support/files.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

constexpr std::int64_t distinct_samples = 3;
constexpr std::int64_t most_checked = 2000;

/// The batch repeats the samples of `values`.
Tensor repeated(const HostTensor& values, const Port& port) {
  Tensor tensor(port);
  const TensorRef first{{values.shape, port.dtype, port.strides}, tensor.data};
  upload(values, first);
  const DeviceScope scope(0);
  for (std::int64_t done = first.bytes(); done < tensor.bytes(); done *= 2) {
    CONVOLT_CUDA(cuMemcpyDtoDAsync, device_address(tensor.data) + done, device_address(tensor.data),
                 std::min(done, tensor.bytes() - done), nullptr);
  }
  return tensor;
}

/// The first, the last and one between, each with the blocks that share its depth.
std::vector<std::int64_t> some_blocks(Dice& dice, const Call& call) {
  std::vector<std::int64_t> blocks;
  for (const std::int64_t x : {Offset{0}, Offset{dice.between(0, call.blocks - 1)}, call.blocks - 1}) {
    for (int y = 0; y < call.blocks_y; ++y) blocks.push_back(x + call.blocks * y);
  }
  return blocks;
}

/// Where in memory the elements lie that are no longer all ones.
template <class Bits>
std::vector<std::int64_t> written(const void* memory, std::int64_t count) {
  std::vector<std::int64_t> offsets;
  for (std::int64_t at = 0; at < count; ++at) {
    if (static_cast<const Bits*>(memory)[at] != static_cast<Bits>(-1)) offsets.push_back(at);
  }
  return offsets;
}

/// The default program of `operation`. A few blocks of a copy of the input would not feed those of the layer,
/// so then `operation` becomes the one that reads the copy, on the same kernel.
Program single_launch(Operation& operation) {
  Program program = make_program(operation, on_device());
  if (program.launches.size() == 1) return program;
  const Launch& layer = program.launches.at(1);
  operation = layer.region.operation();
  Program alone = program_of(operation, layer.candidate.substr(0, layer.candidate.rfind(" after a copy")));
  EXPECT_TRUE(alone.launches.at(0).call.kernel == layer.call.kernel) << layer.candidate;
  return alone;
}

Result sampled_blocks_are_right(Dice& dice, const Operation& operation, const Program& program) {
  Operation few = operation;
  few.x[0] = few.y[0] = std::min(operation.x[0], distinct_samples);
  const HostTensor x = dice.integers(few.x, operation.conv() ? 2 : 100);
  const HostTensor w = dice.integers(operation.w);
  const Engine engine = make_engine(program, {{"w", w}});
  const Tensor input = repeated(x, program.inputs[0]);
  const GuardedTensor y(program.outputs[0]);
  run_blocks(engine, input, y, some_blocks(dice, program.launches.at(0).call));
  if (!y.bands_are_intact()) return testing::AssertionFailure() << "it wrote outside its output";

  const DeviceScope scope(0);
  const auto bytes = std::make_unique_for_overwrite<char[]>(y.bytes());
  CONVOLT_CUDA(cuMemcpyDtoH, bytes.get(), device_address(y.data), y.bytes());
  const int size = element_bytes(y.dtype);
  const std::vector<std::int64_t> offsets =
      (size == 2 ? written<std::uint16_t> : written<std::uint32_t>)(bytes.get(), element_count(y.shape));
  if (offsets.empty()) return testing::AssertionFailure() << "its blocks wrote nothing";

  const std::vector<int> order = axis_order(View{y.shape, y.strides});
  const Walk to_row_major(reordered(y.shape, order), reordered(strides_of(y.shape), order));
  HostTensor actual{{most_checked}, std::vector<float>(most_checked)};
  HostTensor expected = actual;
  for (std::int64_t i = 0; i < most_checked; ++i) {
    const std::int64_t offset = offsets[dice.between(0, std::ssize(offsets) - 1)];
    decode(&bytes[offset * size], y.dtype, {&actual.values[i], 1});
    const std::int64_t index = to_row_major.offset(offset) % element_count(few.y);
    expected.values[i] = round_to(
        static_cast<float>(exact_element(few, x.values.data(), w.values.data(), index).value), y.dtype);
  }
  // An average is a quotient, which may round either way.
  const bool is_average = operation.pool() && operation.pool()->mode != op::Pool::Mode::max;
  return is_close(actual, expected, !is_average ? 0 : size == 2 ? 0x1p-10 : 0x1p-22);
}

class SuiteValues : public testing::TestWithParam<std::tuple<std::int64_t, const char*>> {};

TEST_P(SuiteValues, SampledBlocksOfEachDefaultKernelAreRight) {
  SKIP_ON_HARDWARE();
  const auto [batch, mode] = GetParam();
  std::vector<Case> cases = cases_of(load_suite(source_path("bench/layers.csv")),
                                     {.modes = {parse_mode(mode)}, .batches = {batch}});
  ASSERT_EQ(cases.size(), 66U);
  std::vector<Program> programs;
  programs.reserve(cases.size());
  for (Case& each : cases) programs.push_back(single_launch(each.operation));
  precompile(programs);
  Dice dice;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    EXPECT_TRUE(sampled_blocks_are_right(dice, cases[i].operation, programs[i]))
        << cases[i].name << ", by " << programs[i].launches[0].candidate;
  }
}

INSTANTIATE_TEST_SUITE_P(In, SuiteValues,
                         testing::Combine(testing::Values(1, Selection::listed),
                                          testing::Values("f16-nhwc", "f16-nchw", "f32-nchw")));

}  // namespace
}  // namespace convolt::test

#include "host/tune/fused_check.hpp"

#include <numeric>

#include "host/io/half.hpp"
#include "host/io/strided.hpp"
#include "host/reference/element.hpp"
#include "host/reference/operators.hpp"

namespace convolt {
namespace {

/// The indices in the operation's output of what each of `outputs` pools, one window after another.
std::vector<std::int64_t> pooled_into(const Region& region, std::span<const std::int64_t> outputs) {
  const Shape strides = strides_of(region.operation().y);
  const int rank = region.y().rank();
  Shape window(rank, 1);
  Shape apart = strides;
  for (int axis = 2; axis < rank; ++axis)
    apart[axis] *= window[axis] = region.fused_pool().window[3 + axis - rank];
  const Walk starts(region.y().shape, apart);
  const Walk taps(window, strides);
  std::vector<std::int64_t> indices;
  for (const std::int64_t output : outputs) {
    for (int tap = 0; tap < region.fused_pool().size(); ++tap)
      indices.push_back(starts.offset(output) + taps.offset(tap));
  }
  return indices;
}

HostTensor after_prologue(const Region& region, HostTensor x, std::span<const SeededView> operands) {
  if (!region.prologue) return x;
  // Each operand has one value for a channel of a sample.
  const Shape rows{x.shape[0] * x.shape[1], 1};
  const Shape shape{rows[0], element_count(x.shape) / rows[0]};
  std::vector<std::vector<float>> columns(operands.size());
  std::vector<reference::Source> sources{{shape, x.values.data()}};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    for (std::int64_t row = 0; row < rows[0]; ++row) columns[i].push_back(operands[i].at(row * shape[1]));
    sources.push_back({rows, columns[i].data()});
  }
  std::vector<float> results(x.values.size());
  reference::compute(op::Map{*region.prologue}, sources, {shape, results.data()});
  std::ranges::transform(results, x.values.begin(),
                         [&](float value) { return round_to(value, dtype_of(region.x().type)); });
  return x;
}

}  // namespace

OutputCheck fused_check(const Region& region, HostTensor x, const HostTensor& w,
                        std::span<const SeededView> operands, double budget) {
  x = after_prologue(region, std::move(x), operands.subspan(region.epilogue_operands()));
  operands = operands.first(region.epilogue_operands());
  const int window = region.fused_pool().size();
  std::vector<std::int64_t> outputs = sampled_outputs(region.operation(), region.y().shape, budget / window);
  const std::vector<std::int64_t> indices = pooled_into(region, outputs);

  std::vector<std::vector<float>> columns(1 + operands.size());
  for (const std::int64_t index : indices) {
    columns[0].push_back(
        static_cast<float>(exact_element(region.operation(), x.values.data(), w.values.data(), index).value));
    for (std::size_t i = 0; i < operands.size(); ++i) columns[i + 1].push_back(operands[i].at(index));
  }
  const Shape count{std::ssize(indices)};
  std::vector<reference::Source> sources;
  sources.reserve(columns.size());
  for (const std::vector<float>& column : columns) sources.push_back({count, column.data()});
  std::vector<float> results(indices.size());
  reference::compute(op::Map{region.epilogue()}, sources, {count, results.data()});

  const DType dtype = dtype_of(region.y().type);
  HostTensor expected{{std::ssize(outputs)}};
  for (auto first = results.begin(); first != results.end(); first += window) {
    const double pooled = region.fused_pool().average
                              ? std::accumulate(first, first + window, 0.0) / window
                              : std::accumulate(first, first + window, double{*first}, reference::max_or_nan);
    expected.values.push_back(round_to(static_cast<float>(pooled), dtype));
  }
  // Two roundings of the output's type, or in f32 what the GPU's functions may be off by.
  const double share = dtype == f16 ? 0x1p-9 : dtype == bf16 ? 0x1p-6 : 1e-4;
  return [outputs = std::move(outputs), expected = std::move(expected), share](const auto& element) {
    HostTensor actual{expected.shape, std::vector<float>(outputs.size())};
    std::ranges::transform(outputs, actual.values.begin(), element);
    return within_share(actual, expected, share);
  };
}

}  // namespace convolt

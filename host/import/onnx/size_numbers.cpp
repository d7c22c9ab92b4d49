#include "host/import/onnx/size_numbers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace convolt::onnx {
namespace {

bool sums_over_letters(const Call& call, const Sizes& result) {
  const std::string_view type = call.node.type;
  if (type == "MatMul") return !call.shape(0).back().known();
  if (type == "Gemm") return !call.shape(0)[call.node.integer("transA", 0) != 0 ? 0 : 1].known();
  if (type == "Einsum") return product(result) != 0 && !(product(call.shape(0)) / product(result)).known();
  const bool sums = type.starts_with("ReduceSum") || type.starts_with("ReduceL");
  return sums && product(result) != 0 && !(product(call.shape(0)) / product(result)).known();
}

bool scales_by_a_constant(const Call& call) {
  const auto is_constant = [&](std::size_t i) {
    return !call.inputs[i].varies && product(call.shape(i)) == 1;
  };
  return (call.node.type == "Mul" || call.node.type == "Div") && (is_constant(0) || is_constant(1));
}

bool is_near_one_of(double real, const std::set<std::int64_t>& numbers) {
  return real < 0x1p62 && std::abs(real - std::round(real)) <= 1e-6 * real &&
         numbers.contains(std::llround(real));
}

}  // namespace

void SizeNumbers::note_shape(const Sizes& shape) {
  if (known(shape)) return;
  const auto note = [&](std::set<std::int64_t>& numbers, const Size& size) {
    numbers.insert(size.substitute(declared_).number());
  };
  Size area = 1;
  for (const Size& size : shape) {
    if (size.known()) continue;
    note(sizes_, size);
    area = area * size;
  }
  note(sizes_, area);
  note(counts_, product(shape));
  note(counts_, product(std::span(shape).subspan(1)));
}

void SizeNumbers::note_node(const Step& step, const Call& call, const Sizes& result,
                            const std::string& layer) {
  note_shape(result);
  if (step.op->work == Operator::Work::arithmetic) note_constants(step, call, layer);
  if (!step.varies) return;
  // A sum that a softmax weighs is a mean, and needs no count.
  const bool is_weighed =
      std::ranges::any_of(call.node.inputs, [&](auto name) { return shares_.contains(name); });
  if (call.node.type == "Softmax" || (is_weighed && step.op->work == Operator::Work::movement))
    shares_.insert(call.node.outputs[0]);
  if (sum_.empty() && !is_weighed && sums_over_letters(call, result)) sum_ = layer;
  if (factor_.empty() && scales_by_a_constant(call)) factor_ = layer;
}

void SizeNumbers::note_constants(const Step& step, const Call& call, const std::string& layer) {
  constexpr std::int64_t longest_list = 4;  // A box's width, height, width and height.
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.has(i) || step.op->must_know(i) || std::holds_alternative<Traced>(call.value(i))) continue;
    const auto* stored = std::get_if<const Tensor*>(&call.value(i));
    if (product(call.shape(i)).number() > longest_list || (stored && (*stored)->external)) continue;
    if (call.is_integer(i) && !known(call.integers(i).values)) continue;
    const KnownFloats list = call.floats(i);
    for (const float value : list->values) constants_.emplace_back(std::abs(value), layer);
  }
}

/// Whether a number, or its reciprocal, is a size, its last index or its root. The numbers of activations and
/// of 8-bit pixels are common in their own right.
bool SizeNumbers::may_be_size(double number) const {
  const double value = std::max(number, 1 / number);
  if (value < 6.5 || std::abs(value - 255) < 0.5) return false;
  return std::ranges::any_of(std::array{value, value + 1, value * value}, [&](double candidate) {
    return is_near_one_of(candidate, sizes_) || is_near_one_of(candidate, counts_);
  });
}

std::string SizeNumbers::cause() const {
  for (const auto& [value, layer] : constants_) {
    if (may_be_size(value))
      return fmt::format("{} has the number {:g}, which may have been worked out from that size", layer,
                         value);
  }
  if (sum_.empty() || factor_.empty()) return "";
  return fmt::format("{} has a factor that may hold the count of the sum in {}", factor_, sum_);
}

}  // namespace convolt::onnx

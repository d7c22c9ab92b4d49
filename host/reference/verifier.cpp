#include "host/reference/verifier.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <numeric>
#include <random>

#include "host/io/half.hpp"
#include "host/reference/element.hpp"
#include "host/reference/parallel.hpp"

namespace convolt {
namespace {

std::int64_t products_per_output(const Operation& operation) {
  if (operation.conv()) return std::max<std::int64_t>(1, element_count(operation.w) / operation.y[1]);
  const Window& window = operation.pool()->window;
  if (!operation.pool()->adaptive) return window[0].kernel * window[1].kernel * window[2].kernel;
  return element_count(operation.x) / std::max<std::int64_t>(1, element_count(operation.y)) + 1;
}

/// Finding an element costs about as much as a few dozen products.
std::int64_t cost_of_output(const Operation& operation) { return products_per_output(operation) + 32; }

std::vector<std::int64_t> indices_to_check(const Shape& shape, std::int64_t most) {
  std::vector<std::int64_t> indices(std::min(element_count(shape), most));
  std::iota(indices.begin(), indices.end(), 0);
  if (element_count(shape) <= most) return indices;
  std::mt19937_64 random(most);
  for (std::int64_t& index : indices) {
    index = 0;
    for (const std::int64_t size : shape) {
      const auto anywhere = static_cast<std::int64_t>(random() % size);
      const std::uint64_t draw = random() % 6;
      index = index * size + (draw == 0 ? 0 : draw == 1 ? size - 1 : anywhere);
    }
  }
  return indices;
}

std::string position(std::int64_t index, const Shape& shape) {
  std::string text;
  for (auto size = shape.rbegin(); size != shape.rend(); index /= *size++)
    text = fmt::format("[{}]{}", index % *size, text);
  return text;
}

/// `index()` is asked only where the element is the first to be wrong.
void tally(Verifier::Verdict& verdict, const Shape& shape, const auto& index, float actual, double value,
           double allowed) {
  ++verdict.checked;
  if (actual == value || (std::isnan(actual) && std::isnan(value))) return;
  const bool finite = std::isfinite(actual) && std::isfinite(value) && std::isfinite(allowed);
  const double share = finite ? std::abs(actual - value) / allowed : std::numeric_limits<double>::infinity();
  verdict.worst = std::max(verdict.worst, share);
  if (share > 1 && verdict.wrong++ == 0) {
    verdict.first_wrong = fmt::format("y{} is {}, and should be within {:.3g} of {}",
                                      position(index(), shape), actual, allowed, value);
  }
}

/// Calls `verifier(verdict, begin, end)` on all cores, and gives the verdict that one call would have.
Verifier::Verdict in_parallel(std::int64_t count, std::int64_t cost, const auto& verifier) {
  std::mutex mutex;
  std::map<std::int64_t, Verifier::Verdict> parts;
  parallel_ranges(count, cost, [&](std::int64_t begin, std::int64_t end) {
    Verifier::Verdict part;
    verifier(part, begin, end);
    const std::scoped_lock lock(mutex);
    parts[begin] = std::move(part);
  });
  Verifier::Verdict whole;
  for (const auto& [begin, part] : parts) {
    if (whole.passed()) whole.first_wrong = part.first_wrong;
    whole.checked += part.checked;
    whole.wrong += part.wrong;
    whole.worst = std::max(whole.worst, part.worst);
  }
  return whole;
}

std::int64_t sample_size(const Operation& operation, double budget) {
  return std::max<std::int64_t>(256, static_cast<std::int64_t>(budget) / cost_of_output(operation));
}

}  // namespace

std::vector<std::int64_t> sampled_outputs(const Operation& operation, const Shape& y, double budget) {
  return indices_to_check(y, sample_size(operation, budget));
}

Verifier::Verifier(const Operation& operation, HostTensor x, HostTensor w, double budget)
    : operation_(operation) {
  if (operation.conv() || operation.dtype != tf32) round_to(x.values, operation.dtype);
  round_to(w.values, operation.dtype);
  const std::vector<std::int64_t> indices = sampled_outputs(operation, operation.y, budget);
  std::vector<Exact> exact(indices.size());
  parallel_ranges(std::ssize(indices), cost_of_output(operation), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i)
      exact[i] = exact_element(operation, x.values.data(), w.values.data(), indices[i]);
  });
  std::vector<Expected> expected(exact.size());
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const auto& [value, magnitude, running] = exact[i];
    expected[i] = {indices[i], value, magnitude};
    const double plain_error = std::abs(running - value) / magnitude;
    if (std::isfinite(plain_error)) relative_ = std::max(relative_, 2 * plain_error);
  }
  expected_ = std::make_shared<std::vector<Expected>>(std::move(expected));
}

/// Half the spacing of the output type at `value`.
double Verifier::rounding(double value) const {
  const int bits = operation_.dtype == f16 ? 11 : operation_.dtype == bf16 ? 8 : 24;
  return std::ldexp(1.0, std::max(std::ilogb(value), operation_.dtype == f16 ? -14 : -126) - bits);
}

/// What `actual` is held to. A result that rounds to infinity must be that infinity.
double Verifier::target(float actual, double value) const {
  const float stored = round_to(static_cast<float>(value), operation_.dtype == tf32 ? f32 : operation_.dtype);
  return actual == stored ? stored : value;
}

std::string Verifier::Verdict::complaint() const {
  return passed() ? "" : fmt::format("{} of {} are wrong; {}", wrong, checked, first_wrong);
}

Verifier Verifier::loosened(double relative) const {
  Verifier looser = *this;
  looser.relative_ = std::max(relative_, relative);
  return looser;
}

Verifier Verifier::thinned(double budget) const {
  // A fixed stride through a whole tensor could meet only one column.
  auto fewer = std::make_shared<std::vector<Expected>>();
  std::ranges::sample(*expected_, std::back_inserter(*fewer), sample_size(operation_, budget),
                      std::mt19937_64(1));
  Verifier thinner = *this;
  thinner.expected_ = std::move(fewer);
  return thinner;
}

Verifier::Verdict Verifier::operator()(const HostTensor& y) const {
  return (*this)([&](std::int64_t index) { return y.values.at(index); });
}

Verifier::Verdict Verifier::operator()(const std::function<float(std::int64_t)>& element) const {
  return in_parallel(std::ssize(*expected_), 32, [&](Verdict& verdict, std::int64_t begin, std::int64_t end) {
    for (const Expected& each : std::span(*expected_).subspan(begin, end - begin)) {
      const float actual = element(each.index);
      const double error = relative_ * each.magnitude;
      // A maximum is one of its inputs, exactly.
      tally(
          verdict, operation_.y, [&] { return each.index; }, actual, target(actual, each.value),
          each.magnitude == 0 ? 0 : error + rounding(std::abs(each.value) + error));
    }
  });
}

Verifier::Verdict Verifier::against(const StoredTensor& y, const StoredTensor& other, double slack) const {
  double largest = 0;
  for (const Expected& expected : *expected_) largest = std::max(largest, expected.magnitude);
  const double error = (1 + slack) * relative_ * largest;
  return in_parallel(
      element_count(operation_.y), 2, [&](Verdict& verdict, std::int64_t begin, std::int64_t end) {
        std::vector<float> ours;
        std::vector<float> theirs;
        for (std::int64_t first = begin; first < end; first += block_elements) {
          for (auto* block : {&ours, &theirs}) block->resize(std::min(block_elements, end - first));
          y.read(first, ours);
          other.read(first, theirs);
          for (std::int64_t i = 0; i < std::ssize(ours); ++i) {
            // Most are too close to change the verdict, whatever their rounding allows.
            if (std::abs(ours[i] - theirs[i]) <= std::min(verdict.worst, 1.0) * error) {
              ++verdict.checked;
              continue;
            }
            tally(
                verdict, operation_.y, [&] { return y.index_at(first + i); }, ours[i], theirs[i],
                largest == 0 ? 0 : error + 2 * rounding(std::abs(theirs[i]) + error));
          }
        }
      });
}

Verifier::Verdict within_share(const HostTensor& actual, const HostTensor& expected, double share) {
  double largest = 0;
  for (const float value : expected.values)
    largest = std::isfinite(value) ? std::max<double>(largest, std::abs(value)) : largest;
  Verifier::Verdict verdict;
  for (std::int64_t index = 0; index < std::ssize(expected.values); ++index)
    tally(
        verdict, expected.shape, [&] { return index; }, actual.values.at(index), expected.values[index],
        share * largest);
  return verdict;
}

}  // namespace convolt

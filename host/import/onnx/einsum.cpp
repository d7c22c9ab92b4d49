// Einsum, as sums and matrix products of two operands at a time, from left to right.
#include <algorithm>
#include <cctype>

#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"
#include "host/graph/products.hpp"
#include "host/import/onnx/operators.hpp"

namespace convolt::onnx {
namespace {

/// A tensor with a label for each axis. Those under an ellipsis have digits, counted from its end.
struct Labelled {
  Traced value;
  std::string labels;
  bool constant = false;

  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }
};

bool has_label(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

std::string labels_where(std::string labels, const auto& keep) {
  std::erase_if(labels, [&](char label) { return !keep(label); });
  return labels;
}

/// `term` with `unnamed` digits in place of its ellipsis.
std::string spelt_out(std::string term, int unnamed) {
  const std::size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  if (!std::ranges::all_of(term, [](unsigned char label) { return std::isalpha(label) != 0; }))
    throw input_error("the equation has a term that is not letters and one ellipsis");
  for (int i = 0; i < unnamed && dots != std::string::npos; ++i)
    term.insert(dots, 1, static_cast<char>('0' + i));
  return term;
}

class Einsum {
 public:
  explicit Einsum(const Call& call) : tracer_(call.tracer) {
    std::string equation(call.node.text("equation", ""));
    std::erase(equation, ' ');
    const std::size_t arrow = equation.find("->");
    std::string terms = equation.substr(0, arrow) + ",";
    if (std::ranges::count(terms, ',') != std::ssize(call.inputs))
      throw input_error("the equation '{}' does not have {} operands", equation, call.inputs.size());
    int unnamed = 0;
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      const std::string term = terms.substr(0, terms.find(','));
      terms.erase(0, term.size() + 1);
      const Traced x = call.tensor(i);
      const int rest = x.rank() - static_cast<int>(spelt_out(term, 0).size());
      const std::string labels = spelt_out(term, rest);
      if (std::ssize(labels) != x.rank()) throw input_error("'{}' does not fit {}", term, to_string(x.shape));
      operands_.push_back({x, labels, !call.inputs[i].varies});
      all_labels_ += labels;
      unnamed = std::max(unnamed, rest);
    }
    std::string once = labels_where(
        all_labels_, [&](char label) { return label > '9' && std::ranges::count(all_labels_, label) == 1; });
    std::ranges::sort(once);
    result_ = spelt_out(arrow == std::string::npos ? "..." + once : equation.substr(arrow + 2), unnamed);
    for (const char label : result_) {
      if (!has_label(all_labels_, label) || std::ranges::count(result_, label) > 1)
        throw input_error("the result of '{}' has '{}' twice, or no operand has it", equation, label);
    }
  }

  Traced trace() {
    for (Labelled& x : operands_) {
      take_diagonals(x);
      for (const char label : x.labels) {
        const Size& size = x.value.shape[x.axis_of(label)];
        Size& common = sizes_.try_emplace(label, 1).first->second;
        if (common == 1) common = size;
        if (size != 1 && !tracer_.assume_equal(size, common))
          throw input_error("'{}' stands for {} and for {}", label, to_string(common), to_string(size));
      }
    }
    for (Labelled& x : operands_) drop_broadcast_axes(x);
    Labelled y = operands_[0];
    for (std::size_t next = 1; next < operands_.size(); ++next) {
      std::string needed = result_;
      for (const Labelled& later : std::span(operands_).subspan(next + 1)) needed += later.labels;
      const Labelled left = summed(y, needed + operands_[next].labels);
      y = contracted(left, summed(operands_[next], needed + left.labels), needed);
    }
    return arranged(summed(y, result_), result_);
  }

 private:
  void take_diagonals(Labelled& x) const {
    for (int second = x.value.rank() - 1; second > 0; --second) {
      const int first = x.axis_of(x.labels[second]);
      if (first == second) continue;
      const Size side = x.value.shape[first];
      if (!tracer_.assume_equal(side, x.value.shape[second]))
        throw input_error("axes {} and {} of {} have no diagonal", first, second, to_string(x.value.shape));
      const Traced square =
          emit::flatten(tracer_, emit::move_axis(tracer_, x.value, second, first + 1), first, first + 1);
      x.value = emit::slice(tracer_, square, first, 0, side, tracer_.attribute(side) + 1);
      x.labels.erase(second, 1);
    }
  }

  void drop_broadcast_axes(Labelled& x) const {
    for (int axis = x.value.rank() - 1; axis >= 0; --axis) {
      if (x.value.shape[axis] != 1 || sizes_.at(x.labels[axis]) == 1) continue;
      x.value = emit::squeeze(tracer_, x.value, axis);
      x.labels.erase(axis, 1);
    }
  }

  /// Over the labels that are not needed.
  Labelled summed(const Labelled& x, std::string_view needed) const {
    std::vector<int> axes;
    for (const char label : x.labels) {
      if (!has_label(needed, label)) axes.push_back(x.axis_of(label));
    }
    return {emit::reduce(tracer_, emit::Reduction::sum, x.value, axes, false),
            labels_where(x.labels, [&](char label) { return has_label(needed, label); }), x.constant};
  }

  /// With its axes in the order of `labels`, and one of size 1 for each label that it lacks.
  Traced arranged(const Labelled& x, std::string_view labels) const {
    std::vector<int> order;
    Sizes shape;
    for (const char label : labels) {
      if (has_label(x.labels, label)) order.push_back(x.axis_of(label));
      shape.push_back(has_label(x.labels, label) ? sizes_.at(label) : 1);
    }
    return emit::reshape(tracer_, emit::permute(tracer_, x.value, order), shape);
  }

  Sizes sizes_of(std::string_view labels) const {
    Sizes sizes;
    for (const char label : labels) sizes.push_back(sizes_.at(label));
    return sizes;
  }

  Labelled contracted(const Labelled& a, const Labelled& b, std::string_view needed) const {
    const std::string m = labels_where(a.labels, [&](char label) { return !has_label(b.labels, label); });
    const std::string n = labels_where(b.labels, [&](char label) { return !has_label(a.labels, label); });
    const std::string k =
        labels_where(a.labels, [&](char label) { return !has_label(m, label) && !has_label(needed, label); });
    const std::string batch = labels_where(a.labels, [&](char label) { return !has_label(m + k, label); });
    const bool constant = a.constant && b.constant;
    if (k.empty()) {
      const std::string labels = a.labels + n;
      return {emit::map(tracer_, operand(0) * operand(1), {arranged(a, labels), arranged(b, labels)}), labels,
              constant};
    }
    const auto matrices = [&](const Labelled& x, const std::string& rows, bool transposed) {
      Sizes shape{product(sizes_of(rows)), product(sizes_of(k))};
      if (!batch.empty()) shape.insert(shape.begin(), product(sizes_of(batch)));
      return emit::Factor{emit::reshape(tracer_, arranged(x, batch + rows + k), shape), transposed,
                          x.constant};
    };
    const emit::Factor left = matrices(a, m, false);
    const Traced y = emit::matmul(tracer_, left, matrices(b, n, true));
    return {emit::reshape(tracer_, y, sizes_of(batch + m + n)), batch + m + n, constant};
  }

  Tracer& tracer_;
  std::vector<Labelled> operands_;
  std::string all_labels_;
  std::string result_;
  std::map<char, Size> sizes_;
};

}  // namespace

Operators einsum_operators() {
  return {{"Einsum", [](const Call& call) { return Einsum(call).trace(); }, Operator::Work::heavy}};
}

}  // namespace convolt::onnx

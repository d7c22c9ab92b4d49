#include "host/import/onnx/dependence.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "host/base/error.hpp"
#include "host/import/onnx/size_numbers.hpp"

namespace convolt::onnx {
namespace {

/// What a node does that holds a size, or nothing.
using Finding = std::string;

bool is_one_of(const NodeProto& node, std::initializer_list<std::string_view> types) {
  return std::ranges::find(types, node.type) != types.end();
}

Size elements_after(const Sizes& shape, std::size_t axis) {
  return product(std::span(shape).subspan(axis + 1));
}

/// Whether axis `i` of a reshape's result is cut from axes of the input that are all numbers.
bool lies_in_fixed_axes(const Sizes& from, const Sizes& to, std::size_t i) {
  const Size stride = elements_after(to, i);
  Size fixed = 1;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    fixed = from[axis].known() ? fixed * from[axis] : 1;
    const Size unit = elements_after(from, axis);
    const Size inner = stride / unit;
    const Size span = inner * to[i];
    if (inner.known() && inner * unit == stride && fixed / span * span == fixed) return true;
  }
  return false;
}

class Audit {
 public:
  Audit(const std::vector<Sizes>& declared, const std::vector<Sizes>& given) : shapes_(declared) {
    for (std::size_t input = 0; input < shapes_.size(); ++input) {
      for (std::size_t axis = 0; axis < shapes_[input].size(); ++axis) {
        if (declared[input][axis] == given[input][axis]) continue;
        const std::string name = fmt::format("input{}_{}", input, axis);
        shapes_[input][axis] = letter(name);
        declared_[name] = declared[input][axis].number();
        if (given[input][axis].known()) given_[name] = given[input][axis].number();
      }
    }
    for (const Sizes& shape : shapes_) {
      note_lengths(shape);
      numbers_.note_shape(shape);
    }
  }

  Dependence run(const Model& model, const Traversal& traverse) && {
    try {
      traverse(shapes_, Tracer::Goal::summary, std::bind_front(&Audit::see, this));
    } catch (const InputError& error) {
      report(fmt::format("its sizes cannot be followed through {}", error.what()));
    }
    report(numbers_.cause());
    for (const Port& input : model.inputs) derived_.insert(input.name);
    for (const Port& output : model.outputs) {
      if (!derived_.contains(output.name)) report(fmt::format("the output '{}' is a constant", output.name));
    }
    return std::move(result_);
  }

 private:
  std::int64_t as_declared(const Size& size) const { return size.substitute(declared_).number(); }

  void report(const std::string& cause) {
    for (std::string* first : {&result_.cause, &result_.unremarked_cause}) {
      if (first->empty()) *first = cause;
    }
  }

  void see(const Step& step, const Call& call, const Value& result) {
    const NodeProto& node = call.node;
    const std::string layer = fmt::format("layer {} ({})", node.name, node.type);
    const bool is_pinned = pins_a_formula(call.tracer);
    if (is_pinned && result_.cause.empty())
      result_.cause = layer + " has a constant that was made for that size";
    const auto* traced = std::get_if<Traced>(&result);
    if (step.varies || !traced || !known(traced->shape))
      derived_.insert(node.outputs.begin(), node.outputs.end());
    if (!traced) return;
    result_.computes_with_size |= node.type == "Range" || (node.type == "Cast" && call.is_integer(0) &&
                                                           !known(call.integers(0).values));
    if (step.varies && !is_pinned) {
      if (const Finding finding = check(call, call.shape(0), traced->shape); !finding.empty())
        report(layer + finding);
    }
    note_lengths(traced->shape);
    numbers_.note_node(step, call, traced->shape, layer);
  }

  /// Two formulas may meet, as at a skip connection, and the real sizes will tell if they fit.
  bool pins_a_formula(const Tracer& tracer) {
    const auto fresh = std::span(tracer.conditions()).subspan(conditions_seen_);
    conditions_seen_ += fresh.size();
    const auto pins = [](const Condition& condition) {
      return condition.exact && (is_negative(condition.excess) || is_negative(condition.excess * -1));
    };
    return std::ranges::any_of(fresh, pins);
  }

  Finding check(const Call& call, const Sizes& from, const Sizes& to) {
    const NodeProto& node = call.node;
    if (node.type == "Resize") return check_resize(call, from, to);
    if (is_one_of(node, {"Expand", "Tile"})) return check_expand(from, to);
    if (known(from)) return "";
    if (node.type == "ConvTranspose") return node.find("output_shape") ? fixed_result : "";
    if (node.type == "Reshape") return check_reshape(call, from, to);
    if (node.type == "Slice") return check_slice(call, from, to);
    if (node.type == "Gather" && !call.inputs[1].varies) return check_gather(call, from);
    if (node.type == "GridSample" && known(call.shape(1))) return fixed_result;
    if (node.type == "Pad") return check_pad(call, from);
    if (is_one_of(node, {"MaxPool", "AveragePool"}) && may_be_adaptive(node, from, to))
      return " has a window that may have been worked out from that size";
    return is_one_of(node, {"Conv", "MaxPool", "AveragePool"}) ? check_window_pads(node, from) : "";
  }

  Finding check_resize(const Call& call, const Sizes& from, const Sizes& to) const {
    if (!call.has(3)) return "";
    bool pins = false;
    bool follows = false;
    for (std::size_t axis = 0; axis < to.size(); ++axis) {
      pins |= to[axis].known() && !from[axis].known();
      follows |= !to[axis].known() && to[axis] != from[axis];
    }
    return pins || (!follows && from != to) ? fixed_result : "";
  }

  Finding check_expand(const Sizes& from, const Sizes& to) const {
    for (std::size_t back = 1; back <= to.size(); ++back) {
      const Size& size = to[to.size() - back];
      const bool grows = back > from.size() || from[from.size() - back] != size;
      if (grows && size.known() && size != 1 && numbers_.is_size(size.number())) return fixed_result;
    }
    return "";
  }

  /// A -1 takes up whatever the numbers beside it get wrong, so they must stand for axes that do not change.
  Finding check_reshape(const Call& call, const Sizes& from, const Sizes& to) const {
    if (std::ranges::count(call.integers(1).values, Size(-1)) == 0) return "";
    const auto was_one = [&](const Size& size) { return !size.known() && as_declared(size) == 1; };
    for (std::size_t i = 0; i < to.size(); ++i) {
      if (to[i].known() &&
          (to[i] == 1 ? std::ranges::any_of(from, was_one) : !lies_in_fixed_axes(from, to, i)))
        return fmt::format(" has the size {} written into its shape", to[i].number());
    }
    return "";
  }

  /// Bounds that do not come from a size drop one element at an end, pick a phase of the step, or undo
  /// padding.
  Finding check_slice(const Call& call, const Sizes& from, const Sizes& to) const {
    const Sizes starts = call.list("starts", 1);
    const Sizes ends = call.list("ends", 2);
    const std::vector<int> axes = call.axes(3, static_cast<int>(from.size()));
    for (std::size_t i = 0; i < starts.size(); ++i) {
      const std::size_t axis = axes.empty() ? i : axes[i];
      if (from[axis].known() || std::ranges::count(lengths_, to[axis]) > 0) continue;
      const std::int64_t length = as_declared(from[axis]);
      const double step = call.has(4) ? std::fabs(call.integers(4).values[i].number()) : 1;
      const auto is_free = [&](const Size& bound) {
        const double distance = bound.known() ? std::fabs(bound.number()) : 0;
        return distance <= std::max(step - 1, 1.0) || distance > static_cast<double>(length);
      };
      const bool is_fixed = to[axis].known() && (to[axis] != 1 || length == 1);
      if (is_fixed || !is_free(starts[i]) || !is_free(ends[i]))
        return " has bounds that may have been worked out from that size";
    }
    return "";
  }

  Finding check_gather(const Call& call, const Sizes& from) const {
    const Size& length = from[call.axis(0)];
    const std::optional<Indices> indices = call.indices(1);
    const bool is_end =
        product(call.shape(1)) == 1 && (!indices || indices->values[0] == 0 || indices->values[0] == -1);
    return length.known() || (is_end && as_declared(length) > 1)
               ? ""
               : " has indices that may have been worked out from that size";
  }

  /// More at the end than at the start rounds a size up. One more is what SAME padding leaves there, and the
  /// window after it decides.
  Finding check_pad(const Call& call, const Sizes& from) {
    const Sizes pads = call.list("pads", 1);
    const std::vector<int> axes = call.axes(3, static_cast<int>(from.size()));
    for (std::size_t i = 0; i < pads.size() / 2; ++i) {
      const std::size_t axis = call.has(3) ? axes[i] : i;
      const Size& end = pads[pads.size() / 2 + i];
      if (from[axis].known() || !pads[i].known() || !end.known()) continue;
      const std::int64_t lead = (end - pads[i]).number();
      if (lead > 1 || std::min(pads[i].number(), end.number()) < -1) return uneven_padding;
      if (lead == 1) padded_unevenly_.emplace(call.node.outputs[0], axis);
    }
    return "";
  }

  /// SAME padding depends on the remainder of the size by the stride.
  Finding check_window_pads(const NodeProto& node, const Sizes& from) const {
    const Shape pads = node.list("pads");
    const Shape strides = node.list("strides");
    const std::size_t rank = from.size() - 2;
    for (std::size_t i = 0; i < rank; ++i) {
      if (from[i + 2].known()) continue;
      const std::int64_t lead = (pads.size() == 2 * rank ? pads[rank + i] - pads[i] : 0) +
                                (padded_unevenly_.contains({node.inputs[0], i + 2}) ? 1 : 0);
      const Size change = from[i + 2].substitute(given_) - as_declared(from[i + 2]);
      const Size stride = strides.empty() ? 1 : strides[i];
      if (lead > 1 || (lead == 1 && change / stride * stride != change)) return uneven_padding;
    }
    return "";
  }

  /// A global or adaptive pool is exported as windows that tile the map, with a small result. Windows of 2
  /// are taken for a plain pool, unless they lack the pads that PyTorch writes for one.
  bool may_be_adaptive(const NodeProto& node, const Sizes& from, const Sizes& to) const {
    constexpr std::int64_t largest_result = 8;
    const Shape kernel = node.list("kernel_shape");
    bool changes = false;
    bool tiles = true;
    for (std::size_t i = 0; i < kernel.size(); ++i) {
      const std::int64_t length = as_declared(from[i + 2]);
      const std::int64_t count = as_declared(to[i + 2]);
      if (!from[i + 2].known() && kernel[i] == length && count == 1) return true;
      changes |= !from[i + 2].known();
      tiles &= count * kernel[i] == length && count <= largest_result;
    }
    const Shape pads = node.list("pads");
    const bool is_bare = node.type == "AveragePool" && pads.empty() && !node.find("auto_pad");
    return changes && tiles && std::ranges::count(pads, 0) == std::ssize(pads) &&
           (std::ranges::max(kernel) != 2 || is_bare);
  }

  void note_lengths(const Sizes& shape) {
    for (const Size& size : shape) {
      if (!size.known() && std::ranges::count(lengths_, size) == 0) lengths_.push_back(size);
    }
  }

  static constexpr auto fixed_result = " has the size of its result written into it";
  static constexpr auto uneven_padding = " has uneven padding that may have been worked out from that size";

  std::vector<Sizes> shapes_;
  Size::Letters declared_;
  Size::Letters given_;
  Dependence result_;
  std::size_t conditions_seen_ = 0;

  SizeNumbers numbers_{declared_};
  Sizes lengths_;  ///< The formulas that axes have had so far.
  std::set<std::pair<std::string_view, std::size_t>> padded_unevenly_;  ///< Values, with an axis.
  std::set<std::string_view> derived_;  ///< The values that follow the inputs.
};

}  // namespace

Dependence find_dependence(const Model& model, const Traversal& traverse, const std::vector<Sizes>& declared,
                           const std::vector<Sizes>& given) {
  return Audit(declared, given).run(model, traverse);
}

}  // namespace convolt::onnx

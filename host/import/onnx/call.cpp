#include "host/import/onnx/call.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/base/formula.hpp"

namespace convolt::onnx {
namespace {

KnownFloats to_floats(const Integers& integers) {
  HostTensor floats{integers.shape, {}};
  for (const Size& value : integers.values) floats.values.push_back(static_cast<float>(value.number()));
  return std::make_shared<const HostTensor>(std::move(floats));
}

[[noreturn]] void refuse_sequence() { throw input_error("a sequence stands where a tensor is needed"); }

}  // namespace

Value known(HostTensor floats) { return std::make_shared<const HostTensor>(std::move(floats)); }
Value known(Integers integers) { return std::make_shared<const Integers>(std::move(integers)); }

Traced to_node(Tracer& tracer, Budget& budget, const Value& value) {
  if (const auto* node = std::get_if<Traced>(&value)) return *node;
  if (const auto* floats = std::get_if<KnownFloats>(&value)) return tracer.constant(*floats);
  if (const auto* stored = std::get_if<const Tensor*>(&value)) {
    return tracer.weight(std::string((*stored)->name), to_sizes((*stored)->shape));
  }
  if (std::holds_alternative<KnownSequence>(value)) refuse_sequence();
  const Integers& integers = *std::get<KnownIntegers>(value);
  budget.spend(integers.shape);
  if (tracer.builds_graph()) return tracer.constant(to_floats(integers));
  return tracer.add(op::Constant{}, {}, to_sizes(integers.shape));
}

void Budget::spend(const Shape& shape) {
  constexpr std::int64_t limit = 1 << 22;
  spent_ += element_count(shape);
  if (spent_ > limit) {
    throw input_error(
        "with a constant of {}, the model's index and shape arithmetic passes the limit of {} elements",
        to_string(shape), limit);
  }
}

bool Call::has(std::size_t input) const {
  return input < inputs.size() && inputs[input].value && shape(input) != Sizes{0};
}

const Value& Call::value(std::size_t input) const {
  if (input >= inputs.size() || !inputs[input].value) throw input_error("input {} is missing", input);
  return *inputs[input].value;
}

Sizes Call::shape(std::size_t input) const {
  return std::visit(
      []<class Kind>(const Kind& kind) -> Sizes {
        if constexpr (std::is_same_v<Kind, Traced>) {
          return kind.shape;
        } else if constexpr (std::is_same_v<Kind, KnownSequence>) {
          refuse_sequence();
        } else {
          return to_sizes(kind->shape);
        }
      },
      value(input));
}

std::optional<Traced> Call::optional_tensor(std::size_t input) const {
  return has(input) ? std::optional(tensor(input)) : std::nullopt;
}

const Integers& Call::integers(std::size_t input) const {
  if (!is_integer(input)) throw input_error("input {} must hold integers", input);
  const Integers& integers = *std::get<KnownIntegers>(value(input));
  budget.spend(integers.shape);
  return integers;
}

KnownFloats Call::floats(std::size_t input) const {
  if (is_integer(input)) return to_floats(integers(input));
  if (std::holds_alternative<Traced>(value(input)))
    throw input_error("input {} must be known when planning", input);
  budget.spend(to_shape(shape(input)));
  if (const auto* floats = std::get_if<KnownFloats>(&value(input))) return *floats;
  return std::make_shared<const HostTensor>(std::get<const Tensor*>(value(input))->floats());
}

std::optional<Indices> Call::indices(std::size_t input) const {
  if (input < node.input_types.size() && !is_integer_type(node.input_types[input]))
    throw input_error("input {} must hold integers", input);
  if (const auto* stored = std::get_if<const Tensor*>(&value(input)))
    return Indices{(*stored)->shape, (*stored)->integers()};
  const auto* given = std::get_if<KnownIntegers>(&value(input));
  if (!given || !convolt::known((*given)->values)) return {};
  budget.spend((*given)->shape);
  return Indices{(*given)->shape, to_shape((*given)->values)};
}

std::optional<double> Call::scalar(std::size_t input) const {
  const auto* stored = std::get_if<const Tensor*>(&value(input));
  if (std::holds_alternative<Traced>(value(input)) || (stored && (*stored)->external)) return {};
  if (product(shape(input)) != 1 || (is_integer(input) && !integers(input).values[0].known())) return {};
  return floats(input)->values[0];
}

Sizes Call::list(std::string_view attribute, std::size_t input) const {
  return has(input) ? integers(input).values : to_sizes(node.list(attribute));
}

int Call::axis(std::optional<std::int64_t> otherwise) const {
  return emit::resolve_axis(node.integer("axis", otherwise), static_cast<int>(shape(0).size()));
}

std::vector<int> Call::axes(std::size_t input, int rank) const {
  std::vector<int> axes;
  for (const Size& given : list("axes", input)) {
    const int axis = emit::resolve_axis(given.number(), rank);
    if (std::ranges::count(axes, axis) > 0) throw input_error("axis {} is listed twice", axis);
    axes.push_back(axis);
  }
  return axes;
}

bool is_negative(const Size& size) {
  if (size.known()) return size.number() < 0;
  return std::ranges::all_of(size.terms(), [](const Size::Term& term) { return term.times < 0; });
}

}  // namespace convolt::onnx

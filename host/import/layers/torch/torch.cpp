#include "host/import/layers/torch/torch.hpp"

#include <algorithm>

#include "host/base/error.hpp"

namespace convolt::layers {

Size incoming(const Call& call, std::string_view name, int axis, std::string_view next) {
  const Traced& x = call.x;
  axis = emit::resolve_axis(axis, x.rank());
  const Size& actual = x.shape[axis];
  if (!call.args.has(name)) return actual;
  const Size declared = call.args.size(name);
  if (call.tracer.assume_equal(actual, declared)) return declared.known() ? declared : actual;

  const bool last = axis == x.rank() - 1;
  const bool is_linear = name == "in_features";
  if (is_linear && call.place.mend) return actual;
  std::string rest = next.empty() ? "" : ", " + call.args[next].describe();
  if (!is_linear) rest += ", ...";
  std::string fix = fmt::format("write {}({}{})", call.tracer.row().type, to_string(actual), rest);
  if (is_linear && x.rank() > 2) {
    fix = fmt::format("it reads only the last axis, so put Flatten() before it and write Linear({}{}), or {}",
                      to_string(product(std::span(x.shape).subspan(1))), rest, fix);
  }
  throw input_error("expects {} {}, but {} gives {} ({}); {}", to_string(declared),
                    last ? "features" : "channels", call.tracer.source_of(x), to_string(actual),
                    to_string(last && !x.flattened.empty() ? x.flattened : x.shape), fix);
}

Held::Held(const Call& call, const Size& in) {
  // A function is given its weights, and a layer may be given some in place of its own.
  const std::span<const Argument> given = call.is_layer() ? call.place.held : call.args.given();
  const auto take = [&](const std::string& name, const Value& value) {
    if (value.is(Value::Kind::tensor)) tensors_.emplace(name, call.tensor(value));
  };
  if (!call.slots) {
    for (const Argument& argument : given) take(argument.key, argument.value);
    return;
  }
  for (const auto& [name, shape, trained] : call.slots(call.args, in, call.rank)) {
    const auto found = std::ranges::find(given, name, &Argument::key);
    const bool is_mended = found != given.end() && call.place.mend && found->value.is(Value::Kind::tensor) &&
                           found->value.tensor().traced.shape != shape;
    if (found == given.end() || is_mended) {
      tensors_.emplace(name, call.parameter(name, shape, trained));
    } else {
      take(name, found->value);
    }
  }
}

std::optional<Traced> Held::operator[](const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? std::nullopt : std::optional(found->second);
}

Traced Held::at(const std::string& name) const {
  if (!tensors_.contains(name)) throw input_error("{} must be a tensor", name);
  return tensors_.at(name);
}

int axis_of(const Call& call, std::string_view name, int added) {
  return emit::resolve_axis(call.args.integer(name), call.x.rank() + added);
}

std::string unknown_argument(std::string_view name, std::string_view what) {
  return fmt::format(
      "print(model) does not show {0}, which changes {1} here; add {0}=True or {0}=False to the layer, as in "
      "the model's source",
      name, what);
}

bool is_batched(const Call& call) {
  if (call.x.rank() != call.rank + 1 && call.x.rank() != call.rank + 2) {
    refuse_rank(call, fmt::format("batch (optional), channels, {}", spatial_names(call.rank)));
  }
  return call.x.rank() == call.rank + 2;
}

}  // namespace convolt::layers

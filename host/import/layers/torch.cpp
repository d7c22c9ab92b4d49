#include "host/import/layers/torch.hpp"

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

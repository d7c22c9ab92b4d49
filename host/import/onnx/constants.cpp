// Operators that run while planning: the arithmetic of shapes and indices, exact in int64.
#include <algorithm>
#include <cmath>

#include "host/base/error.hpp"
#include "host/import/onnx/operators.hpp"
#include "host/io/strided.hpp"

namespace convolt::onnx {
namespace {

/// For each element of the inputs' common shape, which element of each input it is made from.
struct Broadcast {
  explicit Broadcast(const Call& call, std::size_t count) {
    Tracer shapes(f32, Tracer::Goal::summary);
    Traced common;
    for (std::size_t i = 0; i < count; ++i) common = emit::expand(shapes, common, call.shape(i));
    shape = to_shape(common.shape);
    call.budget.spend(shape);
    for (std::size_t i = 0; i < count; ++i) {
      walks.emplace_back(shape, broadcast_strides(to_shape(call.shape(i)), shape.size()));
    }
  }

  Shape shape;
  std::vector<Walk> walks;
};

/// `function` of each element of the inputs, which are all Integers or all HostTensors.
template <class Function, class... Inputs>
Value each_element(const Call& call, Function function, const Inputs&... inputs) {
  const Broadcast broadcast(call, sizeof...(inputs));
  Integers result{broadcast.shape, {}};
  const std::int64_t count = element_count(result.shape);
  for (std::int64_t i = 0; i < count; ++i) {
    auto walk = broadcast.walks.begin();
    // Braces evaluate in order, which a call's arguments do not.
    result.values.push_back(std::apply(function, std::tuple{inputs.values[walk++->offset(i)]...}));
  }
  return known(std::move(result));
}

Value unary(const Call& call, Size function(const Size&)) {
  return each_element(call, function, call.integers(0));
}

Value binary(const Call& call, Size function(const Size&, const Size&)) {
  if (call.inputs.size() != 2) throw input_error("on integers it takes 2 inputs, not {}", call.inputs.size());
  return each_element(call, function, call.integers(0), call.integers(1));
}

Size magnitude(const Size& a) { return is_negative(a) ? a * -1 : a; }

Size quotient_toward_zero(const Size& a, const Size& b) {
  return magnitude(a) / magnitude(b) * (is_negative(a) == is_negative(b) ? 1 : -1);
}

Size truth(bool condition) { return condition ? 1 : 0; }

/// Exporters compare sizes with -1, which a formula never equals.
Size sizes_equal(const Size& a, const Size& b) {
  if (a == b) return 1;
  return truth(is_negative(a) == is_negative(b) && a.number() == b.number());
}

template <class Compare>
Value compare(const Call& call) {
  return binary(call, [](const Size& a, const Size& b) { return truth(Compare{}(a.number(), b.number())); });
}

std::int64_t truncate(double value) {
  if (!(std::abs(value) < 0x1p63)) throw input_error("{} does not fit an integer", value);
  return static_cast<std::int64_t>(value);
}

Value shape_of(const Call& call) {
  const Sizes shape = call.shape(0);
  const std::int64_t rank = std::ssize(shape);
  const auto bound = [&](std::int64_t at) {
    return std::clamp<std::int64_t>(at < 0 ? at + rank : at, 0, rank);
  };
  const std::int64_t start = bound(call.node.integer("start", 0));
  const std::int64_t end = std::max(start, bound(call.node.integer("end", rank)));
  return known(Integers{{end - start}, {shape.begin() + start, shape.begin() + end}});
}

Value range(const Call& call) {
  for (const int i : {0, 1, 2}) {
    if (product(call.shape(i)) != 1)
      throw input_error("input {} must be one number, not {}", i, to_string(call.shape(i)));
  }
  if (call.floats(2)->values[0] == 0) throw input_error("the step is zero");
  const auto fill = [&](auto result, const auto& element) {
    call.budget.spend(result.shape);
    for (std::int64_t i = 0; i < result.shape[0]; ++i) result.values.push_back(element(i));
    return known(std::move(result));
  };
  if (call.is_integer(0)) {
    const Size start = call.integers(0).values[0];
    const Size step = call.integers(2).values[0];
    const Size span = (call.integers(1).values[0] - start) * (is_negative(step) ? -1 : 1);
    const Size count = (span - 1) / magnitude(step) + 1;
    // A summary needs only the shape of a grid whose length is a formula.
    if (!count.known() && !is_negative(count)) return call.tracer.add(op::Constant{}, {}, {count});
    return fill(Integers{{max(0, count).number()}, {}}, [&](std::int64_t i) { return start + step * i; });
  }
  const double start = call.floats(0)->values[0];
  const double step = call.floats(2)->values[0];
  const std::int64_t count =
      std::max<std::int64_t>(0, truncate(std::ceil((call.floats(1)->values[0] - start) / step)));
  return fill(HostTensor{{count}, {}},
              [&](std::int64_t i) { return static_cast<float>(start + step * static_cast<double>(i)); });
}

Value product_of_all(const Call& call) {
  const Integers& x = call.integers(0);
  if (x.shape.size() != 1)
    throw input_error("it is supported only on a list of integers, not on {}", to_string(x.shape));
  return known(Integers{call.node.integer("keepdims", 1) != 0 ? Shape{1} : Shape{}, {product(x.values)}});
}

Operator on_constants(std::string_view type, Value compute(const Call&)) {
  return {.type = type, .known_inputs = inputs_from(0), .compute = compute};
}

}  // namespace

namespace exact {

Value add(const Call& call) {
  return binary(call, [](const Size& a, const Size& b) { return a + b; });
}
Value subtract(const Call& call) {
  return binary(call, [](const Size& a, const Size& b) { return a - b; });
}
Value multiply(const Call& call) {
  return binary(call, [](const Size& a, const Size& b) { return a * b; });
}
Value divide(const Call& call) { return binary(call, quotient_toward_zero); }
Value maximum(const Call& call) { return binary(call, max); }
Value minimum(const Call& call) { return binary(call, min); }
Value negate(const Call& call) {
  return unary(call, [](const Size& a) { return a * -1; });
}
Value absolute(const Call& call) { return unary(call, magnitude); }

Value where(const Call& call) {
  const auto pick = [](const Size& condition, const Size& a, const Size& b) {
    return condition.number() != 0 ? a : b;
  };
  return each_element(call, pick, call.integers(0), call.integers(1), call.integers(2));
}

Value modulo(const Call& call) {
  if (call.node.integer("fmod", 0) != 0) {
    return binary(call, [](const Size& a, const Size& b) { return a - quotient_toward_zero(a, b) * b; });
  }
  return binary(call, [](const Size& a, const Size& b) {
    return a - (is_negative(b) ? a * -1 : a) / magnitude(b) * b;
  });
}

Value equal(const Call& call) { return binary(call, sizes_equal); }
Value less(const Call& call) { return compare<std::less<>>(call); }
Value less_or_equal(const Call& call) { return compare<std::less_equal<>>(call); }
Value greater(const Call& call) { return compare<std::greater<>>(call); }
Value greater_or_equal(const Call& call) { return compare<std::greater_equal<>>(call); }
Value differ(const Call& call) { return compare<std::not_equal_to<>>(call); }
Value logical_not(const Call& call) {
  return unary(call, [](const Size& a) { return truth(a == 0); });
}

Value cast_to_integers(const Call& call) {
  const std::int64_t to = call.node.integer("to");
  const auto narrow = [to](std::int64_t wide) {
    std::int64_t value = 0;
    convert({reinterpret_cast<const char*>(&wide), sizeof wide}, *scalar_of(to), {&value, 1});
    return to == bool_data_type ? truth(wide != 0) : Size(value);
  };
  if (!call.is_integer(0)) {
    const bool of_double = scalar_of(call.node.integer("from", 0)) == Scalar::f64;
    const auto cast = [&](float a) {
      if (to == bool_data_type) return truth(a != 0);
      if (of_double && std::abs(a) >= 0x1p24F)
        throw input_error("a double near {} cannot be cast exactly, since doubles are held as floats", a);
      return narrow(truncate(a));
    };
    return each_element(call, cast, *call.floats(0));
  }
  const auto cast = [&](const Size& a) { return a.known() || to == bool_data_type ? narrow(a.number()) : a; };
  return each_element(call, cast, call.integers(0));
}

}  // namespace exact

Operators constant_operators() {
  return {
      {.type = "Shape", .compute = shape_of},
      {.type = "Size",
       .compute = [](const Call& call) { return known(Integers{{}, {product(call.shape(0))}}); }},
      on_constants("Range", range),
      on_constants("ReduceProd", product_of_all),
  };
}

}  // namespace convolt::onnx

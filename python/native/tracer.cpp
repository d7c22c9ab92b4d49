// Lets Python define a network by calling the shape rules, so that a `forward` can compute with sizes.
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/definition.hpp"
#include "host/graph/lowerings.hpp"
#include "host/import/layers/catalog.hpp"
#include "python/native/network.hpp"

namespace convolt::python {
namespace {

/// The planner catches InputError, to name the layer and to try other sizes.
template <class Result, class... Args>
Result call_python(const nb::callable& function, Args&&... args) {
  try {
    return nb::cast<Result>(function(std::forward<Args>(args)...));
  } catch (const nb::python_error& error) {
    if (error.matches(input_error_type())) throw InputError(nb::str(error.value()).c_str());
    throw;
  }
}

/// Only a Source holds one for long, so it ends under the GIL.
class PythonDefinition : public Definition {
 public:
  PythonDefinition(const std::vector<std::string>& inputs, nb::callable forward)
      : forward_(std::move(forward)) {
    for (const std::string& name : inputs) inputs_.push_back({name});
  }

  std::vector<Network::Input> inputs() const override { return inputs_; }

  std::vector<TracedOutput> trace(Tracer& tracer, const std::vector<Traced>& inputs) const override {
    const nb::gil_scoped_acquire gil;
    std::vector<TracedOutput> outputs;
    for (auto& [name, value] : call_python<std::vector<std::pair<std::string, Traced>>>(
             forward_, nb::cast(&tracer, nb::rv_policy::reference), nb::cast(inputs, nb::rv_policy::copy))) {
      outputs.push_back({std::move(name), std::move(value)});
    }
    return outputs;
  }

 private:
  std::vector<Network::Input> inputs_;
  nb::callable forward_;
};

nb::object int_or_formula(const Size& size) {
  return size.known() ? nb::cast(size.number()) : nb::cast(size, nb::rv_policy::copy);
}

void bind_formula(nb::module_& module) {
  using Ref = const Size&;
  const nb::is_operator op;
  nb::class_<Size>(module, "Formula")
      .def(nb::init_implicit<std::int64_t>())
      .def("__repr__", [](Ref a) { return to_string(a); })
      .def(
          "__eq__", [](Ref a, Ref b) { return a == b; }, op)
      .def(
          "__add__", [](Ref a, Ref b) { return int_or_formula(a + b); }, op)
      .def(
          "__radd__", [](Ref a, Ref b) { return int_or_formula(b + a); }, op)
      .def(
          "__sub__", [](Ref a, Ref b) { return int_or_formula(a - b); }, op)
      .def(
          "__rsub__", [](Ref a, Ref b) { return int_or_formula(b - a); }, op)
      .def(
          "__mul__", [](Ref a, Ref b) { return int_or_formula(a * b); }, op)
      .def(
          "__rmul__", [](Ref a, Ref b) { return int_or_formula(b * a); }, op)
      .def(
          "__floordiv__",
          [](Ref a, Ref b) {
            if (b.known() && b.number() <= 0) throw input_error("a size is divided by {}", b.number());
            return int_or_formula(a / b);
          },
          op);
}

Traced combine(Tracer& tracer, const std::string& function, const Traced& a, const Traced& b) {
  static const std::map<std::string, Fn> functions{
      {"add", Fn::add}, {"sub", Fn::sub}, {"mul", Fn::mul}, {"div", Fn::div}};
  return emit::map(tracer, apply(functions.at(function), operand(0), operand(1)), {a, b});
}

Traced mean(Tracer& tracer, const Traced& x, const std::vector<int>& axes) {
  Size count = 1;
  for (const int axis : axes) count = count * x.shape.at(axis);
  return emit::map(tracer, activation::mean(operand(0), static_cast<double>(tracer.attribute(count))), {x},
                   axes);
}

}  // namespace

void bind_tracer(nb::module_& module) {
  bind_formula(module);
  nb::class_<Traced>(module, "Traced").def_prop_ro("shape", [](const Traced& self) {
    nb::list sizes;
    for (const Size& size : self.shape) sizes.append(int_or_formula(size));
    return nb::tuple(sizes);
  });
  nb::class_<Tracer>(module, "Tracer")
      .def("row",
           [](Tracer& self, const std::string& name, const std::string& type, const nb::callable& body) {
             return self.layer({name, type}, [&] { return call_python<Traced>(body); });
           })
      .def("layer",
           [](Tracer& self, const std::string& text, const Traced& x) {
             return layers::BoundLayer(layers::parse_expression(text), Dialect::torch).trace(self, x);
           })
      .def("constant",
           [](Tracer& self, float value) {
             return self.constant(std::make_shared<HostTensor>(HostTensor{{}, {value}}));
           })
      .def("weight",
           [](Tracer& self, const std::string& name, const Sizes& shape, bool counted) {
             if (counted) self.count_params(product(shape));
             return self.weight(name, shape);
           })
      .def("combine", combine)
      .def("mean", mean)
      .def("reshape", emit::reshape)
      .def("expand", emit::expand)
      .def("permute", emit::permute)
      .def("slice", emit::slice)
      .def("concat", emit::concat);
  module.def("resolve_axis", emit::resolve_axis);
  module.def("is_layer_name", [](const std::string& name) { return layers::is_layer_name(name); });
  module.def("define_network", [](const std::vector<std::string>& inputs, nb::callable forward) {
    return Source{Network(std::make_shared<PythonDefinition>(inputs, std::move(forward)))};
  });
}

}  // namespace convolt::python

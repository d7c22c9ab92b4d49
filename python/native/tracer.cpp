// Lets Python define a network through the typed builder, so that a `forward` can compute with sizes.
#include <nanobind/stl/pair.h>

#include "host/base/error.hpp"
#include "host/graph/definition.hpp"
#include "host/import/layers/builder.hpp"
#include "python/native/arrays.hpp"
#include "python/native/network.hpp"

namespace convolt::python {
namespace {

using layers::Argument;
using layers::Builder;
using layers::Tensor;
using layers::Value;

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
    Builder builder(tracer);
    nb::list tensors;
    for (const Traced& input : inputs) tensors.append(Tensor{input});
    std::vector<TracedOutput> outputs;
    try {
      const nb::object results = forward_(nb::cast(&builder, nb::rv_policy::reference), tensors);
      for (auto& [name, tensor] : nb::cast<std::vector<std::pair<std::string, Tensor>>>(results))
        outputs.push_back({std::move(name), builder.traced(std::move(tensor))});
    } catch (const nb::python_error& error) {
      // The planner catches InputError, to try other sizes.
      if (error.matches(input_error_type())) throw InputError(nb::str(error.value()).c_str());
      throw;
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

nb::object combine(char sign, const Size& a, const Size& b) {
  return int_or_formula(sign == '+' ? a + b : sign == '-' ? a - b : sign == '*' ? a * b : a / b);
}

/// What the catalogue has no kind for, such as a dtype, is an object that no rule reads.
Value typed(nb::handle object) {
  using Kind = Value::Kind;
  if (object.is_none()) return {};
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
  if (nb::isinstance<Size>(object)) return nb::cast<Size>(object);
  if (std::int64_t whole = 0; nb::isinstance<nb::int_>(object) && nb::try_cast(object, whole)) return whole;
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  if (nb::isinstance<nb::slice>(object))
    return Value::of({typed(object.attr("start")), typed(object.attr("stop")), typed(object.attr("step"))},
                     Kind::slice);
  if (!nb::isinstance<nb::tuple>(object) && !nb::isinstance<nb::list>(object))
    return {"", object.is(nb::ellipsis()) ? Kind::ellipsis : Kind::object};
  std::vector<Value> items;
  for (const nb::handle item : object) items.push_back(typed(item));
  return Value::of(std::move(items), nb::isinstance<nb::list>(object) ? Kind::list : Kind::tuple);
}

std::vector<Argument> typed(nb::handle positional, const nb::dict& keywords) {
  std::vector<Argument> given;
  for (const nb::handle value : positional) given.push_back({"", typed(value)});
  for (const auto& [key, value] : keywords) given.push_back({nb::cast<std::string>(key), typed(value)});
  return given;
}

nb::object untyped(const Value& result) {
  if (!result.is_sequence())
    return result.is(Value::Kind::tensor) ? nb::cast(result.tensor(), nb::rv_policy::copy) : nb::none();
  nb::list items;
  for (const Value& item : result.items()) items.append(untyped(item));
  return nb::tuple(items);
}

/// None where convolt lacks what PyTorch has, so that the caller can take PyTorch's own shapes.
nb::object if_supported(const std::function<Value()>& build) try {
  return untyped(build());
} catch (const Unsupported&) {
  return nb::none();
}

void bind_layer(nb::module_& module) {
  using layers::BoundLayer;
  module.def("layer_parameters", [](const std::string& type) {
    std::optional<std::vector<std::string>> names;
    if (const layers::Callable* layer = layers::find_layer(type, Dialect::torch)) {
      names.emplace();
      for (const auto& parameter : layer->signature->parameters) names->push_back(parameter.name);
    }
    return names;
  });
  nb::class_<BoundLayer>(module, "BoundLayer")
      .def("__init__",
           [](BoundLayer* self, const std::string& type, const nb::dict& arguments) {
             new (self) BoundLayer({type}, typed(nb::tuple(), arguments), Dialect::torch);
           })
      .def_prop_ro("weights", [](const BoundLayer& self) {
        std::vector<std::string> names;
        for (layers::Slot& slot : self.slots()) names.push_back(std::move(slot.name));
        return names;
      });
}

void bind_builder(nb::module_& module) {
  using Text = const std::string&;
  nb::class_<Builder>(module, "Builder")
      .def("name_for",
           [](Builder& self, Text scope, Text function) { return self.name_for(scope, function); })
      .def("apply",
           [](Builder& self, const layers::BoundLayer& layer, Text name, const nb::dict& held,
              const nb::tuple& inputs, const nb::dict& keywords, bool mend) {
             const layers::Place place{{name, layer.type()}, name, typed(nb::tuple(), held), mend};
             return if_supported([&] { return self.apply(layer, place, typed(inputs, keywords)); });
           })
      .def("call",
           [](Builder& self, Text function, Text name, const nb::tuple& inputs, const nb::dict& keywords,
              const std::vector<Sizes>& expected, bool mend) {
             const layers::Place place{.label = {name, function}, .mend = mend};
             return if_supported(
                 [&] { return self.call(function, place, typed(inputs, keywords), expected); });
           })
      .def("call_without_rule",
           [](Builder& self, Text function, Text name, const nb::tuple& inputs,
              const std::vector<Sizes>& shapes) {
             return untyped(self.call_without_rule({{name, function}}, typed(inputs, nb::dict()), shapes));
           })
      .def("constant",
           [](Builder& self, const Array& values) {
             return Tensor{self.tracer().constant(std::make_shared<HostTensor>(read_host(ref_of(values))))};
           })
      .def("note", [](Builder& self, Text text) { self.tracer().note(text); })
      .def("count_idle", [](Builder& self, const std::vector<Tensor>& weights) {
        std::vector<layers::Slot> slots;
        slots.reserve(weights.size());
        for (const Tensor& each : weights) slots.push_back({each.weight, each.traced.shape, each.trained});
        self.count_idle(slots);
      });
}

}  // namespace

void bind_tracer(nb::module_& module) {
  nb::class_<Size>(module, "Formula")
      .def(nb::init_implicit<std::int64_t>())
      .def("__repr__", [](const Size& self) { return to_string(self); });
  module.def("combine", combine);
  nb::class_<Tensor>(module, "Tensor")
      .def("__init__", [](Tensor* self, const std::string& weight, const Sizes& shape,
                          bool trained) { new (self) Tensor{{.shape = shape}, weight, trained}; })
      .def_prop_ro("shape", [](const Tensor& self) {
        nb::list sizes;
        for (const Size& size : self.traced.shape) sizes.append(int_or_formula(size));
        return nb::tuple(sizes);
      });
  bind_layer(module);
  bind_builder(module);
  module.def("define_network", [](const std::vector<std::string>& inputs, nb::callable forward) {
    return Source{Network(std::make_shared<PythonDefinition>(inputs, std::move(forward)))};
  });
}

}  // namespace convolt::python

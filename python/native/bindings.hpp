// What the parts of convolt._core share. python/convolt/_core.pyi describes the module.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "convolt/network.hpp"

namespace convolt::python {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_operation(nb::module_& module);
void bind_network(nb::module_& module);
void bind_runner(nb::module_& module);
void bind_subgraph(nb::module_& module);
void bind_tracer(nb::module_& module);

/// Names from a file need not be UTF-8.
nb::str to_python(std::string_view text);

/// An int, or the formula as a str.
nb::object to_python(const Size& size);

/// Python's InputError.
nb::handle input_error_type();

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

}  // namespace convolt::python

#include "convolt/device.hpp"
#include "host/base/printable.hpp"
#include "python/native/bindings.hpp"

namespace convolt::python {
namespace {

/// They live as long as the process.
struct {
  nb::handle any, input, machine;
} errors;

nb::handle add_error(nb::module_& module, const std::string& name, nb::handle bases, const char* about) {
  const nb::handle type = PyErr_NewExceptionWithDoc(("convolt." + name).c_str(), about, bases.ptr(), nullptr);
  module.attr(name.c_str()) = type;
  return type;
}

nb::str message_of(const Error& error) { return to_python(std::string_view(printable(error.what(), "\n"))); }

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    PyErr_SetObject(errors.input.ptr(), message_of(error).ptr());
  } catch (const MachineError& error) {
    PyErr_SetObject(errors.machine.ptr(), message_of(error).ptr());
  }
}

void bind_errors(nb::module_& module) {
  errors.any = add_error(module, "Error", PyExc_RuntimeError, "The base of convolt's errors.");
  errors.input = add_error(module, "InputError", nb::make_tuple(errors.any, nb::handle(PyExc_ValueError)),
                           "A layer, shape, file or argument is wrong.");
  errors.machine = add_error(module, "MachineError", errors.any,
                             "The machine lacks something (a GPU, its memory, NVRTC), or the GPU failed.");
  nb::register_exception_translator(translate);
}

}  // namespace

nb::handle input_error_type() { return errors.input; }

nb::str to_python(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed.
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

nb::object to_python(const Size& size) {
  return size.known() ? nb::cast(size.number()) : nb::cast(to_string(size));
}

}  // namespace convolt::python

NB_MODULE(_core, module) {
  using namespace convolt::python;
  // Caches in Python modules rightly hold our objects until the process ends.
  nb::set_leak_warnings(false);
  module.attr("__version__") = CONVOLT_VERSION;
  module.def("device_count", convolt::device_count, nb::call_guard<nb::gil_scoped_release>(),
             "The number of GPUs, which is zero where there is no usable driver.");
  module.def("device_name",
             [](int device) { return without_gil([&] { return convolt::device_facts(device).name; }); });
  bind_errors(module);
  bind_arrays(module);
  bind_operation(module);
  bind_network(module);
  bind_runner(module);
  bind_subgraph(module);
  bind_tracer(module);
}

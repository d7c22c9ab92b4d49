// Reading models, and planning them.
#include "python/native/network.hpp"

#include <nanobind/stl/filesystem.h>

#include "convolt/files.hpp"
#include "host/import/onnx/model.hpp"
#include "host/import/onnx/onnx.hpp"
#include "host/import/source/tokens.hpp"
#include "host/plan/plan.hpp"
#include "python/native/arrays.hpp"

namespace convolt::python {
namespace {

using Path = std::filesystem::path;
using Names = std::vector<std::string>;

std::optional<Dialect> dialect_of(const Name& name) {
  return name ? std::optional(parse_dialect(*name)) : std::nullopt;
}

nb::bytes bytes_of(std::string_view view) { return nb::bytes(view.data(), view.size()); }
std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// A model's file, and the tensors that it keeps in other files. With these it can travel, and no later
/// change on the disk reaches it.
nb::tuple read_model(const Path& path) {
  nb::dict external;
  if (!is_onnx_path(path)) return nb::make_tuple(bytes_of(read_file(path, source::max_text_bytes)), external);
  const onnx::Model model = onnx::load_model(path);
  for (const auto& [name, tensor] : model.tensors) {
    std::optional<MappedFile> file;
    if (tensor.external) external[bytes_of(name)] = bytes_of(tensor.data(file));
  }
  return nb::make_tuple(bytes_of(model.file->bytes()), external);
}

Source parse_model(const Path& path, const nb::bytes& bytes, const nb::dict& external, const Name& dialect,
                   const Names& outputs) {
  return naming_file(path, [&]() -> Source {
    if (!is_onnx_path(path)) {
      require_no_cut(outputs);
      return {parse_layers(view_of(bytes), dialect_of(dialect))};
    }
    onnx::Model model = onnx::parse_model(view_of(bytes), {});
    for (auto& [name, tensor] : model.tensors) {
      if (std::exchange(tensor.external, {}))
        tensor.bytes = view_of(nb::cast<nb::bytes>(external[bytes_of(name)]));
    }
    return {import_onnx(model, outputs),
            [model, path] { return naming_file(path, [&] { return onnx_weights(model); }); },
            nb::make_tuple(bytes, external.values())};
  });
}

nb::tuple sizes_to_python(const Sizes& sizes) {
  nb::list list;
  for (const Size& size : sizes) list.append(to_python(size));
  return nb::tuple(list);
}

nb::dict summary_to_python(const Summary& summary) {
  nb::list layers;
  for (const LayerSummary& layer : summary.layers) {
    layers.append(nb::make_tuple(to_python(layer.name), to_python(layer.type), sizes_to_python(layer.output),
                                 to_python(layer.params), to_python(layer.mult_adds), to_python(layer.bytes),
                                 layer.in_features ? to_python(*layer.in_features) : nb::none()));
  }
  nb::dict outputs;
  for (const auto& [name, shape] : summary.outputs) outputs[to_python(name)] = sizes_to_python(shape);
  nb::dict fields;
  fields["layers"] = layers;
  fields["outputs"] = outputs;
  fields["params"] = to_python(summary.params);
  fields["mult_adds"] = to_python(summary.mult_adds);
  fields["arena_bytes"] = summary.arena ? nb::cast(summary.arena->bytes) : nb::none();
  nb::list launches;
  for (const auto& [layer, kernel, blocks, threads, shared_bytes] : summary.launches)
    launches.append(
        nb::make_tuple(to_python(std::string_view(layer)), kernel, blocks, threads, shared_bytes));
  fields["launches"] = launches;
  nb::list notes;
  for (const std::string& note : summary.notes) notes.append(to_python(std::string_view(note)));
  fields["notes"] = notes;
  fields["table"] = to_python(to_string(summary));
  fields["svg"] = to_python(to_svg(summary));
  return fields;
}

nb::dict plan_source(const Source& source, const std::vector<std::string>& shapes,
                     const PlanOptions& options) {
  std::vector<Sizes> sizes;
  sizes.reserve(shapes.size());
  for (const std::string& shape : shapes) sizes.push_back(parse_shape(shape));
  return summary_to_python(without_gil([&] { return summarize_with_arena(source.network, sizes, options); }));
}

PlanOptions plan_options(const std::string& dtype, const Name& layout, const Name& arch, bool tune,
                         bool strict) {
  PlanOptions options{.dtype = parse_dtype(dtype), .tune = tune, .strict = strict};
  if (layout) options.layout = parse_layout(*layout);
  if (arch) options.device = typical_device(*arch);
  return options;
}

}  // namespace

void bind_network(nb::module_& module) {
  using namespace nb::literals;
  const nb::class_<PlanOptions> options(module, "Options");
  module.def("options", plan_options, "dtype"_a, "layout"_a.none(), "arch"_a.none(), "tune"_a, "strict"_a);
  nb::class_<Source>(module, "Network")
      .def("plan", plan_source)
      .def_prop_ro("inputs", [](const Source& self) {
        nb::list names;
        for (const Network::Input& input : self.network.inputs()) names.append(to_python(input.name));
        return names;
      });
  module.def(
      "parse_layers",
      [](const std::string& text, const Name& dialect) {
        return Source{parse_layers(text, dialect_of(dialect))};
      },
      "text"_a, "dialect"_a.none());
  module.def(
      "load_network",
      [](const Path& path, const Name& dialect, const Names& outputs) {
        return Source{load_network(path, dialect_of(dialect), outputs)};
      },
      "path"_a, "dialect"_a.none(), "outputs"_a);
  module.def("read_model", read_model);
  module.def("parse_model", parse_model, "path"_a, "bytes"_a, "external"_a, "dialect"_a.none(), "outputs"_a);
  module.def("load_weights", [](const Path& path) {
    nb::dict arrays;
    for (auto& [name, tensor] : without_gil([&] { return load_weights(path); }))
      arrays[to_python(name)] = to_numpy(std::move(tensor));
    return arrays;
  });
}

}  // namespace convolt::python

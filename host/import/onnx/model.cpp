#include "host/import/onnx/model.hpp"

#include <algorithm>

#include "host/base/error.hpp"

namespace convolt::onnx {
namespace {

template <class Element>
std::vector<Element> elements_of(const Tensor& tensor) {
  std::optional<MappedFile> file;
  const std::string_view bytes = tensor.data(file);
  std::vector<Element> elements(element_count(tensor.shape));
  convert(bytes, tensor.scalar(), elements);
  return elements;
}

template <class Element>
Element only_value(std::string_view attribute, const std::vector<Element>& values, std::string_view kind) {
  if (values.size() != 1) throw input_error("the attribute '{}' must be one {}", attribute, kind);
  return values[0];
}

}  // namespace

std::optional<Scalar> scalar_of(std::int64_t data_type) {
  static const std::map<std::int64_t, Scalar> scalars{
      {1, Scalar::f32},   {2, Scalar::u8},       {3, Scalar::i8},      {4, Scalar::u16},
      {5, Scalar::i16},   {6, Scalar::i32},      {7, Scalar::i64},     {bool_data_type, Scalar::u8},
      {10, Scalar::f16},  {11, Scalar::f64},     {12, Scalar::u32},    {13, Scalar::u64},
      {16, Scalar::bf16}, {17, Scalar::f8_e4m3}, {19, Scalar::f8_e5m2}};
  const auto found = scalars.find(data_type);
  return found == scalars.end() ? std::nullopt : std::optional(found->second);
}

bool is_integer_type(std::int64_t data_type) {
  const std::optional<Scalar> scalar = scalar_of(data_type);
  return scalar && is_integer(*scalar);
}

Scalar Tensor::scalar() const {
  const std::optional<Scalar> scalar = scalar_of(data_type);
  if (!scalar) throw input_error("tensor '{}' has data type {}, which is not supported", name, data_type);
  return *scalar;
}

std::string_view Tensor::data(std::optional<MappedFile>& file) const {
  const Scalar type = scalar();
  std::string_view found = decoded.empty() ? bytes : decoded;
  try {
    if (external) {
      const auto& [path, offset, length] = *external;
      found = file.emplace(path).bytes();
      found.remove_prefix(std::min<std::size_t>(offset, found.size()));
      const auto needed = static_cast<std::size_t>(element_count(shape)) * scalar_bytes(type);
      found = found.substr(0, length ? static_cast<std::size_t>(*length) : needed);
    }
    require_bytes(shape, type, found.size());
  } catch (const InputError& error) {
    throw input_error("tensor '{}'{}: {}", name,
                      external ? fmt::format(", whose data is in {}", external->path) : "", error.what());
  }
  return found;
}

HostTensor Tensor::floats() const { return {shape, elements_of<float>(*this)}; }
std::vector<std::int64_t> Tensor::integers() const { return elements_of<std::int64_t>(*this); }

const Attribute* NodeProto::find(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

std::vector<Subgraph*> NodeProto::bodies() const {
  const auto graph = [&](std::string_view attribute) {
    const Attribute* found = find(attribute);
    return found && domain.empty() ? found->graph.get() : nullptr;
  };
  const auto is_branch = [&](const Subgraph* branch) {
    return branch && branch->inputs.empty() && branch->outputs.size() == outputs.size();
  };
  if (type == "If" && inputs.size() == 1 && is_branch(graph("then_branch")) &&
      is_branch(graph("else_branch")))
    return {graph("then_branch"), graph("else_branch")};
  // Its inputs are a count, a condition and the carried values. Its outputs are those, and then the stacked
  // ones.
  Subgraph* body = type == "Loop" ? graph("body") : nullptr;
  if (!body || inputs.size() < 2 || outputs.size() + 2 < inputs.size() ||
      body->inputs.size() != inputs.size() || body->outputs.size() != outputs.size() + 1 ||
      std::count(inputs.begin() + 2, inputs.end(), "") > 0)
    return {};
  return {body};
}

// A writer may leave out a field that holds its default, so an attribute with no value at all is zero.
std::int64_t NodeProto::integer(std::string_view attribute, std::optional<std::int64_t> otherwise) const {
  const Attribute* found = find(attribute);
  if (!found && !otherwise) throw input_error("the attribute '{}' is missing", attribute);
  if (!found) return *otherwise;
  const bool blank = found->integers.empty() && found->floats.empty() && found->texts.empty();
  return blank ? 0 : only_value(attribute, found->integers, "integer");
}

double NodeProto::real(std::string_view attribute, double otherwise) const {
  const Attribute* found = find(attribute);
  if (!found) return otherwise;
  if (found->floats.empty()) return static_cast<double>(integer(attribute));
  return only_value(attribute, found->floats, "number");
}

std::string_view NodeProto::text(std::string_view attribute, std::string_view otherwise) const {
  const Attribute* found = find(attribute);
  return found ? only_value(attribute, found->texts, "string") : otherwise;
}

Shape NodeProto::list(std::string_view attribute) const {
  const Attribute* found = find(attribute);
  if (found && !(found->floats.empty() && found->texts.empty())) {
    throw input_error("the attribute '{}' must be a list of integers", attribute);
  }
  return found ? found->integers : Shape{};
}

Model load_model(const std::filesystem::path& path) {
  const MappedFile file(path);
  Model model = naming_file(
      path, [&] { return parse_model(file.bytes(), std::filesystem::absolute(path).parent_path()); });
  model.file = file;
  return model;
}

}  // namespace convolt::onnx

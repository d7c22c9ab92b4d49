// Protobuf's wire format into a Model. The field numbers are onnx.proto's.
#include <protozero/pbf_reader.hpp>

#include <algorithm>
#include <charconv>

#include "host/base/error.hpp"
#include "host/base/printable.hpp"
#include "host/import/onnx/model.hpp"
#include "host/import/onnx/scopes.hpp"

namespace convolt::onnx {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

constexpr std::int64_t oldest_opset = 6;
constexpr std::int64_t max_entries = 1 << 19;
constexpr std::size_t max_location = 1024;
constexpr std::size_t max_stored_rank = 32;
constexpr int max_nesting = 16;

[[noreturn]] void refuse_damaged() {
  throw input_error("this is not an ONNX model, or it is damaged or cut short");
}

/// The field that a reader stands at. Protozero only asserts that a field has the type asked for.
class Field {
 public:
  explicit Field(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() {
    if (std::exchange(unread_, true)) reader_.skip();
    return reader_.next();
  }
  std::uint32_t number() const { return reader_.tag(); }
  bool packed() const { return reader_.wire_type() == pbf_wire_type::length_delimited; }

  std::string_view bytes() {
    const protozero::data_view view = as(pbf_wire_type::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::int64_t integer() { return as(pbf_wire_type::varint).get_int64(); }

  /// Repeated fields come packed or one by one.
  template <class Visit>
  void each_integer(Visit&& visit) {
    if (!packed()) return visit(integer());
    for (const std::int64_t value : as(pbf_wire_type::length_delimited).get_packed_int64()) visit(value);
  }

  /// The bytes of one float or double, or of a packed run of them.
  std::string_view fixed(std::size_t width) {
    if (packed()) return bytes();
    const char* start = reader_.data().data();
    as(width == 4 ? pbf_wire_type::fixed32 : pbf_wire_type::fixed64).skip();
    return {start, width};
  }

 private:
  pbf_reader& as(pbf_wire_type type) {
    if (reader_.wire_type() != type) refuse_damaged();
    unread_ = false;
    return reader_;
  }

  pbf_reader reader_;
  bool unread_ = false;
};

/// The last field of this number, which holds bytes or a message.
std::optional<std::string_view> find_bytes(std::string_view message, std::uint32_t number) {
  std::optional<std::string_view> found;
  for (Field field(message); field.next();) {
    if (field.number() == number) found = field.bytes();
  }
  return found;
}

std::int64_t find_integer(std::string_view message, std::uint32_t number) {
  std::int64_t found = 0;
  for (Field field(message); field.next();) {
    if (field.number() == number) found = field.integer();
  }
  return found;
}

std::string_view find_text(std::string_view message, std::uint32_t number) {
  return find_bytes(message, number).value_or("");
}

std::string_view standard_as_empty(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

/// The usual single run of elements stays where it is.
void append_elements(Tensor& tensor, std::string_view bytes) {
  if (tensor.bytes.empty() && tensor.decoded.empty()) {
    tensor.bytes = bytes;
  } else {
    tensor.decoded.append(std::exchange(tensor.bytes, {})).append(bytes);
  }
}

template <class Element>
Tensor tensor_from(const std::vector<Element>& values, std::int64_t data_type, bool list) {
  return {.shape = list ? Shape{std::ssize(values)} : Shape{},
          .data_type = data_type,
          .decoded = {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Element)}};
}

/// Nothing, for a sparse or string constant.
std::optional<Tensor> constant_of(const NodeProto& node) {
  if (node.type != "Constant" || !node.domain.empty() || node.outputs.size() != 1) return {};
  for (const Attribute& value : node.attributes) {
    if (value.tensor) return std::move(*value.tensor);
    if (value.name.starts_with("value_float")) return tensor_from(value.floats, 1, value.name.ends_with('s'));
    if (value.name.starts_with("value_int")) return tensor_from(value.integers, 7, value.name.ends_with('s'));
  }
  return {};
}

class Parser {
 public:
  explicit Parser(std::filesystem::path folder) : folder_(std::move(folder)) {}

  Model parse(std::string_view bytes) && {
    std::optional<std::string_view> graph;
    for (Field field(bytes); field.next();) {
      if (field.number() == 7) graph = field.bytes();
      if (field.number() == 8) read_opset(field.bytes());
    }
    if (graph && model_.opset == 0 && !other_domain_.empty())
      throw input_error("the model has only the domain '{}', which is not supported, or it is cut short",
                        other_domain_);
    // A file cut at the end of a field parses cleanly.
    if (!graph || model_.opset == 0) refuse_damaged();
    if (model_.opset < oldest_opset) {
      throw input_error("opset {} is too old; convert the model to {} or later with onnx.version_converter",
                        model_.opset, oldest_opset);
    }
    static_cast<Subgraph&>(model_) = read_graph(*graph);
    if (model_.outputs.empty()) throw input_error("the model has no outputs");
    flatten_scopes(model_);
    return std::move(model_);
  }

 private:
  /// A two-byte field can cost a hundred bytes here, so the count of them is bounded.
  void count_entry() {
    if (++entries_ > max_entries) {
      throw input_error("the model has more than {} nodes, names, attributes and sizes together",
                        max_entries);
    }
  }

  template <class Item>
  void add(std::vector<Item>& items, Item item) {
    count_entry();
    items.push_back(std::move(item));
  }

  void add_tensor(Subgraph& graph, std::string_view name, Tensor tensor) {
    count_entry();
    tensor.name = name;
    if (!graph.tensors.emplace(name, std::move(tensor)).second)
      throw input_error("two tensors are named '{}'", name);
  }

  void read_opset(std::string_view message) {
    const std::string_view domain = standard_as_empty(find_text(message, 1));
    if (domain.empty()) model_.opset = find_integer(message, 2);
    if (!domain.empty()) other_domain_ = printable(domain);
  }

  Subgraph read_graph(std::string_view message) {
    if (++nesting_ > max_nesting) throw input_error("its graphs are nested more than {} deep", max_nesting);
    count_entry();
    Subgraph graph;
    std::size_t position = 0;
    for (Field field(message); field.next();) {
      if (field.number() == 1) read_node(graph, field.bytes(), position++);
      if (field.number() == 5) read_initializer(graph, field.bytes());
      if (field.number() == 11) add(graph.inputs, read_port(field.bytes()));
      if (field.number() == 12) add(graph.outputs, read_port(field.bytes()));
      if (field.number() == 15) throw input_error("sparse initialisers are not supported; store them dense");
    }
    std::erase_if(graph.inputs, [&](const Port& input) { return graph.tensors.contains(input.name); });
    --nesting_;
    return graph;
  }

  void read_node(Subgraph& graph, std::string_view message, std::size_t position) {
    NodeProto node;
    for (Field field(message); field.next();) {
      if (field.number() == 1) add(node.inputs, field.bytes());
      if (field.number() == 2) add(node.outputs, field.bytes());
      if (field.number() == 3) node.name = printable(field.bytes());
      if (field.number() == 4) node.type = field.bytes();
      if (field.number() == 5) add(node.attributes, read_attribute(field.bytes()));
      if (field.number() == 7) node.domain = standard_as_empty(field.bytes());
    }
    if (std::optional<Tensor> value = constant_of(node))
      return add_tensor(graph, node.outputs[0], std::move(*value));
    if (node.name.empty()) node.name = fmt::format("{}_{}", node.type, position);
    add(graph.nodes, std::move(node));
  }

  Attribute read_attribute(std::string_view message) {
    Attribute attribute;
    for (Field field(message); field.next();) {
      const std::uint32_t number = field.number();
      if (number == 1) attribute.name = field.bytes();
      if (number == 2 || number == 7) read_floats(field.fixed(4), attribute.floats);
      if (number == 3 || number == 8) field.each_integer([&](auto value) { add(attribute.integers, value); });
      if (number == 4 || number == 9) add(attribute.texts, field.bytes());
      if (number == 5) attribute.tensor = std::make_shared<Tensor>(read_tensor(field.bytes()));
      if (number == 6) attribute.graph = std::make_shared<Subgraph>(read_graph(field.bytes()));
    }
    return attribute;
  }

  static void read_floats(std::string_view bytes, std::vector<float>& values) {
    if (bytes.size() % 4 != 0) refuse_damaged();
    values.resize(values.size() + bytes.size() / 4);
    convert(bytes, Scalar::f32, std::span(values).last(bytes.size() / 4));
  }

  void read_initializer(Subgraph& graph, std::string_view message) {
    Tensor tensor = read_tensor(message);
    const std::string_view name = tensor.name;
    add_tensor(graph, name, std::move(tensor));
  }

  Tensor read_tensor(std::string_view message) {
    Tensor tensor{.data_type = find_integer(message, 2)};
    const std::optional<Scalar> scalar = scalar_of(tensor.data_type);
    // Integers, and the bits of narrow floats, come as varints. Their low bytes are the element.
    const auto append_varint = [&](std::int64_t value) {
      tensor.decoded.append(reinterpret_cast<const char*>(&value), scalar ? scalar_bytes(*scalar) : 0);
    };
    if (find_integer(message, 14) == 1) tensor.external = Tensor::External{};
    for (Field field(message); field.next();) {
      const std::uint32_t number = field.number();
      if (number == 1) field.each_integer([&](auto size) { add(tensor.shape, size); });
      if (number == 4 || number == 10) append_elements(tensor, field.fixed(number == 4 ? 4 : 8));
      if (number == 5 || number == 7 || number == 11) field.each_integer(append_varint);
      if (number == 8) tensor.name = field.bytes();
      if (number == 9) append_elements(tensor, field.bytes());
      if (number == 13 && tensor.external) read_external(field.bytes(), *tensor.external);
    }
    try {
      if (tensor.shape.size() > max_stored_rank) throw input_error("it has {} axes", tensor.shape.size());
      element_count(tensor.shape);
      if (scalar && !tensor.external) {
        require_bytes(tensor.shape, *scalar, tensor.bytes.size() + tensor.decoded.size());
      }
    } catch (const InputError& error) {
      throw input_error("tensor '{}': {}", tensor.name, error.what());
    }
    return tensor;
  }

  void read_external(std::string_view entry, Tensor::External& external) const {
    const std::string_view key = find_text(entry, 1);
    const std::string_view value = find_text(entry, 2);
    if (key == "location") {
      if (value.size() > max_location)
        throw input_error("the path of a weights file is over {} bytes long", max_location);
      const std::filesystem::path path =
          std::filesystem::path(value.substr(0, value.find('\0'))).lexically_normal();
      if (path.empty() || path.is_absolute() || *path.begin() == "..") {
        throw input_error("the weights file '{}' is outside the model's folder", value);
      }
      external.path = folder_ / path;
    } else if (key == "offset" || key == "length") {
      std::int64_t number = -1;
      std::from_chars(value.data(), value.data() + value.size(), number);
      if (number < 0)
        throw input_error("the {} '{}' of external weights is not a count of bytes", key, value);
      (key == "offset" ? external.offset : external.length.emplace()) = number;
    }
  }

  Port read_port(std::string_view message) {
    const std::string_view tensor_type = find_text(find_text(message, 2), 1);
    Port port{find_text(message, 1), find_integer(tensor_type, 1)};
    if (const auto shape = find_bytes(tensor_type, 2)) {
      port.shape.emplace();
      for (Field field(*shape); field.next();) {
        const std::string_view dimension = field.bytes();
        add(*port.shape, {find_integer(dimension, 1), find_text(dimension, 2)});
      }
    }
    return port;
  }

  std::filesystem::path folder_;
  Model model_;
  std::string other_domain_;
  std::int64_t entries_ = 0;
  int nesting_ = 0;
};

}  // namespace

Model parse_model(std::string_view bytes, const std::filesystem::path& folder) {
  if (bytes.starts_with("version https://git-lfs")) {
    throw input_error("this is a Git LFS pointer, not the model; fetch the file with 'git lfs pull'");
  }
  try {
    return Parser(folder).parse(bytes);
  } catch (const protozero::exception&) {
    refuse_damaged();
  }
}

}  // namespace convolt::onnx

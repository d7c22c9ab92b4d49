// The parts of an ONNX file that we use, as plain values. Names and data are views of the file's bytes.
#pragma once

#include <deque>
#include <filesystem>
#include <optional>
#include <unordered_map>

#include "host/io/file.hpp"
#include "host/io/scalar.hpp"

namespace convolt::onnx {

/// TensorProto.DataType as an element type, if it is one that we read.
std::optional<Scalar> scalar_of(std::int64_t data_type);
constexpr std::int64_t bool_data_type = 9;

/// Booleans count too.
bool is_integer_type(std::int64_t data_type);

/// An initialiser, or the value of a Constant node.
struct Tensor {
  std::string_view name;
  Shape shape;
  std::int64_t data_type = 0;
  std::string_view bytes;  ///< Little-endian elements, where the file has them in that form.
  std::string decoded;     ///< The same, where it has them in another.

  struct External {
    std::string path;
    std::int64_t offset = 0;
    std::optional<std::int64_t> length;
  };
  std::optional<External> external;

  /// A plain number in the file, such as a Clip's bound, is part of a formula. It is no weight.
  bool is_literal() const { return shape.empty() && !external; }

  /// Throws InputError for a type that we do not read.
  Scalar scalar() const;
  /// The elements' bytes, wherever they are. External ones last as long as `file`.
  std::string_view data(std::optional<MappedFile>& file) const;
  HostTensor floats() const;
  std::vector<std::int64_t> integers() const;
};

struct Subgraph;

struct Attribute {
  std::string_view name;
  std::vector<std::int64_t> integers;  ///< One value or a list, like the next two.
  std::vector<float> floats;
  std::vector<std::string_view> texts;
  std::shared_ptr<Tensor> tensor;
  std::shared_ptr<Subgraph> graph;
};

struct NodeProto {
  std::string name;  ///< Made from the type and position, if the file has none.
  std::string_view type;
  std::string_view domain;  ///< Empty for the standard operators.
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<Attribute> attributes;
  /// `resolve_types` sets these. Each is zero where it is not known, and a sequence has its elements'.
  std::vector<std::int64_t> input_types;
  std::vector<std::int64_t> output_types;

  bool gives_integers(std::size_t output = 0) const {
    return output < output_types.size() && is_integer_type(output_types[output]);
  }
  /// An If's two branches or a Loop's body. Empty for any other node, and where they do not fit it.
  std::vector<Subgraph*> bodies() const;
  const Attribute* find(std::string_view attribute) const;

  /// An attribute's value. One that is missing, with no `otherwise`, is an error.
  std::int64_t integer(std::string_view attribute, std::optional<std::int64_t> otherwise = {}) const;
  double real(std::string_view attribute, double otherwise) const;
  std::string_view text(std::string_view attribute, std::string_view otherwise) const;
  Shape list(std::string_view attribute) const;
};

struct Port {
  struct Dimension {
    std::int64_t size = 0;  ///< Not positive if it is dynamic.
    std::string_view name;
  };

  std::string_view name;
  std::int64_t data_type = 0;  ///< Zero if it is not a tensor.
  std::optional<std::vector<Dimension>> shape;
};

struct Subgraph {
  std::vector<NodeProto> nodes;  ///< Without the Constant nodes, which are among `tensors`.
  std::unordered_map<std::string_view, Tensor> tensors;
  std::vector<Port> inputs;  ///< Without those that have an initialiser.
  std::vector<Port> outputs;
};

/// Its `tensors` include those of its subgraphs, and no two of all its graphs define one name.
struct Model : Subgraph {
  std::int64_t opset = 0;
  std::optional<MappedFile> file;
  std::shared_ptr<std::deque<std::string>> made_names;
};

/// `bytes` must outlive the result. External weights are looked for in `folder`, but not opened.
Model parse_model(std::string_view bytes, const std::filesystem::path& folder);
Model load_model(const std::filesystem::path& path);

}  // namespace convolt::onnx

// Writes small ONNX models for tests. Each function returns protobuf fields, which concatenate.
#pragma once

#include <protozero/pbf_writer.hpp>

#include <cctype>

#include "convolt/types.hpp"

namespace convolt::test::onnx {

inline std::string field(int number, const std::string& bytes) {
  std::string out;
  protozero::pbf_writer(out).add_bytes(number, bytes);
  return out;
}

inline std::string field(int number, std::int64_t value) {
  std::string out;
  protozero::pbf_writer(out).add_int64(number, value);
  return out;
}

/// A repeated field, not packed.
template <class Item>
std::string fields(int number, const std::vector<Item>& items) {
  std::string out;
  for (const Item& item : items) out += field(number, item);
  return out;
}

inline std::string raw(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

// Fields of a node.

inline std::string attribute(const std::string& name, const std::string& value) {
  return field(5, field(1, name) + value);
}
inline std::string integer(const std::string& name, std::int64_t value) {
  return attribute(name, field(3, value));
}
inline std::string list(const std::string& name, const Shape& values) {
  return attribute(name, fields(8, values));
}
inline std::string text(const std::string& name, const std::string& value) {
  return attribute(name, field(4, value));
}

// Fields of a graph.

using Names = std::vector<std::string>;

/// The node has the name of its first output.
inline std::string node(const std::string& type, const Names& inputs, const Names& outputs,
                        const std::string& more = "") {
  return field(1, fields(1, inputs) + fields(2, outputs) + field(3, outputs[0]) + field(4, type) + more);
}

inline std::string tensor(const std::string& name, const Shape& shape, int data_type,
                          const std::string& data) {
  return field(5, fields(1, shape) + field(2, data_type) + field(8, name) + data);
}

inline std::string floats(const std::string& name, const Shape& shape, const std::vector<float>& values) {
  return tensor(name, shape, 1, field(9, raw(values)));
}

inline std::string integers(const std::string& name, const Shape& values) {
  return tensor(name, {std::ssize(values)}, 7, fields(7, values));
}

inline std::string external(const std::string& name, const Shape& shape, const std::string& location,
                            const std::string& offset = "0") {
  return tensor(name, shape, 1,
                field(13, field(1, "location") + field(2, location)) +
                    field(13, field(1, "offset") + field(2, offset)) + field(14, 1));
}

/// The input "x". Each size is a number or a name.
inline std::string input(const Names& sizes, int data_type = 1) {
  std::string shape;
  for (const std::string& size : sizes)
    shape += field(1, std::isdigit(size[0]) != 0 ? field(1, std::stoll(size)) : field(2, size));
  return field(11, field(1, "x") + field(2, field(1, field(1, data_type) + field(2, shape))));
}

/// A model whose output is "y".
inline std::string model(const std::string& graph, int opset = 20) {
  return field(7, graph + field(12, field(1, "y"))) + field(8, field(2, opset));
}

}  // namespace convolt::test::onnx

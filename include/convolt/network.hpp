// A network whose sizes are not yet fixed, and the questions that need no GPU.
#pragma once

#include <filesystem>

#include "convolt/summary.hpp"

namespace convolt {

class Definition;

/// Whose names, defaults and weight layouts a layer list uses.
enum class Dialect { torch, keras };

/// Throws InputError, listing the names that exist.
CONVOLT_API Dialect parse_dialect(std::string_view name);

/// Reads "1,3,224,224", "1x3x224x224" or, with letters, "N,3,H,W".
CONVOLT_API Sizes parse_shape(std::string_view text);

/// Every shape from the one to the other, each axis on its own.
struct ShapeRange {
  Shape least;
  Shape most;
};

/// Reads "1..32,3,200..900,200..900".
CONVOLT_API ShapeRange parse_range(std::string_view text);

/// Immutable, and cheap to copy.
class CONVOLT_API Network {
 public:
  struct Input {
    std::string name;
    std::optional<Sizes> shape;  ///< The model's own, if it has one. It serves where none is given.
  };

  explicit Network(std::shared_ptr<const Definition> definition) : definition_(std::move(definition)) {}

  std::vector<Input> inputs() const;
  const Definition& definition() const { return *definition_; }

 private:
  std::shared_ptr<const Definition> definition_;
};

/// Reads a model's source or layer list. Nothing in it is executed. The dialect is inferred if left out.
CONVOLT_API Network parse_layers(std::string_view text, std::optional<Dialect> dialect = {});

/// Reads an `.onnx` file, or source or a layer list from any other. `outputs` cuts an ONNX model: these
/// values, or nodes, are computed in place of its outputs, and the inputs that they do not need are dropped.
CONVOLT_API Network load_network(const std::filesystem::path& path, std::optional<Dialect> dialect = {},
                                 const std::vector<std::string>& outputs = {});

/// Shapes and counts for inputs that may have letters in them. Given no shapes, it takes the model's own.
CONVOLT_API Summary summarize(const Network& network, const std::vector<Sizes>& inputs = {},
                              DType dtype = f32);

inline Summary summarize(const Network& network, const Sizes& input, DType dtype = f32) {
  return summarize(network, std::vector<Sizes>{input}, dtype);
}

/// `input`, which fits the network, with its spatial sizes as small as they can be. Axes that are letters and
/// that a linear layer ties together come out equal. Empty if the network has several inputs or no windows,
/// or if its sizes cannot be put into formulas.
CONVOLT_API std::optional<Sizes> smallest_input(const Network& network, const Sizes& input);

}  // namespace convolt

// Whether a model's nodes hold a size of its inputs.
#pragma once

#include "host/import/onnx/traversal.hpp"

namespace convolt::onnx {

struct Dependence {
  /// The first node that holds one, or may, as "layer NAME (TYPE) does so and so". Empty if none does.
  std::string cause;

  /// Likewise, of the nodes for which a summary would have no remark on what they need.
  std::string unremarked_cause;

  /// Whether the model reads one from a shape, and computes with it as with data.
  bool computes_with_size = false;
};

/// For the sizes that differ between `declared` and `given`. The model is traced with letters in their place,
/// so that a size which follows them is a formula, and one that the exporter wrote down is a number.
Dependence find_dependence(const Model& model, const Traversal& traverse, const std::vector<Sizes>& declared,
                           const std::vector<Sizes>& given);

}  // namespace convolt::onnx

// What can be said of a model before any size is known: which nodes run, when, and which cannot.
#pragma once

#include "host/import/onnx/operators.hpp"

namespace convolt::onnx {

/// What a value depends on: nothing, the shapes of the model's inputs, or their elements.
enum class Origin { file, shapes, elements };

struct Usage {
  Origin origin = Origin::file;
  bool used = false;    ///< An output depends on it.
  bool wanted = false;  ///< Some rule reads its elements while planning.
};

struct Step {
  const NodeProto* node = nullptr;
  const Operator* op = nullptr;
  bool varies = false;  ///< Its results depend on the elements of the model's inputs.
  bool wanted = false;  ///< One of its results is.
  bool used = false;
  std::vector<std::vector<Step>> bodies;  ///< One for each of the node's.
  std::string objection;  ///< Why it cannot run. In a body that matters only if it is reached.
};

struct Schedule {
  std::vector<Step> steps;  ///< The nodes that an output depends on, in order.
  std::unordered_map<std::string_view, Usage> values;
};

/// Every operator that a model may have.
std::vector<std::string_view> operator_types();

/// What the refusal of a node ends with. `results` are names that could be asked for, if any are known.
std::string advice_to_cut(std::string_view results = "");

/// Throws one InputError that lists every node that cannot run. The result points into `model`.
Schedule schedule(const Model& model);

}  // namespace convolt::onnx

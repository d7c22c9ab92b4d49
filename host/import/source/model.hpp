// Which of the things in a paste is the model.
#pragma once

#include "host/import/source/interpreter.hpp"
#include "host/import/source/program.hpp"

namespace convolt::source {

struct Model {
  Object* root = nullptr;

  /// Whether the text does not show in what order the root's layers run.
  bool order_is_assumed = false;

  /// Top-level statements that call the layers, in place of a `forward`, and the variable that they start
  /// from.
  std::span<const Node> script;
  std::string script_input;

  std::vector<std::string> notes;  ///< What was assumed.
};

/// Runs the text, and makes the model if the text only defines it. Throws InputError if there is none, or
/// if a part that cannot be read may belong to it.
Model find_model(const Program& program, Interpreter& interpreter);

}  // namespace convolt::source

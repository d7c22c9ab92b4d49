// A parsed paste, with what its words alone tell.
#pragma once

#include <set>

#include "convolt/network.hpp"
#include "host/import/source/syntax.hpp"

namespace convolt::source {

struct Program {
  /// The dialect is inferred if left out.
  Program(std::span<const Token> tokens, std::optional<Dialect> dialect);

  /// Whether it calls a layer's class, or a class or function of the text that does.
  bool makes_layers(const Node& node) const;

  std::vector<Node> statements;
  std::size_t tokens = 0;
  Dialect dialect = Dialect::torch;
  std::set<std::string, std::less<>> makers;  ///< The classes and functions that make layers.

  /// The names that are used in classes, in any definition, and anywhere. A definition's own does not count.
  std::set<std::string, std::less<>> used_in_classes;
  std::set<std::string, std::less<>> used_in_definitions;
  std::set<std::string, std::less<>> used;
};

/// The dialect that more of the calls make sense in. Prefixes such as `nn.` settle a tie, and else it is
/// PyTorch.
Dialect infer_dialect(std::span<const Node> statements, std::span<const Token> tokens);

/// Throws InputError, saying what to paste instead, if the text is what a framework prints about a model
/// and does not show all of it.
void refuse_printouts(std::span<const Token> tokens);

}  // namespace convolt::source

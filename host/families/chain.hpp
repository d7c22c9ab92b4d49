// The families whose launch holds several layers. Each layer comes as the Problem that it would be alone.
#pragma once

#include "cuda/core/channel_epilogue.hpp"
#include "host/families/family.hpp"

namespace convolt {

/// Layers around a wide tensor. Those that are missing are null.
struct Block {
  const Problem* expansion = nullptr;
  const Problem* depthwise = nullptr;
  const Problem* projection = nullptr;
  const View* gate = nullptr;  ///< In place of the first two: what scales each sample's input channels.
  bool sums = false;           ///< A second output takes each tile's share of the channel means of the first.

  const Problem& first() const { return *(expansion ? expansion : depthwise ? depthwise : projection); }
  const Problem& last() const { return *(projection ? projection : depthwise); }
};

/// The kernel's operands are the last layer's, then the gate, then the other layers' from the last to the
/// first. The candidates refer to the Block.
Candidates block_candidates(const Block& block, const DeviceFacts& device);

/// A sum over the pixels of `x`, times `scale`, and two linear layers.
struct Excitation {
  View x;
  double scale = 1;
  const Problem& first;
  const Problem& second;
};

/// The operands are the second layer's, then the first's. The candidates refer to the Excitation.
Candidates excite_candidates(const Excitation& excitation, const DeviceFacts& device);

/// A 1x1 convolution or a linear layer, of one group, in 16 bits, with no stride or padding.
bool is_pointwise(const Problem& problem);

/// The layer's epilogue with its operands from `first` on, if they are all floats that no launch writes, and
/// vary with the channel at most.
std::optional<ChannelEpilogue> channel_epilogue(const Problem& problem, int first);

/// The issue slots that each element takes.
double instructions_of(const ChannelEpilogue& epilogue);

}  // namespace convolt

// Passes that leave a graph's results as they are, up to rounding, and make it cheaper to run.
#pragma once

#include "host/plan/costs.hpp"

namespace convolt {

/// Zeros padded around a convolution's input become its own padding.
Graph fold_zero_padding(const Graph& graph);

/// Nearest upsampling by whole factors joins the convolution after it, which becomes a transposed one with
/// summed weights.
Graph fold_upsampling(const Graph& graph, Costs& costs);

/// A filter loses the taps that fall on padding for every output.
Graph trim_filters(const Graph& graph, Costs& costs);

/// A norm or a softmax that is spelt out in reductions and arithmetic becomes one Map.
Graph fuse_norms(const Graph& traced);

/// Element-wise arithmetic moves ahead of the transposes and reshapes that part it from the node that it can
/// be fused with. Views that then meet cancel. A reduction keeps apart the axes that a reshape merged for it.
Graph hoist_maps(const Graph& graph);

/// A bias followed by a batch norm becomes one scale and one shift. The scale stays out of the filter: in
/// the epilogue it is free and exact, and the filter needs no pass over it on the host.
Graph fold_batch_norm(const Graph& graph);

/// A ReLU after a max pool goes before it, where it joins the convolution and leaves the pool free to do so
/// too.
Graph relu_before_max_pool(Graph graph);

/// A chain of Maps becomes one.
Graph fuse_maps(Graph graph);

/// Neighbouring slices of one tensor that a concatenation joins again are one part of it.
Graph join_slices(const Graph& graph);

/// An element-wise step after a concatenation moves to its parts, if each one's launch can take it in.
Graph distribute_maps(const Graph& graph);

/// A layer's result that is both a residual and the input of a leaky ReLU is stored once, activated. The
/// residual's readers undo the activation.
Graph store_activated(const Graph& graph);

/// A pointwise convolution to one channel, after a softmax or norm over channels, is a sum in that Map.
Graph weigh_in_reduction(const Graph& graph);

/// A convolution before a pixel shuffle has its filters reordered, so that the shuffle moves whole runs of
/// channels, or nothing.
Graph order_for_shuffles(const Graph& graph);

/// A pad becomes a concatenation of its input and strips of border, so that only those are copied.
Graph pad_in_place(const Graph& graph, Costs& costs);

/// A concatenation that starts with all the inputs of an earlier one starts with that one instead, so that
/// both can share one buffer.
Graph nest_concats(const Graph& graph);

/// A linear layer after a flattened channels-last tensor has its weight reordered in place of that tensor.
Graph flatten_in_place(const Graph& graph, Layout input_layout);

/// In a product of two activations, zeros lengthen K to whole 16-byte accesses, as for 197 tokens of
/// attention.
Graph pad_products(const Graph& graph);

/// All of them.
Graph rewrite(const Graph& graph, Layout input_layout, Costs& costs);

}  // namespace convolt

// What the shape planner answers.
#pragma once

#include <iosfwd>
#include <optional>

#include "convolt/arena.hpp"
#include "convolt/size.hpp"

namespace convolt {

/// A layer as the user wrote it, before any rewrite.
struct LayerSummary {
  std::string name;
  std::string type;
  Sizes output;
  Size params;                      ///< As the layer's own framework counts them.
  Size mult_adds;                   ///< Batch and bias included, as torchinfo counts them.
  Size bytes;                       ///< Of the output.
  std::optional<Size> in_features;  ///< Of a linear layer.
  Shape receptive_field;            ///< Of a convolution or pool, for each spatial axis, where it is known.
  std::vector<std::string> remarks;
};

/// One kernel launch of a run.
struct LaunchSummary {
  std::string layer;   ///< The layer that it stands for. Others may be fused into it.
  std::string kernel;  ///< For a convolution or pool, its family and its tiling.
  std::int64_t blocks = 0;
  int threads = 0;       ///< Of a block.
  int shared_bytes = 0;  ///< Of a block.
};

struct Summary {
  struct Port {
    std::string name;
    Sizes shape;
  };

  std::vector<Port> inputs;
  std::vector<LayerSummary> layers;
  std::vector<Port> outputs;
  Size params;
  Size mult_adds;
  DType dtype = f32;
  Layout axis_order = nchw;             ///< Where the shapes have their channel axis.
  std::optional<Arena> arena;           ///< Of a Plan.
  std::int64_t weight_bytes = 0;        ///< Of a Plan: its weights on the GPU, once folded and packed.
  std::vector<LaunchSummary> launches;  ///< Of a Plan, in order.
  std::optional<Sizes> smallest_input;  ///< See `smallest_input` in network.hpp.
  std::vector<std::string> notes;       ///< Sentences on the whole network, such as what the reader assumed.
};

/// A table for people to read.
CONVOLT_API std::string to_string(const Summary& summary);
CONVOLT_API std::ostream& operator<<(std::ostream& stream, const Summary& summary);

/// A table of its launches.
CONVOLT_API std::string to_string(const std::vector<LaunchSummary>& launches);

/// One line of JSON, as docs/shapes.md lays it out.
CONVOLT_API std::string to_json(const Summary& summary);

/// A picture of the tensors through the network, and of the arena over time.
CONVOLT_API std::string to_svg(const Summary& summary);

}  // namespace convolt

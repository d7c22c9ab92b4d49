// Producer warps apply the layer's prologue to each A stage where it lies, between TMA and the consumers.
// What TMA filled with zeros is padding, and stays zero.
#pragma once

#include "cuda/core/expression.cuh"
#include "cuda/core/fragment.cuh"
#include "cuda/kernels/wgmma/view.cuh"
#include "cuda/ptx/mbarrier.cuh"

namespace convolt {

/// A warp has a run of each stage's positions, and a lane four channels of every few of them.
template <const WgmmaConfig& config>
class StagePrologue {
  static_assert(config.a_stage.load == ALoad::tma && config.layer.math == Math::native &&
                    config.layer.groups == 1,
                "a row of a stage is 16-bit channels of one pixel");

 public:
  __forceinline__ StagePrologue(const TileView<config>& view, int warp)
      : view_(view),
        first_(warp * run),
        sample_(view.place(0).sample),
        first_position_(view.first_position()) {}

  /// The tile lies in one sample, if operands differ between samples.
  __forceinline__ void load_operands(const Pointers& pointers, const LayerArgs& args, const ABlock& block) {
    const int channel = block.channel_block * config.block_k() + lane_index() % lanes * width;
    has_channels_ = config.layer.in_channels % config.block_k() == 0 || channel < config.layer.in_channels;
    repeat<operand_count>([&](auto i) {
      constexpr int slot = config.layer.epilogue.operand_count + i;
      const TensorView<config.layer.prologue.operands[i], int> tensor(pointers.operands[slot],
                                                                      args.operands[slot]);
      operands_[i] = tensor.template load<Along::channels, width>(
          tensor.offset({sample_, has_channels_ ? channel : 0, 0}));
    });
  }

  __forceinline__ void apply(const LayerArgs& args, const ABlock& block, unsigned stage) const {
#pragma unroll
    for (int done = 0; done < run; done += warp_size) {
      Corner<int> at = view_.corner(first_position_ + first_ + done + lane_index());
      repeat<3>([&](int a) { at.point.at[a] += view_.shift(block).at[a]; });
      const bool is_input = first_ + done + lane_index() < config.a_stage.length &&
                            is_inside<config.layer.rank>(at.point, args.in);
      const int own = lane_index() / lanes;
      const unsigned inputs = (ptx::ballot(is_input) >> own) & (has_channels_ ? ~0U : 0);

      const auto address = [&](int pass) {
        // Whole groups of eight rows leave the swizzle as it is.
        const int row = pass * at_once;
        return stage + (first_ + done + row / 8 * 8) * config.tile.k_bytes +
               swizzled<config.tile.k_bytes>(row % 8 + own, lane_index() % lanes / 2) + lane_index() % 2 * 8;
      };
#pragma unroll
      for (int pass = 0; pass < lesser(run - done, warp_size) / at_once; pass += in_flight) {
        Words<2> words[in_flight] = {};
        const auto is_due = [&](int i) { return (inputs >> (pass + i) * at_once & 1) != 0; };
        repeat<in_flight>([&](int i) { ptx::load_if<8>(is_due(i), address(pass + i), words[i]); });
        repeat<in_flight>([&](int i) {
          words[i] = applied_to(words[i]);
          ptx::pin(words[i]);
        });
        repeat<in_flight>([&](int i) {
          if (is_due(i)) ptx::store_shared(address(pass + i), words[i]);
        });
      }
    }
    // Both wgmma and the stage's next load go through the async proxy.
    ptx::fence_async_proxy();
  }

 private:
  static constexpr int operand_count = config.layer.prologue.operand_count;
  static constexpr int width = 4;
  static constexpr int lanes = config.block_k() / width;  ///< For a position,
  static constexpr int at_once = warp_size / lanes;       ///< and the positions of a pass.
  static constexpr int run = config.prologue_run();
  static constexpr int in_flight = divisor_up_to(gcd(run, run > warp_size ? warp_size : run) / at_once, 4);

  __forceinline__ Words<2> applied_to(const Words<2>& words) const {
    constexpr Storage type = config.layer.x.type;
    const Floats<width> values = generate_floats<width>([&](int e) {
      return evaluate<config.layer.prologue.expression>(
          [&](int i) { return i == 0 ? unpack<type>(words, e) : operands_[greater(i - 1, 0)].at[e]; });
    });
    return pack<type, width>(values.at);
  }

  const TileView<config>& view_;
  int first_;
  int sample_;
  int first_position_;
  bool has_channels_;
  Floats<width> operands_[greater(operand_count, 1)];
};

}  // namespace convolt

// The middle of squeeze-and-excitation: a sample's channel means, and two small linear layers on them. It is
// all latency, so every weight is loaded at the start, straight into A fragments. B is the sample's vector in
// all eight columns. Blocks that share a sample repeat the first layer and divide the second.
#pragma once

#include "cuda/core/channel_epilogue.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/excite/config.hpp"

namespace convolt {

template <const ChannelEpilogue& epilogue>
__forceinline__ ChannelOperands<epilogue, 1> load_channel_operands(const Pointers& pointers, int channel) {
  ChannelOperands<epilogue, 1> operands;
  operands.load_scalars(pointers);
  operands.load_varying([&](int i) {
    return load_constant<1>(advance<Storage::f32>(pointers.operands[epilogue.first + i], channel));
  });
  return operands;
}

/// The sum of `count` floats of shared memory, `pitch` floats apart.
template <int count, int pitch>
__forceinline__ float sum_shared(unsigned address) {
  float total = 0;
#pragma unroll
  for (int i = 0; i < count; ++i)
    total += __uint_as_float(ptx::load_shared<1>(address + 4 * i * pitch).at[0]);
  return total;
}

/// Leaves the means in shared memory, rounded, with zeros after them.
template <const ExciteConfig& config>
__forceinline__ void take_means(const Pointers& pointers, const ExciteArgs& args, int sample) {
  constexpr int vectors = config.channels / 4;
  constexpr int padded = config.first_k() * config.warps * 16;
  const unsigned sums = ptx::shared_base();
  const auto store_means = [&](int channel, const Floats<4>& total) {
    const auto means = generate_floats<4>([&](int e) { return total.at[e] * args.scale; });
    ptx::store_shared(ptx::shared_base() + config.means_at() + 2 * channel, pack<config.type, 4>(means.at));
  };
  for (int i = thread_index(); i < vectors * config.pixel_groups; i += config.threads()) {
    Floats<4> total{};
    const char* const first =
        advance<config.x.type>(pointers.x, sample * args.x_batch_stride + i % vectors * 4);
#pragma unroll 8
    for (int pixel = i / vectors; pixel < args.pixels; pixel += config.pixel_groups) {
      reduce_into<Fn::sum_over>(
          total, load_floats<config.x.type, 4, 4>(
                     advance<config.x.type>(first, pixel * static_cast<int>(config.x.strides.pixel)), 1));
    }
    if constexpr (config.pixel_groups == 1) store_means(4 * i, total);
    if constexpr (config.pixel_groups > 1) store_shared_floats<4>(sums + i * chunk_bytes, total.at);
  }
  if constexpr (config.pixel_groups > 1) ptx::sync_block();
  for (int i = (config.pixel_groups > 1 ? 0 : vectors) + thread_index(); i < padded / 4;
       i += config.threads()) {
    Floats<4> total{};
#pragma unroll
    for (int group = 0; group < config.pixel_groups; ++group) {
      if (i < vectors) add_floats(total.at, ptx::load_shared<4>(sums + (group * vectors + i) * chunk_bytes));
    }
    store_means(4 * i, total);
  }
  ptx::sync_block();
}

template <const ExciteConfig& config>
__forceinline__ void excite(const Pointers& pointers, const ExciteArgs& args) {
  constexpr int hidden_m = config.hidden_m();
  constexpr int first_k = config.first_k();
  static_assert(config.x.channels_last() && config.x.vector >= 4, "a thread sums four channels");
  static_assert(16 * hidden_m <= config.threads(), "a thread finishes one hidden channel");

  int sample = block_index();
  const int first_m = (divmod(sample, config.n_tiles()) * config.warps + warp_index()) * config.second_m;
  const auto fragment = [](const char* packed, int number) {
    return ptx::load_weights<4>(packed + (number * warp_size + lane_index()) * chunk_bytes);
  };
  const auto vector_at = [](int at, int k_step) {
    return ptx::load_shared<2>(ptx::shared_base() + at + k_step * mma_k_bytes + 8 * lane_in_quad());
  };
  // All lanes of a quad end with the same two rows. Even lanes take the upper.
  const int row = fragment_row(lane_in_quad() % 2);
  const auto own = [](const float* acc) { return lane_in_quad() % 2 == 0 ? acc[0] : acc[2]; };

  Words<4> first[hidden_m][first_k];
  Words<4> second[config.second_m][hidden_m];
  ChannelOperands<config.second, 1> second_operands[config.second_m];
#pragma unroll
  for (int i = 0; i < hidden_m * first_k; ++i) {
    first[i / first_k][i % first_k] =
        fragment(pointers.w, (i / first_k * config.warps + warp_index()) * first_k + i % first_k);
  }
  const auto first_operands =
      load_channel_operands<config.first>(pointers, lesser(thread_index(), config.hidden - 1));
#pragma unroll
  for (int i = 0; i < config.second_m; ++i) {
#pragma unroll
    for (int k = 0; k < hidden_m; ++k)
      second[i][k] = fragment(pointers.later_w[0], (first_m + i) * hidden_m + k);
    second_operands[i] = load_channel_operands<config.second>(
        pointers, lesser(16 * (first_m + i) + row, config.out_channels - 1));
  }
  pdl_wait();
  take_means<config>(pointers, args, sample);

  // The warps split the first layer's K.
  const unsigned partials = ptx::shared_base() + config.partials_at();
  Accumulators<hidden_m, 1> acc;
#pragma unroll
  for (int k = 0; k < first_k; ++k) {
    const Words<2> b = vector_at(config.means_at(), warp_index() * first_k + k);
#pragma unroll
    for (int i = 0; i < hidden_m; ++i) mma_sync<config.type>(acc.at[i], first[i][k], b);
  }
#pragma unroll
  for (int i = 0; i < hidden_m; ++i) {
    const float partial = own(acc.at[i]);
    if (lane_in_quad() < 2)
      store_shared_floats<1>(partials + 4 * ((warp_index() * hidden_m + i) * 16 + row), &partial);
  }
  ptx::sync_block();
  if (thread_index() < 16 * hidden_m) {
    const float sum = sum_shared<config.warps, 16 * hidden_m>(partials + 4 * thread_index());
    const float value =
        thread_index() < config.hidden ? first_operands.activate(sum + first_operands.start(0), 0) : 0;
    store_bytes<2>(ptx::shared_base() + config.hidden_at() + 2 * thread_index(),
                   pack<config.type, 1>(&value));
  }
  ptx::sync_block();

  Accumulators<config.second_m, 1> outputs;
#pragma unroll
  for (int k = 0; k < hidden_m; ++k) {
    const Words<2> b = vector_at(config.hidden_at(), k);
#pragma unroll
    for (int i = 0; i < config.second_m; ++i) mma_sync<config.type>(outputs.at[i], second[i][k], b);
  }
#pragma unroll
  for (int i = 0; i < config.second_m; ++i) {
    const int channel = 16 * (first_m + i) + row;
    const Floats<1> value{second_operands[i].activate(own(outputs.at[i]) + second_operands[i].start(0), 0)};
    if (lane_in_quad() < 2 && channel < config.out_channels) {
      store_floats<config.y, 1>(
          pointers.y + Offset{sample * args.y_batch_stride + channel} * bytes_of(config.y), 0, value);
    }
  }
}

}  // namespace convolt

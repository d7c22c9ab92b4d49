#include <cstddef>

#include "cuda/core/moments.hpp"
#include "host/families/wgmma/wgmma.hpp"

namespace convolt {
namespace {

static_assert(sizeof(WgmmaArgs) <= max_mapped_args_bytes);

MapRecipe weights_map(const WgmmaConfig& config) {
  const std::uint64_t channels = config.block_k() / config.b_parts();
  const std::uint64_t rows = config.layer.math == Math::f16x3
                                 ? F16x3Layout{config.weight_rows()}.f16_row(2)
                                 : Offset{config.b_terms()} * config.weight_rows();
  return {.offset = offsetof(WgmmaArgs, weights),
          .tensor = &Pointers::w,
          .type = config.layer.x.type,
          .rank = 2,
          .sizes = {channels, rows},
          .strides = {channels * bytes_of(config.layer.x.type)},
          .box = {static_cast<unsigned>(channels), static_cast<unsigned>(config.tile.n / config.multicast)}};
}

}  // namespace

std::optional<MapRecipe> input_map(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const LayerArgs& layer = launch.args.gemm.layer;
  const Storage type = config.layer.x.type;
  if (!config.layer.x.channels_last() || config.layer.x.vector != chunk_elements(type) ||
      (config.layer.groups > 1 && config.layer.in_channels % config.layer.x.vector != 0)) {
    return std::nullopt;
  }

  const int channels = config.layer.groups * config.layer.in_channels;
  const unsigned axes = greater(config.layer.rank, 1);
  MapRecipe map{
      .offset = offsetof(WgmmaArgs, input),
      .tensor = &Pointers::x,
      .type = type,
      .rank = axes + 2,
      .sizes = {static_cast<std::uint64_t>(channels)},
      .box = {static_cast<unsigned>(config.block_k()), static_cast<unsigned>(config.a_stage.length)}};
  MapRecipe::Corners corners;
  // An instruction has 16 bits for the shifts of all axes, and a map as many for each corner.
  const int limit = 1 << (16 / axes - 1);
  Offset stride = layer.x.pixel;
  for (unsigned i = 0; i < axes; ++i) {
    const int a = 2 - static_cast<int>(i);
    const int lower = config.axis(a).lowest();
    const Offset upper =
        lower + (launch.args.positions[a].value - 1) * config.load_stride(a) - (layer.in[a].value - 1);
    const Offset last_band = a == 2 ? (config.bands - 1) * launch.args.gemm.grid[a].value : 0;
    const Offset shift =
        config.in_halo(a) ? 0 : config.axis(a).reach() + last_band * config.axis(a).input_stride();
    if (lesser(lower, upper) < -limit || greater(lower, upper) >= limit || shift >= 2 * limit - 1 ||
        config.load_stride(a) > 8) {
      return std::nullopt;
    }
    corners.lower[i] = lower;
    corners.upper[i] = static_cast<int>(upper);
    map.sizes[i + 1] = layer.in[a].value;
    map.steps[i + 1] = config.load_stride(a);
    map.strides[i] = stride * bytes_of(type);
    stride *= layer.in[a].value;
  }
  // Dimensions must not overlap, as those of a broadcast input do.
  if (layer.x.pixel < channels || (layer.batch > 1 && layer.x.batch < stride)) return std::nullopt;
  map.sizes[axes + 1] = layer.batch;
  map.strides[axes] = greater(layer.x.batch, stride) * bytes_of(type);
  map.corners = corners;
  return map;
}

Call wgmma_call(const Problem&, const WgmmaLaunch& launch, const Work& work) {
  const WgmmaConfig& config = launch.config;
  Call call = make_call("wgmma", "Wgmma", config, launch.args, work.blocks);
  call.kernel.cluster = config.cluster();
  if (config.moves_registers()) call.kernel.registers = config.launch_registers();
  call.packing = config.weight_layout();
  if (config.layer.takes_moments) {
    call.workspace_bytes = launch.args.gemm.layer.batch * config.layer.total_out_channels() * moment_count *
                           launch.args.chunks.value * config.phases() * bytes_of(Storage::f32);
  }
  call.maps = {weights_map(config)};
  if (config.a_stage.load == ALoad::tma) call.maps.push_back(input_map(launch).value());
  return call;
}

}  // namespace convolt

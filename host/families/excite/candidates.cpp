#include <fmt/core.h>

#include "cuda/kernels/excite/config.hpp"
#include "host/families/chain.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {
namespace {

Work excite_work(const Excitation& excitation, const ExciteConfig& config, int pixels) {
  const double x_bytes = 1.0 * pixels * config.channels * bytes_of(config.x.type);
  const double fragments = config.warps * config.weight_registers() / 4.0;
  const Offset batch = excitation.x.shape[0];
  Work work{.blocks = batch * config.n_tiles(),
            .threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = registers_for(scalar_registers::excite, false,
                                       {.accumulators = 4 * greater(config.hidden_m(), config.second_m),
                                        .operands = config.second_m * config.second.count,
                                        .prefetched = config.weight_registers()}),
            .memory_bytes = static_cast<double>(batch) * x_bytes + excitation.first.traffic_bytes +
                            excitation.second.traffic_bytes};
  const double x_loads = 1.0 * pixels * config.channels / 4 / warp_size;
  const int passes = ceil_div(config.channels / 4 * config.pixel_groups, config.threads());
  work.main_loop = {
      .mmas = fragments,
      .arithmetic = 8 * x_loads + config.warps * config.second_m * instructions_of(config.second),
      .global_loads = x_loads + fragments / 4,
      .stores = 1.0 * config.warps * config.second_m,
      .loaded_bytes = x_bytes + fragments * warp_size * chunk_bytes,
      .barriers = config.pixel_groups > 1 ? 4.0 : 3.0,
      .round_trips = 0.5 + 0.5 * passes * ceil_div(pixels, 8 * config.pixel_groups)};
  return work;
}

int pixels_of(const View& x) { return static_cast<int>(element_count({x.shape.begin() + 2, x.shape.end()})); }

bool resize(const Excitation& excitation, const ExciteConfig& config, Work& work) {
  work.blocks = excitation.x.shape[0] * config.n_tiles();
  return !needs_wide_index(excitation.x.span());
}

Call build(const Excitation& excitation, const ExciteConfig& config, const Work& work) {
  const ExciteArgs args{.pixels = pixels_of(excitation.x),
                        .x_batch_stride = static_cast<int>(layer_strides(excitation.x).value().batch),
                        .y_batch_stride = static_cast<int>(excitation.second.args.y.batch),
                        .scale = static_cast<float>(excitation.scale)};
  Call call = make_call("excite", "Excite", config, args, work.blocks);
  call.chain_packings = {config.first_layout(), config.second_layout()};
  return call;
}

}  // namespace

Candidates excite_candidates(const Excitation& excitation, const DeviceFacts& device) {
  const auto& [x, scale, first, second] = excitation;
  if (!is_pointwise(first) || !is_pointwise(second) || first.layer.x.type != second.layer.x.type ||
      !layer_strides(x) || x.vector_along(1) < 4 || needs_wide_index(x.span()) ||
      !second.layer.y.channels_last())
    return {};
  const auto second_epilogue = channel_epilogue(second, 0);
  const auto first_epilogue = channel_epilogue(first, second.layer.epilogue.operand_count);
  if (!first_epilogue || !second_epilogue) return {};

  const int pixels = pixels_of(x);
  const Offset pixel_stride = layer_strides(x).value().pixel;
  ExciteConfig config{.x = {x.type, {at_run_time, 1, pixel_stride}, 4},
                      .y = second.layer.y.type,
                      .type = first.layer.x.type,
                      .channels = first.layer.in_channels,
                      .hidden = first.layer.out_channels,
                      .out_channels = second.layer.out_channels,
                      .first = *first_epilogue,
                      .second = *second_epilogue};
  const Request request{second, device, cost_weights(device.arch, "excite")};
  Shortlist<ExciteConfig, Excitation> shortlist(request, excitation, {}, resize);
  for (config.warps = 2; config.warps <= 16; config.warps *= 2) {
    if (config.hidden_m() * 16 > config.threads()) continue;
    // A group is worth its barrier only if a thread would have more pixels than it can load at once.
    const int room = std::clamp(4 * config.threads() / config.channels, 1, 32);
    config.pixel_groups = lesser(room, next_power_of_two(ceil_div(lesser(pixels, 256), 8)));
    for (config.second_m = 1; config.second_m <= 8; ++config.second_m) {
      shortlist.offer(config, excite_work(excitation, config, pixels), {{config.warps, config.second_m}});
      if (config.n_tiles() == 1) break;
    }
  }
  return shortlist.candidates(
      [](const ExciteConfig& chosen, const Work&) {
        return fmt::format("warps {} outputs {}", chosen.warps, 16 * chosen.second_m * chosen.warps);
      },
      build);
}

}  // namespace convolt

#include <fmt/core.h>

#include <climits>

#include "host/families/block/block.hpp"
#include "host/families/gemm.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {
namespace {

constexpr int most_taps = 25;  ///< A thread keeps two filters in registers.
constexpr int most_warps = 16;
constexpr int most_fragments = 24;  ///< Of a warp's projection.
constexpr int largest_cluster = 8;

bool is_small_depthwise(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  const auto suits = [](const AxisConfig& axis) { return axis.stride <= 2 && axis.dilation == 1; };
  return problem.operation.conv() && layer.math == Math::native && !layer.transposed && !layer.wide &&
         layer.in_channels == 1 && layer.out_channels == 1 && (layer.rank == 1 || layer.rank == 2) &&
         layer.taps() <= most_taps && std::ranges::all_of(layer.axes, suits);
}

bool has_whole_chunks(const TensorConfig& tensor) {
  return tensor.type != Storage::f32 && tensor.channels_last() && tensor.vector == 8;
}

/// All but the tile, if the kernel can run the block.
std::optional<BlockConfig> config_of(const Block& block) {
  const LayerConfig& last = block.last().layer;
  BlockConfig config{.last = last,
                     .x = block.first().layer.x,
                     .projects = block.projection != nullptr,
                     .sums = block.sums,
                     .tile = {.expand_warps_n = 1, .project_warps = {1, 1}}};
  int operands = block.projection ? last.epilogue.operand_count : 0;
  if (!has_whole_chunks(config.x)) return std::nullopt;
  if (block.projection) {
    if (!is_pointwise(*block.projection) || last.out_channels % 8 != 0) return std::nullopt;
    config.channels = last.in_channels;
  }
  if (block.gate) {
    const bool fits = block.gate->type == config.x.type && block.gate->vector_along(1) == 8;
    return fits && operands < max_operands ? std::optional(config) : std::nullopt;
  }
  // A layer's result must have the type that the next one multiplies in.
  const auto keeps_type = [&](const Problem& problem, ChannelEpilogue& epilogue) {
    const std::optional<ChannelEpilogue> found = channel_epilogue(problem, operands);
    if (!found || !has_whole_chunks(problem.layer.y) || problem.layer.y.type != config.x.type) return false;
    epilogue = *found;
    operands += epilogue.count;
    return true;
  };
  if (!is_small_depthwise(*block.depthwise) || !keeps_type(*block.depthwise, config.depthwise))
    return std::nullopt;
  config.channels = block.depthwise->layer.groups;
  std::copy_n(block.depthwise->layer.axes + 1, 2, config.axes);
  if (block.expansion) {
    if (!is_pointwise(*block.expansion) || !keeps_type(*block.expansion, config.expansion))
      return std::nullopt;
    config.in_channels = block.expansion->layer.in_channels;
  }
  return config;
}

/// The facts that follow from sizes.
BlockFacts sizes_of(const Block& block) {
  const Problem& first = block.first();
  const Problem& last = block.last();
  BlockFacts facts{.args = {.last = last.args,
                            .x_batch_stride = static_cast<int>(first.args.x.batch),
                            .sum_scale = 1.0F / static_cast<float>(last.output_pixels())},
                   .batch = first.args.batch};
  BlockArgs& args = facts.args;
  for (int a = 0; a < 2; ++a) {
    const auto length = [&](const FastDivisor(&sizes)[3]) {
      return static_cast<int>(!block.gate ? sizes[a + 1].value : a == 0 ? 1 : last.output_pixels());
    };
    args.in[a] = length(first.args.in);
    args.out[a] = length(last.args.out);
    const Extents& grain = last.out_grain;
    facts.varies[a] = block.gate ? a == 1 && last.pixels_vary() : first.varies[a + 1];
    facts.out_grain[a] = !block.gate ? grain[a + 1] : a == 0 ? 1 : grain[0] * grain[1] * grain[2];
  }
  if (block.gate && facts.batch > 1) args.gate_batch_stride = static_cast<int>(block.gate->strides[0]);
  return facts;
}

BlockFacts facts_of(const Block& block, const BlockConfig& config) {
  BlockFacts facts = sizes_of(block);
  facts.expansion_instructions = instructions_of(config.expansion);
  facts.depthwise_instructions = instructions_of(config.depthwise);
  // What passes from one layer to the next is neither written nor read.
  for (const Problem* layer : {block.expansion, block.depthwise, block.projection}) {
    if (!layer) continue;
    facts.memory_bytes += layer->traffic_bytes;
    if (layer != &block.last())
      facts.memory_bytes -= 4.0 * static_cast<double>(element_count(layer->operation.y));
  }
  return facts;
}

using Blocks = Shortlist<BlockConfig, Block>;

/// Lists a block's configs, a choice at a time.
class TileSearch {
 public:
  TileSearch(Blocks& shortlist, const DeviceFacts& device, const BlockFacts& facts, const BlockConfig& config)
      : shortlist_(shortlist), device_(device), facts_(facts), config_(config) {
    for (const int channels : {16, 32, 64, 128}) {
      if (channels > 16 && 4 * round_up(config.channels, channels) > 5 * round_up(config.channels, 16))
        continue;
      tile_.channels = channels;
      config.gates() ? try_rows() : try_patches();
    }
  }

 private:
  /// The lengths of a patch, and the counts of them in a tile, that cut an axis evenly.
  std::vector<std::pair<int, int>> cuts(int axis, std::initializer_list<int> lengths) const {
    const int out = facts_.args.out[axis];
    std::vector<std::pair<int, int>> found;
    for (const int length : lengths) {
      for (const int most : {1, 2, 4, 8, 16}) {
        const std::pair cut(length, facts_.varies[axis] ? most : even_part(ceil_div(out, length), most));
        const int size = length * cut.second;
        const bool wasteful = facts_.varies[axis]
                                  ? 2 * size > 3 * out
                                  : length > out || 4 * round_up(Offset{out}, size) > 5 * Offset{out};
        if (!wasteful && (size <= 32 || facts_.args.out[0] == 1) && std::ranges::count(found, cut) == 0)
          found.push_back(cut);
      }
    }
    return found;
  }

  void try_patches() {
    const auto across = cuts(1, {1, 2, 4, 7});
    for (const auto& down : cuts(0, {1, 2, 4, 5, 7})) {
      std::tie(tile_.patch[0], tile_.patches[0]) = down;
      for (const auto& cut : across) {
        std::tie(tile_.patch[1], tile_.patches[1]) = cut;
        const int needed = ceil_div(tile_.patch_count() * tile_.channels / 2, warp_size);
        const int products = tile_.patch[0] * tile_.patch[1] * config_.taps();
        // Small patches load each input many times, and serve only to spread a small layer out.
        const bool is_slow = tile_.patch[0] * tile_.patch[1] < 4 && tiles() > 8 * device_.multiprocessors;
        if (needed > most_warps || products > 400 || is_slow) continue;
        for (int a = 0; a < 2 && config_.expands(); ++a)
          tile_.box[a] = facts_.varies[a] ? config_.halo(a) : lesser(config_.halo(a), facts_.args.in[a]);
        config_.box_overhangs = config_.expands() && (facts_.varies[0] || facts_.varies[1]);
        pad_lines();
        // Each of the four schedulers should have as many warps as the others.
        try_warps(round_up(needed, 4));
        if (needed <= 4 && tiles() < 4 * device_.multiprocessors) try_warps(8);
      }
    }
  }

  void try_rows() {
    const int pixels = facts_.args.out[1];
    tile_.patch[0] = tile_.patch[1] = tile_.patches[0] = 1;
    for (int most = 16; most <= 256 && most < 2 * pixels + 16; most *= 2) {
      tile_.patches[1] = 16 * even_part(ceil_div(pixels, 16), most / 16);
      for (const int warps : {4, 8}) try_warps(warps);
    }
  }

  Offset tiles() const { return facts_.batch * facts_.tiles(tile_, 0) * facts_.tiles(tile_, 1); }

  void pad_lines() {
    const auto wavefronts = [&](int padding) {
      tile_.line_padding = padding;
      return halo_wavefronts(config_);
    };
    tile_.line_padding = std::ranges::min({0, 16, 32, 64}, {}, wavefronts);
  }

  void try_warps(int warps) {
    tile_.warps = warps;
    for (int a = 0; a < 2; ++a) config_.overhangs[a] = facts_.out_grain[a] % tile_.size(a) != 0;
    try_mma(false);
    if (device_.arch == 90 && (config_.expands() || config_.projects)) try_mma(true);
  }

  void try_mma(bool wgmma) {
    tile_.wgmma = wgmma;
    if (config_.expands() && !share_expansion()) return;
    if (!config_.projects) return try_splits();
    // Blocks that divide N would each repeat the layers before, so only a gate's do.
    const int n = config_.last.out_channels / 8;
    for (int parts = 1; parts <= (config_.gates() ? n : 1); parts *= 2) {
      if (share_projection(ceil_div(n, parts))) try_splits();
    }
  }

  /// What a warp's share of a K step costs: its MMAs, and its loads of fragments.
  int step_cost(int m, int n) const { return tile_.wgmma ? m * (3 * n + 8) : 3 * m * n + 4 * m + 2 * n; }
  /// Warps that must lie together along M.
  int team() const { return tile_.wgmma ? 4 : 1; }

  bool share_expansion() {
    std::pair best(INT_MAX, 1);
    for (int& along_n = tile_.expand_warps_n = 1;
         tile_.warps % (along_n * team()) == 0 && 8 * along_n <= tile_.channels; along_n *= 2) {
      if (config_.expand_n() <= 8 || tile_.wgmma)
        best = std::min(best, {step_cost(config_.expand_m(), config_.expand_n()), along_n});
    }
    tile_.expand_warps_n = best.second;
    const int fragments = config_.expand_m() * config_.expand_n();
    // The loop over K is unrolled.
    return config_.expand_m() <= 12 && config_.input_chunks() <= config_.threads() &&
           fragments * config_.in_channels <= 16 * 200 && (!tile_.wgmma || fragments <= most_fragments);
  }

  bool share_projection(int n) {
    const int teams = tile_.warps / team();
    const int m = ceil_div(tile_.pixels(), 16 * team());
    int least = INT_MAX;
    for (int along_n = 1; along_n <= lesser(teams, n); ++along_n) {
      const int own_m = ceil_div(m, teams / along_n);
      const int own_n = ceil_div(n, along_n);
      if (own_m * own_n > most_fragments || step_cost(own_m, own_n) >= least) continue;
      least = step_cost(own_m, own_n);
      tile_.project_warps[0] = ceil_div(m, own_m) * team();
      tile_.project_warps[1] = ceil_div(n, own_n);
      tile_.project_n = own_n;
    }
    return least < INT_MAX;
  }

  void try_splits() {
    const int slices = config_.slices();
    const Offset blocks = tiles() * config_.n_tiles();
    // Splits that need no sum cost so little that they can also even out the waves of blocks.
    const Offset most_blocks = (config_.projects ? 3 : 12) * Offset{device_.multiprocessors};
    for (int& splits = tile_.splits = 1; splits <= slices && (splits == 1 || splits * blocks <= most_blocks);
         ++splits) {
      const int each = ceil_div(slices, splits);
      if (ceil_div(slices, each) != splits) continue;
      config_.in_cluster = config_.projects && splits > 1 && device_.arch == 90;
      if (config_.projects && splits > largest_cluster) break;
      // A grid that leaves most of the GPU idle is tried only with about as many splits as it can have.
      const int most_splits = config_.projects ? lesser(slices, largest_cluster) : slices;
      if (4 * splits * blocks < device_.multiprocessors && 2 * splits <= most_splits) continue;
      // A small launch has the room to load all its weights at the start.
      const int deep = splits * blocks <= device_.multiprocessors ? 8 : config_.expands() ? 2 : 4;
      for (const int stages : {2, 4, 8}) {
        tile_.stages = lesser(stages, each);
        offer();
        if (stages >= lesser(each, deep)) break;
      }
    }
  }

  void offer() {
    shortlist_.offer(config_, block_work(facts_, config_),
                     {{tile_.channels, tile_.warps, tile_.wgmma},
                      {tile_.patch[0], tile_.patch[1]},
                      {tile_.size(0), tile_.size(1)},
                      {tile_.splits, tile_.stages, tile_.wgmma}});
  }

  Blocks& shortlist_;
  const DeviceFacts& device_;
  const BlockFacts& facts_;
  BlockConfig config_;
  BlockTile& tile_ = config_.tile;
};

std::string variant_of(const BlockConfig& config, const Work& /*work*/) {
  const BlockTile& tile = config.tile;
  const std::string layers =
      config.gates() ? fmt::format("gate+project {}x{}", tile.pixels(), config.block_n())
                     : fmt::format("{}depthwise{} {}x{} patch {}x{}", config.expands() ? "expand+" : "",
                                   config.projects ? "+project"
                                   : config.sums   ? "+sums"
                                                   : "",
                                   tile.size(0), tile.size(1), tile.patch[0], tile.patch[1]);
  return fmt::format("{} slice {} warps {} stages {} split {}{}", layers, tile.channels, tile.warps,
                     tile.stages, tile.splits, tile.wgmma ? " wgmma" : "");
}

bool resize(const Block& block, const BlockConfig& config, Work& work) {
  work.blocks = sizes_of(block).blocks(config);
  return true;
}

Call build(const Block& block, const BlockConfig& config, const Work& work) {
  const BlockFacts facts = sizes_of(block);
  const BlockTile& tile = config.tile;
  BlockArgs args = facts.args;
  for (int a = 0; a < 2; ++a) args.tiles[a] = facts.tiles(tile, a);
  Call call = make_call("block", "Block", config, args, work.blocks);
  if (config.in_cluster) {
    call.kernel.cluster = tile.splits;
  } else if (config.projects) {
    add_split_k(call, work, 4 * config.project_m() * tile.project_n * config.project_threads());
  } else {
    call.blocks /= call.blocks_y = tile.splits;
  }
  if (config.expands()) call.chain_packings.push_back(config.expand_layout());
  if (!config.gates()) call.chain_packings.push_back(config.filter_layout());
  if (config.projects) call.chain_packings.push_back(config.project_layout());
  call.summed_tile = {1, tile.size(0), tile.size(1)};
  return call;
}

}  // namespace

Candidates block_candidates(const Block& block, const DeviceFacts& device) {
  const std::optional<BlockConfig> config = config_of(block);
  if (!config) return {};
  const BlockFacts facts = facts_of(block, *config);
  const Request request{block.last(), device, cost_weights(device.arch, "block")};
  // Only the sizes of the first and last layers count.
  const std::vector<Sample<Problem>> firsts = samples_of(block.first());
  const std::vector<Sample<Problem>> lasts = samples_of(block.last());
  std::vector<Sample<Block>> samples;
  samples.reserve(firsts.size());
  for (std::size_t i = 0; i < lesser(firsts.size(), lasts.size()); ++i)
    samples.push_back({{&firsts[i].subject, nullptr, &lasts[i].subject, block.gate}, firsts[i].share});
  Blocks shortlist(request, block, std::move(samples), resize);
  const TileSearch search(shortlist, device, facts, *config);
  return shortlist.candidates(variant_of, build);
}

}  // namespace convolt

#include "host/plan/arena.hpp"

#include <algorithm>
#include <numeric>
#include <span>

#include "cuda/core/arithmetic.hpp"
#include "host/base/error.hpp"

namespace convolt {
namespace {

using Blocks = std::vector<ArenaBlock>;

template <class Key>
std::vector<int> ordered_by(const Blocks& blocks, const Key& key) {
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return key(blocks[i]); });
  return order;
}

struct Overlaps {
  std::vector<std::vector<int>> neighbours;
  std::int64_t peak = 0;
};

Overlaps overlaps_of(const Blocks& blocks, const std::vector<int>& by_start) {
  Overlaps overlaps{.neighbours = std::vector<std::vector<int>>(blocks.size())};
  std::vector<int> live;
  for (const int i : by_start) {
    std::erase_if(live, [&](int other) { return blocks[other].last < blocks[i].first; });
    std::int64_t bytes = blocks[i].bytes;
    for (const int other : live) {
      overlaps.neighbours[i].push_back(other);
      overlaps.neighbours[other].push_back(i);
      bytes += blocks[other].bytes;
      if (bytes > std::int64_t{1} << 62) throw input_error("the arena would take more than 2^62 bytes");
    }
    overlaps.peak = std::max(overlaps.peak, bytes);
    live.push_back(i);
  }
  return overlaps;
}

/// Puts each block, in `order`, into the lowest gap that holds it.
Arena first_fit(Blocks blocks, const Overlaps& overlaps, const std::vector<int>& order) {
  Arena arena{.peak_live_bytes = overlaps.peak};
  std::vector<bool> placed(blocks.size());
  std::vector<std::pair<std::int64_t, std::int64_t>> taken;
  for (const int i : order) {
    taken.clear();
    for (const int other : overlaps.neighbours[i]) {
      if (placed[other]) taken.emplace_back(blocks[other].offset, blocks[other].offset + blocks[other].bytes);
    }
    std::ranges::sort(taken);
    std::int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (offset + blocks[i].bytes <= begin) break;
      offset = std::max(offset, round_up(end, arena_alignment));
    }
    blocks[i].offset = offset;
    placed[i] = true;
    arena.bytes = std::max(arena.bytes, offset + blocks[i].bytes);
  }
  arena.blocks = std::move(blocks);
  return arena;
}

}  // namespace

Arena pack_arena(Blocks blocks) {
  const std::vector<int> by_start = ordered_by(blocks, [](const ArenaBlock& block) { return block.first; });
  const Overlaps overlaps = overlaps_of(blocks, by_start);
  // The best packing is NP-hard, and no one greedy order suits every network.
  const std::vector<int> orders[] = {
      ordered_by(blocks, [](const ArenaBlock& block) { return -block.bytes; }),
      ordered_by(blocks,
                 [](const ArenaBlock& block) {
                   return -static_cast<double>(block.bytes) * (block.last - block.first + 1);
                 }),
      ordered_by(blocks,
                 [](const ArenaBlock& block) { return std::pair(block.first - block.last, -block.bytes); }),
      by_start,
  };
  Arena best = first_fit(std::move(blocks), overlaps, orders[0]);
  for (const std::vector<int>& order : std::span(orders).subspan(1)) {
    if (best.bytes == overlaps.peak) break;
    Arena other = first_fit(best.blocks, overlaps, order);
    if (other.bytes < best.bytes) best = std::move(other);
  }
  return best;
}

}  // namespace convolt

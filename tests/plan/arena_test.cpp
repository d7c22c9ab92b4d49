#include "host/plan/arena.hpp"

#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

TEST(Arena, AChainTakesItsLargestPair) {
  const Arena arena =
      pack_arena({{"a", 1024, 0, 1}, {"b", 4096, 1, 2}, {"c", 2048, 2, 3}, {"d", 4096, 3, 4}});
  EXPECT_EQ(arena.bytes, 6144);
  EXPECT_EQ(arena.peak_live_bytes, 6144);
}

TEST(Arena, NothingTakesNothing) { EXPECT_EQ(pack_arena({}).bytes, 0); }

TEST(Arena, BlocksThatLiveTogetherNeverOverlap) {
  Dice dice;
  for (int round = 0; round < Dice::cases(200); ++round) {
    std::vector<ArenaBlock> blocks(dice.between(1, 40));
    for (ArenaBlock& block : blocks) {
      const auto first = static_cast<int>(dice.between(0, 30));
      block = {"", dice.between(1, 5000), first, first + static_cast<int>(dice.between(0, 8))};
    }
    const Arena arena = pack_arena(blocks);
    ASSERT_GE(arena.bytes, arena.peak_live_bytes);
    for (const ArenaBlock& a : arena.blocks) {
      ASSERT_EQ(a.offset % arena_alignment, 0);
      ASSERT_LE(a.offset + a.bytes, arena.bytes);
      for (const ArenaBlock& b : arena.blocks) {
        const bool together = &a != &b && a.first <= b.last && b.first <= a.last;
        ASSERT_FALSE(together && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes);
      }
    }
  }
}

}  // namespace
}  // namespace convolt::test

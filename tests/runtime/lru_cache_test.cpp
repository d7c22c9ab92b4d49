#include "host/base/lru_cache.hpp"

#include <gtest/gtest.h>

#include <stdexcept>

namespace convolt {
namespace {

TEST(LruCache, DropsWhatWasUsedLongestAgoAndKeepsAllWhenMakingFails) {
  LruCache<char, int> cache(2);
  int made = 0;
  const auto get = [&](char key) { return cache.get(key, [&] { return ++made; }); };
  EXPECT_EQ((std::vector{get('a'), get('b'), get('a'), get('c'), get('a'), get('b')}),
            (std::vector{1, 2, 1, 3, 1, 4}));
  EXPECT_THROW(cache.get('d', []() -> int { throw std::runtime_error("no"); }), std::runtime_error);
  EXPECT_EQ((std::vector{get('a'), get('b')}), (std::vector{1, 4}));
}

}  // namespace
}  // namespace convolt

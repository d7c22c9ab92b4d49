#include "host/reference/parallel.hpp"

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

namespace convolt {

void parallel_ranges(std::int64_t count, std::int64_t cost,
                     const std::function<void(std::int64_t, std::int64_t)>& body) {
  constexpr std::int64_t least_work = 1 << 19;
  static const std::int64_t cores = std::max(1U, std::thread::hardware_concurrency());
  if (count == 0) return;
  const std::int64_t least_count = 1 + least_work / std::max<std::int64_t>(cost, 1);
  const std::int64_t parts = std::clamp<std::int64_t>(count / least_count, 1, cores);
  const auto start = [&](std::int64_t part) { return count / parts * part + std::min(part, count % parts); };
  std::vector<std::future<void>> others;
  for (std::int64_t part = 1; part < parts; ++part) {
    others.push_back(std::async(std::launch::async, std::cref(body), start(part), start(part + 1)));
  }
  body(0, start(1));
  for (auto& other : others) other.get();
}

}  // namespace convolt

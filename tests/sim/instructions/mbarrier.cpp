// Barriers in shared memory, which count arrivals and the bytes of asynchronous copies.
#include "tests/sim/instructions/mbarrier.hpp"

#include "tests/sim/instructions/decode.hpp"

namespace convolt::sim {
namespace {

/// The state lives outside shared memory. This stands in its place, to show when a tile overlaps it.
constexpr u64 marker = 0xfff1'fff2'fff3'fff4;
constexpr s32 most_counted = (1 << 20) - 1;

Mbarrier& barrier_at(Warp& w, SharedPlace place) {
  Block& block = *place.block;
  block.shared.read(w, place.address, 8);
  const auto found = block.mbarriers.find(place.address);
  expect(
      found != block.mbarriers.end() && load<u64>(block.shared.at(place.address, 8)) == marker,
      "the mbarrier at offset {} of block {} of the cluster was never initialised, or has been overwritten",
      place.address - shared_start, block.rank);
  return found->second;
}

void count(Cluster& cluster, Mbarrier& barrier, s32 arrivals, s32 bytes) {
  barrier.pending -= arrivals;
  barrier.bytes += bytes;
  ++cluster.progress;
  expect(barrier.pending >= 0, "an mbarrier gets more than its {} arrivals in one phase", barrier.expected);
  expect(std::abs(barrier.bytes) <= most_counted, "an mbarrier cannot count {} bytes", barrier.bytes);
  if (barrier.pending > 0 || barrier.bytes > 0) return;
  expect(barrier.bytes == 0, "copies bring an mbarrier {} bytes more than it was told to expect",
         -barrier.bytes);
  barrier.completed = barrier.arrivals;
  barrier.pending = barrier.expected;
  ++barrier.phase;
}

/// Unlocks a range for the threads that see this phase complete.
void land(Cluster& cluster, Mbarrier& barrier, SharedPlace place, u32 size, u32 proxy) {
  place.block->shared.end_write(barrier.agent, proxy, cluster.now, place.address, size);
  barrier.arrivals.seen[barrier.agent] = cluster.now++;
}

Action decode_init(const Statement& s, const Address& address) {
  return [=, arrivals = s.row(1)](Warp& w) {
    w.for_each_lane([&](u32 lane) {
      const SharedPlace place = address.in_shared(w, 8);
      const s32 expected = w.get<s32>(arrivals, lane);
      expect(expected >= 1 && expected <= most_counted, "an mbarrier cannot count {} arrivals", expected);
      w.block->shared.write(w, place.address, 8, reinterpret_cast<const u8*>(&marker));
      auto& all = w.block->mbarriers;
      const u32 agent = w.cluster->warps.size() + w.block->rank * most_mbarriers + all.size();
      Mbarrier& barrier = all.try_emplace(place.address, Mbarrier{agent}).first->second;
      expect(all.size() <= most_mbarriers, "the simulator allows a block {} mbarriers", most_mbarriers);
      expect(barrier.incoming.empty(), "it initialises an mbarrier that has a copy in flight");
      barrier = {barrier.agent, expected, expected};
      barrier.arrivals.reset(w.clock.seen.size(), 0);
      barrier.completed = barrier.arrivals;
    });
  };
}

Action decode_arrive(Statement& s, const Address& address) {
  const bool expects = s.take("expect_tx");
  const RowId amount = s.operands.size() > 2 ? s.row(2) : no_row;
  return [=, state = s.row(0)](Warp& w) {
    w.for_each_lane([&](u32 lane) {
      Mbarrier& barrier = barrier_at(w, visit(w, address.in_shared(w, 8)));
      const s32 value = amount == no_row ? 1 : w.get<s32>(amount, lane);
      w.file[state][lane] = barrier.phase;
      // Ordered even if relaxed: that form is used to say that reads, which have their values, are done.
      w.release(barrier.arrivals);
      count(*w.cluster, barrier, expects ? 1 : value, expects ? value : 0);
    });
  };
}

/// The operand is a parity or an arrival's state; either way its lowest bit names the phase.
Action decode_wait(Statement& s, const Address& address) {
  s.take("parity");
  return [=, result = s.row(0), phase = s.row(2)](Warp& w) {
    Row done = {};
    std::optional<u32> previous;
    w.for_each_lane([&](u32 lane) {
      const bool repeats = previous && address.of_lane(w, lane) == address.of_lane(w, *previous) &&
                           w.file[phase][lane] == w.file[phase][*previous];
      if (repeats) return void(done[lane] = done[*previous]);
      previous = lane;
      Mbarrier& barrier = barrier_at(w, address.in_shared(w, 8));
      const auto is_over = [&] { return (barrier.phase ^ w.file[phase][lane]) & 1; };
      for (; !is_over() && !barrier.incoming.empty(); barrier.incoming.pop_front())
        barrier.incoming.front()(barrier);
      done[lane] = is_over();
      done[lane] ? w.clock.join(barrier.completed) : w.stop(Warp::yielded);
    });
    w.put(result, done);
  };
}

/// An arrival that follows the thread's earlier cp.async.
Action decode_arrive_after_copies(Statement& s) {
  const s32 added = s.take("noinc") ? 0 : 1;
  return [=, address = Address(s.operands[0], s.take_space())](Warp& w) {
    w.for_each_lane([&](u32 lane) {
      std::vector<std::pair<SharedPlace, u32>> ranges;
      for (AsyncCopy& copy : w.copies) {
        if (copy.lanes >> lane & 1) ranges.push_back({{w.block, copy.destination[lane]}, copy.size});
        copy.lanes &= ~(1U << lane);
      }
      Mbarrier& barrier = barrier_at(w, address.in_shared(w, 8));
      barrier.pending += added;
      barrier.incoming.emplace_back([ranges, &cluster = *w.cluster](Mbarrier& own) {
        for (const auto& [place, size] : ranges) land(cluster, own, place, size, by_generic_proxy);
        count(cluster, own, 1, 0);
      });
    });
    std::erase_if(w.copies, std::not_fn(&AsyncCopy::lanes));
    ++w.cluster->progress;
  };
}

Action decode_async_store(Statement& s) {
  s.take_any({"v2", "v4"});
  const Space space = s.take_space();
  if (!s.take("mbarrier::complete_tx::bytes") || s.take_type().bits != 32) return nullptr;
  return [to = Address(s.operands[0], space), rows = s.operands[1].rows(),
          barrier = Address(s.operands[2], space)](Warp& w) {
    w.for_each_lane([&](u32 lane) {
      std::array<u32, 4> words;
      for (size_t i = 0; i < rows.size(); ++i) words[i] = w.file[rows[i]][lane];
      const SharedPlace place = to.in_shared(w, 4 * rows.size()), signal = barrier.in_shared(w, 8);
      expect(place.block == signal.block, "its data and its mbarrier are in different blocks");
      send(w, place, reinterpret_cast<const u8*>(words.data()), 4 * rows.size(), signal.address,
           by_generic_proxy);
    });
  };
}

}  // namespace

void send(Warp& warp, SharedPlace to, const u8* data, u32 size, u32 barrier, u32 proxy) {
  Mbarrier& target = barrier_at(warp, {to.block, barrier});
  to.block->shared.begin_write(warp, to.address, size);
  std::memcpy(to.block->shared.at(to.address, size), data, size);
  // Whoever sees the copy complete also knows what its thread did before it.
  Clock before = warp.clock;
  warp.release(before);
  target.incoming.emplace_back([=, &cluster = *warp.cluster](Mbarrier& own) {
    own.arrivals.join(before);
    land(cluster, own, to, size, proxy);
    count(cluster, own, 0, -static_cast<s32>(size));
  });
  ++warp.cluster->progress;
}

Action decode_mbarrier(Statement& s) {
  const bool follows_copies = s.opcode == "cp" && s.take("mbarrier"),
             stores = s.opcode == "st" && s.has("async");
  if (s.opcode != "mbarrier" && !follows_copies && !stores) return nullptr;
  s.ignore({"async", "weak", "release", "acquire", "relaxed", "cta", "cluster"});
  if (stores) return decode_async_store(s);
  s.take("b64");
  if (follows_copies) return s.take("arrive") ? decode_arrive_after_copies(s) : nullptr;
  const Address address(s.operands[s.operands[0].is_address ? 0 : 1], s.take_space());
  if (s.take("init")) return decode_init(s, address);
  if (s.take("arrive")) return decode_arrive(s, address);
  if (!s.take_any({"try_wait", "test_wait"}).empty()) return decode_wait(s, address);
  if (s.take("expect_tx")) {
    return [=, bytes = s.row(1)](Warp& w) {
      w.for_each_lane([&](u32 lane) {
        count(*w.cluster, barrier_at(w, visit(w, address.in_shared(w, 8))), 0, w.get<s32>(bytes, lane));
      });
    };
  }
  if (!s.take("inval")) return nullptr;
  return [=](Warp& w) {
    static constexpr u64 invalid = ~u64{0};
    w.for_each_lane([&](u32) {
      w.block->shared.write(w, address.in_shared(w, 8).address, 8, reinterpret_cast<const u8*>(&invalid));
    });
  };
}

}  // namespace convolt::sim

// Branches, barriers, and exchanges within a warp.
#include "tests/sim/instructions/decode.hpp"

namespace convolt::sim {
namespace {

void check_members(Warp& w, RowId members) {
  w.for_each_lane([&](u32 lane) {
    expect(w.file[members][lane] >> lane & 1, "it is not in its own member mask {:#010x}",
           w.file[members][lane]);
  });
}

Action decode_indexed_branch(const Statement& s) {
  return [index = s.row(0), targets = s.operands[1].targets](Warp& w) {
    w.for_each_lane([&](u32 lane) {
      expect(w.file[index][lane] < targets.size(), "its index is past the end of the table");
      w.branch(1U << lane, targets[w.file[index][lane]]);
    });
  };
}

Action decode_cluster_barrier(Statement& s) {
  s.take_any({"release", "acquire"});
  if (s.take("arrive")) {
    return [releases = !s.take("relaxed")](Warp& w) {
      expect(w.cluster_arrivals++ == w.cluster_waits,
             "it arrives at the cluster's barrier twice without waiting");
      if (std::exchange(w.has_fenced, false) || releases) w.release(w.cluster->barrier.clock);
      ++w.cluster->barrier.arrived;
      ++w.cluster->progress;
      w.cluster->try_open_cluster_barrier();
    };
  }
  s.take("wait");
  return [](Warp& w) {
    if (w.cluster_waits == w.cluster->barrier_phases) return w.retry();
    ++w.cluster_waits;
    w.clock.join(w.cluster->barrier_result);
  };
}

Action decode_barrier(Statement& s) {
  s.take("aligned");
  s.take("cta");
  if (s.take("warp") && s.take("sync")) {
    s.members = s.row(0);
    return [members = s.members](Warp& w) { check_members(w, members), w.release(w.clock); };
  }
  s.members = all_lanes_row;
  if (s.take("cluster")) return decode_cluster_barrier(s);
  const std::string_view kind = s.take_any({"sync", "arrive", "red"}),
                         vote = s.take_any({"popc", "and", "or"});
  const size_t votes = kind == "red" ? 1 : 0;
  if (votes) s.take_type();
  const RowId result = s.row(0), name = s.row(votes), ballot = s.row(s.operands.size() - 1);
  const RowId count = s.operands.size() > 1 + 2 * votes ? s.row(votes + 1) : no_row;
  return [=, only_arrives = kind == "arrive"](Warp& w) {
    const u32 id = w.uniform<u32>(name), threads = count == no_row ? 0 : w.uniform<u32>(count);
    expect(id < 16 && threads % warp_size == 0, "there is no barrier {} for {} threads", id, threads);
    Barrier& barrier = w.block->barriers[id];
    if (barrier.arrived++ == 0) {
      barrier.expected = threads / warp_size;
      barrier.votes = barrier.voters = 0;
      barrier.clock = w.clock;
    }
    expect(barrier.expected == threads / warp_size, "warps disagree on the thread count of barrier {}", id);
    w.release(barrier.clock);
    if (votes) {
      barrier.votes += std::popcount(true_lanes(w.file[ballot]) & w.active);
      barrier.voters += std::popcount(w.active);
      w.on_wake = [=, &barrier](Warp& woken) {
        const u32 answer = vote == "popc" ? barrier.votes
                           : vote == "or" ? barrier.votes > 0
                                          : barrier.votes == barrier.voters;
        woken.set<u32>(result, [=](u32) { return answer; });
      };
    }
    if (!only_arrives) barrier.waiting.push_back(&w), w.stop(Warp::blocked);
    ++w.cluster->progress;
    w.cluster->try_open(*w.block, barrier);
  };
}

Action decode_shuffle(Statement& s) {
  s.take("sync");
  s.take_type();
  s.members = s.row(4);
  const char mode = s.take_any({"up", "down", "bfly", "idx"}).at(0);
  const RowId in_range = s.operands[0].registers.size() > 1 ? s.operands[0].row(1) : scratch_row;
  return [=, result = s.row(0), value = s.row(1), b = s.row(2), c = s.row(3), members = s.members](Warp& w) {
    check_members(w, members);
    Row values, valid;
    for (s32 lane = 0; lane < 32; ++lane) {
      const s32 step = w.get<s32>(b, lane) & 31, segment = w.get<s32>(c, lane) >> 8 & 31;
      const s32 bound = (lane & segment) | (w.get<s32>(c, lane) & 31 & ~segment);
      const s32 wanted = mode == 'u'   ? lane - step
                         : mode == 'd' ? lane + step
                         : mode == 'b' ? lane ^ step
                                       : (lane & segment) | (step & ~segment);
      valid[lane] = mode == 'u' ? wanted >= bound : wanted <= bound;
      const s32 source = valid[lane] ? wanted : lane;
      values[lane] =
          (w.active & w.file[members][lane]) >> source & 1 ? w.file[value][source] : poison * 0x01010101U;
    }
    w.put(result, values);
    w.put(in_range, valid);
  };
}

Action decode_vote(Statement& s) {
  s.take("sync");
  s.take_type();
  s.members = s.row(2);
  const std::string_view mode = s.take_any({"all", "any", "uni", "ballot"});
  return [=, result = s.row(0), predicate = s.row(1), members = s.members](Warp& w) {
    check_members(w, members);
    const u32 yes = true_lanes(w.file[predicate]);
    w.set<u32>(result, [&](u32 lane) -> u32 {
      const u32 voters = w.active & w.file[members][lane], ballot = yes & voters;
      if (mode == "ballot") return ballot;
      return mode == "any" ? ballot != 0 : ballot == voters || (mode == "uni" && ballot == 0);
    });
  };
}

Action decode_elect(Statement& s) {
  s.take("sync");
  s.members = s.row(1);
  return [leader = s.row(0), chosen = s.operands[0].row(1), members = s.members](Warp& w) {
    check_members(w, members);
    const u32 first = std::countr_zero(w.active);
    w.set<u32>(leader, [=](u32) { return first; });
    w.set<u32>(chosen, [=](u32 lane) { return lane == first; });
  };
}

/// Blocks run one after another on coherent memory, so only the fence between proxies has an effect.
Action decode_fence(Statement& s) {
  const bool is_proxy = s.take("proxy"), orders_shared = s.take("async") && !s.take("global");
  s.modifiers.clear();
  if (!is_proxy) return [](Warp& w) { w.has_fenced = true; };
  if (!orders_shared) return [](Warp&) {};
  return [](Warp& w) {
    for (size_t i = 0; i < w.clock.seen.size(); ++i)
      w.clock.fenced[i] = std::max(w.clock.fenced[i], w.clock.seen[i]);
    w.clock.fenced[w.agent] = w.cluster->now++;
  };
}

}  // namespace

Action decode_control(Statement& s) {
  const std::string& op = s.opcode;
  if (op == "bra" || op == "brx" || op == "exit") s.take("uni");
  if (op == "bra") return [target = s.operands[0].targets.at(0)](Warp& w) { w.branch(w.active, target); };
  if (op == "brx" && s.take("idx")) return decode_indexed_branch(s);
  if (op == "exit") return [](Warp& w) { w.exit_active_lanes(); };
  if (op == "trap") return [](Warp&) { fail(CUDA_ERROR_LAUNCH_FAILED, "trap"); };
  if (op == "bar" || op == "barrier") return decode_barrier(s);
  if (op == "shfl") return decode_shuffle(s);
  if (op == "vote") return decode_vote(s);
  if (op == "elect") return decode_elect(s);
  if (op == "fence" || op == "membar") return decode_fence(s);
  if (op == "nanosleep" && s.take("u32")) return [](Warp& w) { w.stop(Warp::yielded); };
  if (op == "activemask" && s.take("b32")) {
    return [result = s.row(0)](Warp& w) { w.set<u32>(result, [&](u32) { return w.active; }); };
  }
  if (op == "griddepcontrol" && s.take("wait")) return [](Warp& w) { w.past_grid_wait |= w.active; };
  if (op == "griddepcontrol" && s.take("launch_dependents")) return [](Warp&) {};
  return nullptr;
}

}  // namespace convolt::sim

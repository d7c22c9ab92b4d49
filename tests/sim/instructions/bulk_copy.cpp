// TMA: cp.async.bulk, of plain ranges and of boxes in tensors.
#include "tests/sim/instructions/decode.hpp"
#include "tests/sim/instructions/mbarrier.hpp"
#include "tests/sim/machine/tensor_map.hpp"

namespace convolt::sim {
namespace {

/// The global side of a copy: which bytes belong where in the dense, unswizzled box.
struct Box {
  struct Run {
    u8* global;
    u32 offset, size;
  };
  std::vector<Run> runs;
  u32 size = 0, swizzle_bytes = 0;
  bool fills_with_nan = false;
};

using Point = std::array<s64, 5>;

void add_row(Warp& w, const TensorMap& map, const Point& at, Access access, Box& box) {
  const u32 start = std::exchange(box.size, box.size + map.box[0] * map.element_bytes);
  const s64 first = std::max<s64>(at[0], 0), end = std::min<s64>(at[0] + map.box[0], s64{map.last[0]} + 1);
  u64 address = map.address + first * map.element_bytes;
  for (u32 i = 1; i < map.rank; ++i) {
    if (at[i] < 0 || at[i] > map.last[i]) return;
    address += at[i] * map.strides[i - 1];
  }
  if (first >= end) return;
  const u32 size = (end - first) * map.element_bytes, skipped = (first - at[0]) * map.element_bytes;
  box.runs.push_back({global_range(w, address, size, access), start + skipped, size});
}

void add_tile(Warp& w, const TensorMap& map, const Point& start, Access access, Box& box) {
  expect(access == Access::read || std::ranges::min(start) >= 0,
         "a tensor store must not start at a negative coordinate");
  for (Point at = start;;) {
    add_row(w, map, at, access, box);
    u32 i = 1;
    for (; i < map.rank && (at[i] += map.steps[i]) >= start[i] + map.box[i]; ++i) at[i] = start[i];
    if (i == map.rank) return;
  }
}

/// The pixels run through the bounding box row after row and image after image; each is read at `offsets`
/// from there.
void add_pixels(Warp& w, const TensorMap& map, Point at, const Point& offsets, Box& box) {
  const u32 batch = map.rank - 1;
  const auto last = [&](u32 i) { return s64{map.last[i]} + map.upper[i - 1]; };
  for (u32 i = 1; i < batch; ++i) {
    expect(at[i] >= map.lower[i - 1] && at[i] <= last(i),
           "coordinate {} is {}, outside the im2col bounding box", i, at[i]);
    expect(offsets[i] >> im2col_bits(map.rank) == 0, "an im2col offset of {} is too large for this rank",
           offsets[i]);
  }
  for (u32 pixel = 0; pixel < map.box[1]; ++pixel) {
    Point tap;
    std::ranges::transform(at, offsets, tap.begin(), std::plus{});
    add_row(w, map, tap, Access::read, box);
    u32 i = 1;
    for (; i < batch && (at[i] += map.steps[i]) > last(i); ++i) at[i] = map.lower[i - 1];
    if (i == batch) at[i] += map.steps[i];
  }
}

/// The global operand of a copy, with the size or the im2col offsets that go with it.
struct GlobalOperand {
  Address address;
  bool is_tensor, is_im2col;
  std::vector<RowId> coordinates, extras;

  Box box(Warp& w, Access access) const {
    const u64 at = address.of_lane(w, w.lane);
    check_alignment(at, is_tensor ? 64 : 16);
    if (!is_tensor) return {{{global_range(w, at, size(w), access), 0, size(w)}}, size(w)};
    const auto map = load<TensorMap>(constant_range(w, at, sizeof(CUtensorMap)));
    expect(map.magic == TensorMap::valid, "its tensor map was not made by cuTensorMapEncode");
    expect(map.rank == coordinates.size() && map.is_im2col == is_im2col,
           "its tensor map has another rank or mode");
    Point start = {}, offsets = {};
    for (u32 i = 0; i < map.rank; ++i) start[i] = w.get<s32>(coordinates[i], w.lane);
    for (u32 i = 0; i < extras.size(); ++i) offsets[i + 1] = w.get<u16>(extras[i], w.lane);
    if (start[0] * map.element_bytes % 16 != 0) {
      fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "its innermost coordinate, {}, is not at a multiple of 16 bytes",
           start[0]);
    }
    Box box{{}, 0, map.swizzle_bytes, map.fills_with_nan};
    is_im2col ? add_pixels(w, map, start, offsets, box) : add_tile(w, map, start, access, box);
    return box;
  }

  u32 size(const Warp& w) const {
    const u32 bytes = w.get<u32>(extras[0], w.lane);
    expect(bytes % 16 == 0 && bytes > 0, "its size, {}, is not a positive multiple of 16", bytes);
    return bytes;
  }

  /// A swizzle is confirmed only for tiles that start where its pattern does.
  u32 shared_alignment(const Box& box) const {
    return is_tensor ? std::max(8 * box.swizzle_bytes, 128U) : 16;
  }
};

/// Swizzles, or undoes it: the permutation is its own inverse.
std::vector<u8> permuted(const u8* data, const Box& box) {
  std::vector<u8> result(box.size);
  for (u32 at = 0; at < box.size; at += 16)
    std::memcpy(&result[swizzled(at, box.swizzle_bytes)], data + at, 16);
  return result;
}

std::vector<u32> chunks_of(u32 address, u32 size) {
  std::vector<u32> chunks(size / 16);
  for (u32& chunk : chunks) chunk = std::exchange(address, address + 16);
  return chunks;
}

Action decode_load(const GlobalOperand& from, const Address& to, const Address& barrier, RowId multicast) {
  return [=](Warp& w) {
    w.for_each_lane([&](u32 lane) {
      const Box box = from.box(w, Access::read);
      std::vector<u8> dense(box.size, box.fills_with_nan ? poison : 0);
      for (const Box::Run& run : box.runs) std::memcpy(&dense[run.offset], run.global, run.size);
      const std::vector<u8> data = permuted(dense.data(), box);
      const SharedPlace place = to.in_shared(w, from.shared_alignment(box)), signal = barrier.in_shared(w, 8);
      expect(place.block == signal.block, "its data and its mbarrier are in different blocks");
      const u32 ranks = multicast == no_row ? 1U << place.block->rank : w.get<u16>(multicast, lane);
      expect(ranks >> w.cluster->blocks.size() == 0,
             "its multicast mask {:#x} names a block outside the cluster", ranks);
      for (const u32 rank : LanesOf{ranks}) {
        send(w, shared_place(w, place.address | rank << rank_shift), data.data(), box.size, signal.address);
      }
    });
  };
}

Action decode_store(const GlobalOperand& to, const Address& from) {
  return [=](Warp& w) {
    w.for_each_lane([&](u32 lane) {
      const Box box = to.box(w, Access::write);
      const u32 address = from.in_shared(w, to.shared_alignment(box)).address;
      const std::vector<u8> dense = permuted(w.block->shared.at(address, box.size), box);
      const std::vector<u32> chunks = chunks_of(address, box.size);
      w.bulk_stores.push_back({chunks, w.block->shared.begin_read(w, chunks), lane, w.bulk_groups[lane], [=] {
                                 for (const Box::Run& run : box.runs)
                                   std::memcpy(run.global, &dense[run.offset], run.size);
                               }});
    });
  };
}

/// Its source counts as read at once: only the other block learns when the copy is done.
Action decode_between_blocks(const Statement& s, const GlobalOperand& from) {
  return [=, to = Address(s.operands[0], Space::cluster),
          barrier = Address(s.operands[3], Space::cluster)](Warp& w) {
    w.for_each_lane([&](u32) {
      const u32 address = from.address.in_shared(w, 16).address, size = from.size(w);
      SharedMemory& own = w.block->shared;
      const u8* data = own.at(address, size);
      const std::vector<u32> chunks = chunks_of(address, size);
      own.end_read(w, chunks, own.begin_read(w, chunks));
      const SharedPlace place = to.in_shared(w, 16), signal = barrier.in_shared(w, 8);
      expect(place.block == signal.block && place.block != w.block,
             "its data and its mbarrier must be in one other block");
      send(w, place, data, size, signal.address);
    });
  };
}

}  // namespace

Action decode_bulk_copy(Statement& s) {
  if (s.opcode != "cp" || !s.take("bulk")) return nullptr;
  s.take("async");
  if (s.take("commit_group"))
    return [](Warp& w) { w.for_each_lane([&](u32 lane) { ++w.bulk_groups[lane]; }); };
  if (s.take("wait_group")) {
    return [pending = static_cast<s32>(s.literal(0)), only_reads = s.take("read")](Warp& w) {
      w.land_bulk_stores(pending, only_reads);
    };
  }
  if (s.take("prefetch")) return s.modifiers.clear(), Action([](Warp&) {});
  if (s.take("L2::cache_hint")) s.operands.pop_back();
  const RowId multicast = s.take("multicast::cluster") ? s.row(s.operands.size() - 1) : no_row;
  const bool is_tensor = s.take("tensor"), is_im2col = s.take("im2col"), stores = s.take("bulk_group");
  s.ignore({"tile", "1d", "2d", "3d", "4d", "5d", "mbarrier::complete_tx::bytes", "cta_group::1"});
  const bool from_global = s.take("global");
  const Space shared = s.take("shared::cluster") ? Space::cluster : Space::shared;
  s.take_any({"shared::cta", "shared"});

  const Operand& far = s.operands[stores ? 0 : 1];
  const std::vector<RowId> rows = far.rows();
  GlobalOperand global{Address(far, is_tensor     ? Space::generic
                                    : from_global ? Space::global
                                                  : Space::shared),
                       is_tensor,
                       is_im2col,
                       {rows.begin() + 1, rows.end()}};
  if (!is_tensor || is_im2col) global.extras = s.operands.at(is_tensor ? 3 : 2).rows();
  if (!from_global) return decode_between_blocks(s, global);
  if (stores) return decode_store(global, Address(s.operands[1], shared));
  return decode_load(global, Address(s.operands[0], shared), Address(s.operands[is_tensor ? 2 : 3], shared),
                     multicast);
}

}  // namespace convolt::sim

// wgmma and setmaxnreg. Each warp computes its own 16 rows when it issues a wgmma; the registers and the
// shared memory involved are then locked until the warp has waited for it.
#include "tests/sim/instructions/decode.hpp"
#include "tests/sim/instructions/fragments.hpp"
#include "tests/sim/machine/tensor_map.hpp"

namespace convolt::sim {
namespace {

/// A matrix in shared memory, from its descriptor.
class SharedMatrix {
 public:
  SharedMatrix(u64 descriptor, bool is_mn_major)
      : start_(field(descriptor, 0)),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        width_(descriptor >> 62 ? 256 >> (descriptor >> 62) : 0),
        is_mn_major_(is_mn_major) {
    const u64 reserved = 0x3ff1'c000'c000'c000, base_offset = width_ == 0 ? 0 : u64{7} << 49;
    expect((descriptor & (reserved | base_offset)) == 0,
           "its descriptor {:#018x} sets reserved bits or a base offset, which is not simulated", descriptor);
  }

  /// Reads eight rows, as the two registers of a fragment of B, and adds the addresses to `chunks`.
  std::array<Row, 2> read(SharedMemory& shared, u32 first, std::vector<u32>& chunks) const {
    std::array<Row, 2> cores;
    for (u32 half = 0; half < 2; ++half) {
      // A core matrix is 8 lines of 16 bytes.
      const u32 start = core_address(first, half), pitch = std::max(width_, 16U);
      for (size_t line = 0; line < 8; ++line) {
        chunks.push_back(swizzled(start + line * pitch, width_));
        std::memcpy(&cores[half][4 * line], shared.at(chunks.back(), 16), 16);
      }
      if (is_mn_major_) cores[half] = transposed(cores[half]);
    }
    return cores;
  }

  /// Reads sixteen rows, as A.
  Columns read_left(SharedMemory& shared, u32 first, std::vector<u32>& chunks) const {
    const std::array<Row, 2> upper = read(shared, first, chunks), lower = read(shared, first + 8, chunks);
    Columns words;
    for (size_t half = 0; half < 2; ++half) to_columns(upper[half], lower[half], &words[4 * half], 1);
    return words;
  }

 private:
  static u32 field(u64 descriptor, u32 shift) { return (descriptor >> shift & 0x3fff) << 4; }

  /// Of the eight rows from `row` on, and the first or second half of K.
  u32 core_address(u32 row, u32 half) const {
    if (width_ == 0) return start_ + row / 8 * stride_ + half * leading_;
    const u32 address = is_mn_major_
                            ? start_ + 2 * row / width_ * leading_ + 2 * row % width_ + half * stride_
                            : start_ + row / 8 * stride_ + 16 * half;
    expect(address % (8 * width_) < width_,
           "a group of 8 swizzled rows starts at offset {}, inside the pattern of {} bytes; no source "
           "confirms that this works",
           address - shared_start, 8 * width_);
    return address;
  }

  u32 start_, leading_, stride_, width_;
  bool is_mn_major_;
};

struct Multiply {
  Type::Kind format;
  std::vector<RowId> sums, a;  ///< One row in `a` is a descriptor.
  RowId b, accumulates;
  u32 negation;
  bool a_is_mn_major, b_is_mn_major;

  void lock(WarpgroupState& group, const std::vector<RowId>& rows, bool is_input) const {
    for (const RowId row : rows) {
      RegisterState& state = group.registers[row];
      expect(state.fences < group.fences,
             "it needs a wgmma.fence first, after the last write of its registers");
      expect(!is_input || state.is_input || state.busy_until <= group.completed,
             "its A is the sum of a wgmma in flight");
      state.busy_until = group.committed + 1;
      state.is_input = is_input;
    }
  }

  void operator()(Warp& w) const {
    WarpgroupState& group = w.warpgroup;
    lock(group, sums, false);
    if (a.size() > 1) lock(group, a, true);
    SharedMemory& shared = w.block->shared;
    const u32 columns = 2 * sums.size(), depth = format == Type::tf32 ? 8 : 16;
    std::vector<u32> chunks;
    chunks.reserve(2 * (16 + size_t{columns}));

    Columns words =
        a.size() > 1
            ? read_left(w, a)
            : SharedMatrix(w.uniform<u64>(a[0]), a_is_mn_major).read_left(shared, w.index % 4 * 16, chunks);
    for (Column& word : words) word ^= negation;
    const LeftFactors left(&words, format);
    const SharedMatrix matrix(w.uniform<u64>(b), b_is_mn_major);
    const bool keeps_sums = w.uniform<u32>(accumulates) & 1;
    for (u32 first = 0; first < columns; first += 8) {
      const std::array<Row, 2> right = matrix.read(shared, first, chunks);
      Columns tile = keeps_sums ? read_sums(w, &sums[first / 2]) : Columns{};
      multiply_add(left, {&right, format}, 8, w.cluster->launch.architecture, tile);
      write_sums(w, &sums[first / 2], tile);
    }
    const u32 issued = shared.begin_read(w, chunks);
    group.reads.push_back({std::move(chunks), issued, 0, group.committed});
    ++group.issued;
    ++w.cluster->counters.mma_instructions;
    w.cluster->counters.mma_multiply_adds += 16 * columns * depth;
  }
};

Action decode_multiply(Statement& s) {
  s.ignore({"m64n"});
  if (!s.take("f32")) return nullptr;
  const Type input = s.take_type();
  if (input.kind <= Type::real || s.take_type().kind != input.kind) return nullptr;
  const size_t count = s.operands.size();
  const u32 signs = input.kind == Type::tf32 ? 0x80000000 : 0x80008000;
  return Multiply{input.kind,
                  s.operands[0].rows(),
                  s.operands[1].rows(),
                  s.row(2),
                  s.row(3),
                  s.literal(4) == s.literal(5) ? 0 : signs,
                  count == 8 && s.literal(6) != 0,
                  count > 6 && s.literal(count - 1) != 0};
}

void meet_warpgroup(Warp& w) {
  Barrier& barrier = w.block->warpgroups.at(w.index / 4);
  if (barrier.arrived++ == 0) {
    barrier.expected = 4;
    barrier.clock = w.clock;
  }
  w.release(barrier.clock);
  barrier.waiting.push_back(&w);
  w.stop(Warp::blocked);
  ++w.cluster->progress;
  w.cluster->try_open(*w.block, barrier);
}

Action decode_wgmma(Statement& s) {
  if (s.take("mma_async")) return decode_multiply(s);
  if (s.take("fence")) return [](Warp& w) { ++w.warpgroup.fences; };
  if (s.take("commit_group")) return [](Warp& w) { ++w.warpgroup.committed; };
  if (!s.take("wait_group")) return nullptr;
  // CUTLASS frees a stage from one thread, which is safe only if a wait covers the whole warpgroup.
  const bool meets = std::getenv("CONVOLT_SIM_WARPGROUP_WAITS") != nullptr;
  return [meets, pending = static_cast<u32>(s.literal(0))](Warp& w) {
    WarpgroupState& group = w.warpgroup;
    group.completed = std::max(group.completed, group.committed - std::min(pending, group.committed));
    for (w.lane = 0; !group.reads.empty() && group.reads.front().group < group.completed;
         group.reads.pop_front()) {
      w.block->shared.end_read(w, group.reads.front().chunks, group.reads.front().issued);
    }
    // The whole warp waits, so any of its lanes may go on to overwrite the tile.
    w.release(w.clock);
    if (meets) meet_warpgroup(w);
  };
}

Action decode_setmaxnreg(Statement& s) {
  s.take("u32");
  return [grows = s.take_any({"inc", "dec"}) == "inc", wanted = static_cast<u32>(s.literal(0))](Warp& w) {
    u32 &limit = w.warpgroup.register_limit, &spare = w.block->spare_registers;
    expect(grows ? wanted >= limit : wanted <= limit, "it cannot {} from {} registers to {}",
           grows ? "grow" : "shrink", limit, wanted);
    if (wanted > limit + spare) return w.retry();
    spare += std::exchange(limit, wanted) - wanted;
    ++w.cluster->progress;
  };
}

}  // namespace

Action decode_warpgroup(Statement& s) {
  if (s.opcode != "wgmma" && s.opcode != "setmaxnreg") return nullptr;
  s.ignore({"sync", "aligned"});
  s.members = all_lanes_row;
  const Action action = s.opcode == "wgmma" ? decode_wgmma(s) : decode_setmaxnreg(s);
  if (!action) return nullptr;
  return [action](Warp& w) {
    require_whole_warp(w);
    expect((w.index / 4 + 1) * 128 <= volume(w.cluster->launch.block),
           "its warpgroup has fewer than 128 threads");
    action(w);
  };
}

Action with_wgmma_checks(const Statement& s, Action action) {
  std::vector<RowId> read, written;
  for (const Operand& operand : s.operands) {
    for (const RowId row : operand.rows())
      (&operand == s.operands.data() && !operand.is_address ? written : read).push_back(row);
  }
  // The compiler ties asm operands together with moves that the assembler removes, so a move passes state on.
  return [=, action = std::move(action), is_move = s.opcode == "mov"](Warp& w) {
    WarpgroupState& group = w.warpgroup;
    RegisterState result{0, is_move ? 0 : group.fences};
    for (const RowId row : read) {
      const RegisterState& state = group.registers[row];
      if (!state.is_input) result.busy_until = std::max(result.busy_until, state.busy_until);
      result.fences = std::max(result.fences, state.fences);
    }
    expect(is_move || result.busy_until <= group.completed,
           "it reads the sum of a wgmma that is still in flight");
    for (const RowId row : written) {
      RegisterState& state = group.registers[row];
      expect(!state.is_input || state.busy_until <= group.completed,
             "it overwrites the A registers of a wgmma in flight");
      state = result;
    }
    action(w);
  };
}

}  // namespace convolt::sim

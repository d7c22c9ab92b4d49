// Loads, stores, atomics and cp.async.
#include <mutex>

#include "tests/sim/instructions/address.hpp"
#include "tests/sim/instructions/decode.hpp"

namespace convolt::sim {
namespace {

/// Returns whether the access is of a kind that a loop could poll with.
bool take_ordering(Statement& s) {
  s.take_any({"cta", "cluster", "gpu", "sys"});
  s.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  s.take_any({"nc", "weak"});
  s.ignore({"L1::", "L2::"});
  return !s.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel"}).empty();
}

/// The registers of a load or a store, as pieces of at most 32 bits in the order of memory.
struct Transfer {
  Transfer(Statement& s, const Operand& values) : type(s.take_type()), piece(std::min(type.bits / 8, 4U)) {
    s.take_any({"v2", "v4", "v8"});
    for (const Register& r : values.registers) {
      rows.push_back(r.id);
      if (type.bits == 64) rows.push_back(r.id + 1);
    }
    size = piece * rows.size();
  }

  Type type;
  u32 piece, size;
  std::vector<RowId> rows;
};

template <class T>
void gather(Warp& w, const Lanes<u8*>& from, const std::vector<RowId>& rows) {
  for (size_t i = 0; i < rows.size(); ++i)
    w.set<T>(rows[i], [&](u32 lane) { return load<T>(from[lane] + i * sizeof(T)); });
}

Action decode_load(Statement& s) {
  const bool polls = take_ordering(s);
  const Address address(s.operands[1], s.take_space());
  const Transfer values(s, s.operands[0]);
  const bool is_signed = values.type.is_signed(), widens = s.operands[0].wide() && values.type.bits < 64;
  const auto read = values.piece == 4   ? gather<u32>
                    : values.piece == 2 ? (is_signed ? gather<s16> : gather<u16>)
                    : is_signed         ? gather<std::int8_t>
                                        : gather<u8>;
  if (address.space == Space::param && s.operands[1].constant && values.piece == 4 && !widens) {
    return [=, start = s.literal(1) + address.offset](Warp& w) {
      const std::vector<u8>& parameters = w.cluster->launch.parameters;
      expect(start + values.size <= parameters.size(),
             "out of bounds: it reads past the kernel's parameters");
      for (size_t i = 0; i < values.rows.size(); ++i) {
        w.set<u32>(values.rows[i], [word = load<u32>(&parameters[start + 4 * i])](u32) { return word; });
      }
    };
  }
  return [=](Warp& w) {
    Request request(w, address, values.size, Access::read);
    request.read();
    read(w, request.bytes, values.rows);
    for (size_t i = 0; widens && i < values.rows.size(); ++i) {
      w.set<s32>(values.rows[i] + 1,
                 [&](u32 lane) { return is_signed ? w.get<s32>(values.rows[i], lane) >> 31 : 0; });
    }
    if (polls) w.stop(Warp::yielded);
  };
}

Action decode_store(Statement& s) {
  take_ordering(s);
  const Address address(s.operands[0], s.take_space());
  return [address, values = Transfer(s, s.operands[1])](Warp& w) {
    Request request(w, address, values.size, Access::write);
    for (const u32 lane : LanesOf{w.active}) {
      std::array<u8, 36> data;
      // Each word's surplus bytes are overwritten by the next.
      for (size_t i = 0; i < values.rows.size(); ++i)
        std::memcpy(&data[i * values.piece], &w.file[values.rows[i]][lane], 4);
      request.write(lane, data.data());
    }
    ++w.cluster->progress;
  };
}

u64 combine(std::string_view op, Type type, u64 old, u64 b, u64 c) {
  old = extend(old, type.bits, type.is_signed());
  b = extend(b, type.bits, type.is_signed());
  const bool is_less = type.is_signed() ? static_cast<s64>(old) < static_cast<s64>(b) : old < b;
  if (op == "add") return old + b;
  if (op == "inc") return is_less ? old + 1 : 0;
  if (op == "dec") return old == 0 || old > b ? b : old - 1;
  if (op == "min" || op == "max") return is_less == (op == "min") ? old : b;
  if (op == "cas") return old == b ? c : old;
  return op == "and" ? old & b : op == "or" ? old | b : op == "xor" ? old ^ b : b;
}

/// Integers only: floating-point atomics would make a result depend on the order of blocks.
Action decode_atomic(Statement& s) {
  take_ordering(s);
  const size_t first = s.opcode == "atom" ? 1 : 0;
  const Address address(s.operands[first], s.take_space());
  const std::string_view op =
      s.take_any({"add", "inc", "dec", "min", "max", "cas", "and", "or", "xor", "exch"});
  const Type type = s.take_type();
  if (type.is_float()) return nullptr;
  const RowId result = first ? s.row(0) : scratch_row, b = s.row(first + 1),
              c = op == "cas" ? s.row(first + 2) : b;
  return [=](Warp& w) {
    static std::mutex between_launches;
    const std::lock_guard lock(between_launches);
    Request request(w, address, type.bits / 8, Access::write);
    // Like a read, an atomic races with plain stores but not with its own kind.
    request.read();
    for (const u32 lane : LanesOf{w.active}) {
      u64 old = 0;
      std::memcpy(&old, request.bytes[lane], type.bits / 8);
      const u64 next = combine(op, type, old, w.get<u64>(b, lane), w.get<u64>(c, lane));
      std::memcpy(request.bytes[lane], &next, type.bits / 8);
      w.cluster->progress += extend(next, type.bits, false) != old;
      w.file[result][lane] = static_cast<u32>(old);
      if (type.bits == 64) w.file[result + 1][lane] = old >> 32;
    }
    w.stop(Warp::yielded);
  };
}

Action decode_async_copy(Statement& s) {
  const auto commit = [](Warp& w) {
    for (u32 lane = 0; lane < warp_size; ++lane) w.copy_groups[lane] += w.active >> lane & 1;
  };
  if (s.take("commit_group")) return commit;
  if (s.take("wait_all")) return [=](Warp& w) { commit(w), w.land_copies(0); };
  if (s.take("wait_group"))
    return [pending = static_cast<s32>(s.literal(0))](Warp& w) { w.land_copies(pending); };
  const size_t operands = s.operands.size() - s.take("L2::cache_hint");
  take_ordering(s);
  const Address from(s.operands[1], s.take_space()), to(s.operands[0], s.take_space());
  const u32 size = s.literal(2);
  // The fourth operand is the number of bytes to read, or a predicate that says to read none.
  const RowId limit = s.row(operands - 1);
  return [=, is_predicate = s.operands[operands - 1].registers[0].predicate](Warp& w) {
    AsyncCopy& copy = w.copies.emplace_back();
    copy.lanes = w.active;
    copy.size = size;
    copy.group = w.copy_groups;
    copy.source_size = w.file[limit];
    if (is_predicate)
      for (u32& bytes : copy.source_size) bytes = bytes & 1 ? 0 : size;
    copy.destination = Request(w, to, size, Access::write).shared_address;
    w.for_each_lane([&](u32 lane) {
      expect(copy.source_size[lane] <= size, "its source size {} exceeds its copy size {}",
             copy.source_size[lane], size);
      w.block->shared.begin_write(w, copy.destination[lane], size);
    });
    const Request source(w, from, size, Access::read, &copy.source_size);
    std::memcpy(copy.source.data(), source.bytes.data(), sizeof copy.source);
  };
}

Action decode_cvta(Statement& s) {
  const bool from_generic = s.take("to");
  const u64 window = window_of(s.take_space());
  if (s.take_type().bits != 64) return nullptr;
  return lanewise<u64, u64>(
      s, [shift = (from_generic ? -window : window) + s.operands[1].offset](u64 a) { return a + shift; });
}

}  // namespace

Action decode_memory(Statement& s) {
  if (s.opcode == "ld" || s.opcode == "ldu") return decode_load(s);
  if (s.opcode == "st") return decode_store(s);
  if (s.opcode == "atom" || s.opcode == "red") return decode_atomic(s);
  if (s.opcode == "cp" && s.take("async")) return decode_async_copy(s);
  if (s.opcode == "cvta") return decode_cvta(s);
  if (s.opcode != "prefetch" && s.opcode != "createpolicy") return nullptr;
  s.modifiers.clear();
  return [](Warp&) {};
}

}  // namespace convolt::sim

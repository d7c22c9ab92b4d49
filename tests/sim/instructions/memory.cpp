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
    s.take_any({"v2", "v4"});
    for (const Register& r : values.registers) {
      rows.push_back(r.id);
      if (type.bits == 64) rows.push_back(r.id + 1);
    }
    size = piece * rows.size();
    require(rows.size() <= 4, "an access of 32 bytes");
  }

  Type type;
  u32 piece, size;
  std::vector<RowId> rows;
};

/// Memory holds a lane's pieces side by side, and a row holds one piece of every lane.
template <class T, size_t count>
struct Interleaved {
  static void gather(Warp& w, const Request& request, const RowId* rows) {
    Lanes<std::array<T, count>> values;
#pragma GCC unroll 8
    for (u32 lane = 0; lane < warp_size; ++lane)
      std::memcpy(&values[lane], request.bytes[lane], sizeof(T) * count);
    std::array<Row, count> pieces;
    for (size_t lane = 0; lane < warp_size; ++lane) {
#pragma GCC unroll 4
      for (size_t i = 0; i < count; ++i) pieces[i][lane] = values[lane][i];
    }
    for (size_t i = 0; i < count; ++i) w.put(rows[i], pieces[i]);
  }

  static void scatter(Warp& w, Request& request, const RowId* rows) {
    std::array<Row, count> pieces;
    for (size_t i = 0; i < count; ++i) pieces[i] = w.file[rows[i]];
    Lanes<std::array<T, count>> values;
    for (size_t lane = 0; lane < warp_size; ++lane) {
#pragma GCC unroll 4
      for (size_t i = 0; i < count; ++i) values[lane][i] = static_cast<T>(pieces[i][lane]);
    }
    request.write(reinterpret_cast<const u8*>(values.data()));
  }
};

template <class T>
auto movers_for(size_t count) {
  const auto both = []<size_t n>(Interleaved<T, n> form) { return std::pair(&form.gather, &form.scatter); };
  return count == 1   ? both(Interleaved<T, 1>{})
         : count == 2 ? both(Interleaved<T, 2>{})
                      : both(Interleaved<T, 4>{});
}

auto movers_for(const Transfer& values) {
  const size_t count = values.rows.size();
  return values.piece == 4   ? movers_for<u32>(count)
         : values.piece == 2 ? movers_for<u16>(count)
                             : movers_for<u8>(count);
}

Action decode_load(Statement& s) {
  const bool polls = take_ordering(s);
  const Address address(s.operands[1], s.take_space());
  const Transfer values(s, s.operands[0]);
  const bool is_signed = values.type.is_signed(), widens = s.operands[0].wide() && values.type.bits < 64;
  const bool extends = widens || (is_signed && values.piece < 4);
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
  return [=, gather = movers_for(values).first](Warp& w) {
    Request request(w, address, values.size, Access::read);
    request.read();
    gather(w, request, values.rows.data());
    for (size_t i = 0; extends && i < values.rows.size(); ++i) {
      const auto extended = [&](u32 lane) {
        return extend(w.file[values.rows[i]][lane], values.type.bits, is_signed);
      };
      widens ? w.set<u64>(values.rows[i], extended) : w.set<u32>(values.rows[i], extended);
    }
    if (polls) w.stop(Warp::yielded);
  };
}

Action decode_store(Statement& s) {
  take_ordering(s);
  const Address address(s.operands[0], s.take_space());
  const Transfer values(s, s.operands[1]);
  return [=, scatter = movers_for(values).second](Warp& w) {
    Request request(w, address, values.size, Access::write);
    scatter(w, request, values.rows.data());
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
    Row sizes = w.file[limit];
    for (u32& bytes : sizes) bytes = !is_predicate ? bytes : bytes & 1 ? 0 : size;
    const Request target(w, to, size, Access::write);
    w.block->shared.begin_write(w, target.shared_address, size);
    w.copies.push_back({w.active, size, target.shared_address, w.copy_groups});
    const Request source(w, from, size, Access::read, &sizes);
    with_size(size, [&](auto known_size) {
      w.for_each_lane([&](u32 lane) {
        if (sizes[lane] == size) return void(std::memcpy(target.bytes[lane], source.bytes[lane], known_size));
        expect(sizes[lane] < size, "its source size {} exceeds its copy size {}", sizes[lane], size);
        std::memset(target.bytes[lane], 0, known_size);
        if (sizes[lane] != 0) std::memcpy(target.bytes[lane], source.bytes[lane], sizes[lane]);
      });
    });
  };
}

Action decode_cvta(Statement& s) {
  const bool from_generic = s.take("to");
  const u64 window = window_of(s.take_space());
  if (s.take_type().bits != 64) return nullptr;
  return lanewise<u64, u64>(
      s, [shift = (from_generic ? -window : window) + s.operands[1].offset](u64 a) { return a + shift; });
}

Action decode_mapa(Statement& s) {
  s.take_space();
  const auto map = [offset = s.operands[1].offset](u64 a, u32 rank) {
    return ((a + offset) & ~u64{~offset_mask}) | std::min(rank, 255U) << rank_shift;
  };
  return s.take_type().bits == 64 ? lanewise<u64, u64, u32>(s, map) : lanewise<u32, u32, u32>(s, map);
}

}  // namespace

Action decode_memory(Statement& s) {
  if (s.opcode == "ld" || s.opcode == "ldu") return decode_load(s);
  if (s.opcode == "st") return decode_store(s);
  if (s.opcode == "atom" || s.opcode == "red") return decode_atomic(s);
  if (s.opcode == "cp" && s.take("async")) return decode_async_copy(s);
  if (s.opcode == "cvta") return decode_cvta(s);
  if (s.opcode == "mapa") return decode_mapa(s);
  if (s.opcode != "prefetch" && s.opcode != "createpolicy") return nullptr;
  s.modifiers.clear();
  return [](Warp&) {};
}

}  // namespace convolt::sim

// mma.sync, ldmatrix, stmatrix and movmatrix.
#include "tests/sim/instructions/address.hpp"
#include "tests/sim/instructions/decode.hpp"
#include "tests/sim/instructions/fragments.hpp"

namespace convolt::sim {
namespace {

Action decode_mma(Statement& s) {
  const std::string_view shape = s.take_any({"m16n8k16", "m16n8k8", "m16n8k4"});
  const Type result = s.take_type(), input = s.take_type();
  if (shape.empty() || result.kind != Type::real || result.bits != 32 || input.kind <= Type::real)
    return nullptr;
  if (s.take_type().kind != input.kind || !s.take("f32") || !s.take("row") || !s.take("col")) return nullptr;
  const u32 depth = std::stoi(std::string(shape.substr(6)));
  return [=, d = s.operands[0].rows(), a = s.operands[1].rows(), b = s.operands[2].rows(),
          c = s.operands[3].rows()](Warp& w) {
    require_whole_warp(w);
    Columns sums = read_sums(w, c.data());
    const Columns left = read_left(w, a);
    const std::array<Row, 2> right = {w.file[b[0]], w.file[b.size() > 1 ? b[1] : no_row]};
    multiply_add({&left, input.kind}, {&right, input.kind}, 2 * a.size(), w.cluster->launch.architecture,
                 sums);
    write_sums(w, d.data(), sums);
    ++w.cluster->counters.mma_instructions;
    w.cluster->counters.mma_multiply_adds += 16 * 8 * depth;
  };
}

Action decode_matrix_transfer(Statement& s) {
  const bool loads = s.opcode == "ldmatrix", transposes = s.take("trans");
  if (!s.take("m8n8") || !s.take("b16")) return nullptr;
  s.take_any({"x1", "x2", "x4"});
  const Address address(s.operands[loads ? 1 : 0], s.take_space());
  return [=, rows = s.operands[loads ? 0 : 1].rows()](Warp& w) {
    require_whole_warp(w);
    // Lane 8i + r gives the address of row r of matrix i.
    w.active = all_lanes >> (warp_size - 8 * rows.size());
    Request request(w, address, 16, loads ? Access::read : Access::write);
    std::array<Row, 4> stored;
    for (u32 i = 0; i < rows.size(); ++i) {
      Row& matrix = w.file[rows[i]];
      for (size_t r = 0; loads && r < 8; ++r) std::memcpy(&matrix[4 * r], request.bytes[8 * i + r], 16);
      if (loads && transposes) matrix = transposed(matrix);
      if (!loads) stored[i] = transposes ? transposed(matrix) : matrix;
    }
    loads ? request.read() : request.write(reinterpret_cast<const u8*>(stored.data()));
  };
}

Action decode_transpose(Statement& s) {
  if (!s.take("m8n8") || !s.take("trans") || !s.take("b16")) return nullptr;
  return [to = s.row(0), from = s.row(1)](Warp& w) {
    require_whole_warp(w);
    w.file[to] = transposed(w.file[from]);
  };
}

}  // namespace

Action decode_matrix(Statement& s) {
  if (s.opcode != "mma" && !s.opcode.ends_with("matrix")) return nullptr;
  s.take("sync");
  s.take("aligned");
  s.members = all_lanes_row;
  if (s.opcode == "movmatrix") return decode_transpose(s);
  return s.opcode == "mma" ? decode_mma(s) : decode_matrix_transfer(s);
}

}  // namespace convolt::sim

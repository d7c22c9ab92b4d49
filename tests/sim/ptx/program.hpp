// PTX after parsing (statements) and after decoding (instructions).
#pragma once

#include <array>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "tests/sim/base.hpp"

namespace convolt::sim {

struct Allocation;
struct Warp;

/// Names a row of a warp's register file: 32 bits for each lane. A 64-bit register is two rows, low half
/// first.
using RowId = u16;
constexpr RowId no_row = 0;         ///< Holds zeros.
constexpr RowId all_lanes_row = 1;  ///< Holds a full member mask.
constexpr RowId scratch_row = 2;    ///< The first of six that one instruction may use as it likes.
constexpr RowId first_free_row = 8;

enum class Space { generic, global, shared, cluster, local, param };

struct Type {
  enum Kind { untyped, unsigned_int, signed_int, predicate, real, half, bfloat, tf32 };
  Kind kind;
  u32 bits;
  bool pair = false;  ///< Two 16-bit values in 32 bits.

  static std::optional<Type> named(std::string_view name);
  bool is_float() const { return kind >= real; }
  bool is_signed() const { return kind == signed_int; }
};

struct Register {
  u32 id;  ///< The parser's number for it; after allocation, its row.
  bool wide;
  bool predicate = false;
};

/// Literals and the addresses of variables are registers too, so that an instruction has one form.
struct Operand {
  std::vector<Register> registers;  ///< Several for `{a, b}`, `a|b` and `[a, {b, c}]`.
  bool is_address = false;
  s64 offset = 0;
  std::optional<u64> constant;
  Space space = Space::generic;  ///< Of the variable, if it names one.
  std::vector<u32> targets;      ///< The statements that a label or a table of labels names.

  RowId row(size_t index = 0) const { return static_cast<RowId>(registers.at(index).id); }
  bool wide() const { return registers.at(0).wide; }
  std::vector<RowId> rows() const;
};

/// A decoder takes the modifiers that it understands; any that is left makes the instruction unknown.
struct Statement {
  std::string opcode;
  std::vector<std::string> modifiers;
  std::vector<Operand> operands;
  std::optional<Register> guard;
  bool guard_negated = false;
  u32 line = 0;
  RowId members = no_row;  ///< Set by a decoder: the mask of the lanes that must arrive here together.

  bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  /// The first of `choices` that is there, or "".
  std::string_view take_any(std::initializer_list<std::string_view> choices);
  /// Drops hints and orderings that cannot matter when blocks run one after another.
  void ignore(std::initializer_list<std::string_view> prefixes);
  Type take_type();
  Space take_space();
  RowId row(size_t operand) const { return operands.at(operand).row(); }
  u64 literal(size_t operand) const { return operands.at(operand).constant.value(); }
};

using Action = std::function<void(Warp&)>;

struct Instruction {
  Action run;
  RowId guard = no_row;
  RowId members = no_row;
  u32 guard_flip = 0;
};

struct Kernel {
  std::string name;
  std::vector<Statement> statements;
  std::vector<Instruction> code;  ///< One for each statement.

  struct Parameter {
    u32 offset, size;
  };
  std::vector<Parameter> parameters;
  u32 parameter_bytes = 0;
  u32 local_bytes = 0;
  u32 static_shared_bytes = 0;
  u32 dynamic_shared_start = 0;
  u32 max_threads = 1024;
  u32 registers_per_thread = 0;  ///< As the assembler allotted them.
  std::optional<std::array<u32, 3>> required_block, required_cluster;

  std::vector<std::pair<Register, u64>> constants;
  std::vector<std::pair<Register, u64>> shared_addresses;  ///< Constant but for the block's rank.
  std::vector<std::pair<Register, std::string>> specials;  ///< %tid.x and the like.
  u32 first_variable_row = 0;                              ///< Rows from here on start poisoned.
  u32 row_count = 0;

  bool uses(std::string_view opcode) const;
};

/// The first KiB of a block's shared memory belongs to the system.
constexpr u32 shared_start = 1024;

struct Program {
  std::string target;  ///< Such as "sm_90a".
  std::vector<Kernel> kernels;
  std::vector<std::shared_ptr<Allocation>> variables;
};

/// Parses a module and places its variables on `device`.
Program parse_ptx(std::string_view text, int device);

/// Gives each of the kernel's `count` registers a row.
void allocate_rows(Kernel& kernel, u32 count);

/// Fills kernel.code.
void decode(Kernel& kernel);

}  // namespace convolt::sim

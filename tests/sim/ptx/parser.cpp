// Turns PTX text into kernels of plain statements: names resolved, variables placed, calls inlined.
#include <deque>
#include <map>
#include <unordered_map>
#include <utility>

#include "tests/sim/machine/global_memory.hpp"
#include "tests/sim/ptx/program.hpp"
#include "tests/sim/ptx/tokens.hpp"

namespace convolt::sim {
namespace {

using Name = std::string_view;

struct Variable {
  Name name;
  Space space = Space::generic;
  u32 align = 1, element = 1, size = 0;  ///< Dynamic shared memory has size 0.
  std::optional<u64> address;
  std::optional<Register> held_in;  ///< The address of a shared variable.
};

struct Function {
  std::vector<Name> parameters;  ///< The result first, if there is one.
  size_t body;
};

struct Scope {
  Scope* parent = nullptr;
  std::unordered_map<Name, Register> registers;
  std::map<Name, u32> families;  ///< `%r<9>` declares the family `%r`; the value is its bits.
  std::map<Name, Variable> variables;
  std::map<Name, u32> labels;
  std::map<Name, std::vector<Name>> tables;
};

/// Reads what follows the state space in `.shared .align 4 .b8 name[12]`.
Variable parse_variable(Tokens& in, Space space) {
  Variable variable{.space = space};
  bool is_pointer = false;
  while (in.peek()[0] == '.') {
    const Name word = in.next().substr(1);
    is_pointer |= word.starts_with("ptr");
    if (word.ends_with("align")) {
      const auto align = static_cast<u32>(in.number());
      if (!is_pointer) variable.align = align;
    } else if (const auto type = Type::named(word)) {
      variable.element = type->bits / 8;
    }
  }
  variable.name = in.next();
  variable.align = std::max(variable.align, variable.element);
  variable.size = variable.element;
  for (; in.accept("["); in.skip_past("]")) variable.size *= in.at_number() ? in.number() : 0;
  return variable;
}

std::vector<Variable> parse_parameters(Tokens& in) {
  std::vector<Variable> parameters;
  if (!in.accept("(")) return parameters;
  for (; !in.accept(")"); in.accept(",")) parameters.push_back(parse_variable(in, Space::param));
  return parameters;
}

u32 place(u32& used, const Variable& variable) {
  used = round_up(used, variable.align) + variable.size;
  return used - variable.size;
}

class KernelParser {
 public:
  KernelParser(Tokens& in, Scope module, const std::map<Name, Function>& functions)
      : in_(in), functions_(functions), module_(std::move(module)) {}

  Kernel parse() {
    kernel_.name = in_.next();
    for (Variable& parameter : parse_parameters(in_)) {
      parameter.address = place(kernel_.parameter_bytes, parameter);
      kernel_.parameters.push_back({static_cast<u32>(*parameter.address), parameter.size});
      module_.variables[parameter.name] = parameter;
    }
    while (!in_.accept("{")) parse_directive();
    parse_scope(module_);
    kernel_.statements.push_back({.opcode = "exit", .line = in_.line()});
    for (const Jump& jump : jumps_) {
      resolve(jump.label, jump.scope, kernel_.statements[jump.statement].operands.back().targets);
    }
    kernel_.static_shared_bytes = shared_used_ - shared_start;
    kernel_.dynamic_shared_start = round_up(shared_used_, dynamic_align_);
    if (dynamic_) kernel_.shared_addresses.emplace_back(*dynamic_, kernel_.dynamic_shared_start);
    allocate_rows(kernel_, register_count_);
    return std::move(kernel_);
  }

 private:
  struct Jump {
    size_t statement;
    Name label;
    const Scope* scope;
  };
  static constexpr Name return_label = "<return>";

  void parse_directive() {
    const Name word = in_.next();
    std::array<u32, 3> sides = {1, 1, 1};
    for (size_t i = 0; in_.at_number(); in_.accept(",")) sides.at(i++) = in_.number();
    if (word == ".maxntid" || word == ".reqntid") kernel_.max_threads = sides[0] * sides[1] * sides[2];
    if (word == ".reqntid") kernel_.required_block = sides;
    if (word == ".reqnctapercluster") kernel_.required_cluster = sides;
  }

  void parse_scope(Scope& parent) {
    Scope& scope = scopes_.emplace_back(Scope{&parent});
    while (!in_.accept("}")) {
      if (in_.accept("{")) {
        parse_scope(scope);
      } else if (in_.peek()[0] == '.') {
        parse_declaration(scope);
      } else if (!in_.accept(";")) {
        parse_statement(scope);
      }
    }
  }

  void parse_declaration(Scope& scope) {
    const Name word = in_.next();
    if (word.starts_with(".reg")) {
      const u32 bits = Type::named(word == ".reg" ? in_.next().substr(1) : word.substr(5)).value().bits;
      do {
        const Name name = in_.next();
        if (in_.accept("<")) {
          scope.families[name] = bits;
          in_.skip_past(">");
        } else {
          scope.registers[name] = fresh(bits);
        }
      } while (in_.accept(","));
    } else if (word == ".shared" || word == ".local" || word == ".param") {
      // The arguments of a call live in local memory.
      Variable variable = parse_variable(in_, word == ".shared" ? Space::shared : Space::local);
      if (word != ".shared") variable.address = place(kernel_.local_bytes, variable);
      scope.variables[variable.name] = variable;
    } else if (word == ".pragma" || word == ".loc") {
      --in_.position;
      word == ".loc" ? in_.skip_line() : in_.skip_past(";");
    } else {
      fail(CUDA_ERROR_NOT_SUPPORTED, "unknown directive {}", word);
    }
  }

  void parse_statement(Scope& scope) {
    Statement statement{.line = in_.line()};
    if (in_.accept("@")) {
      statement.guard_negated = in_.accept("!");
      statement.guard = find_register(in_.next(), scope).value();
    }
    const Name word = in_.next();
    if (in_.accept(":")) return parse_label(word, scope);
    statement.opcode = word.substr(0, word.find('.'));
    for (size_t dot = word.find('.'); dot != word.npos;) {
      const size_t start = dot + 1;
      dot = word.find('.', start);
      statement.modifiers.emplace_back(word.substr(start, dot - start));
    }
    if (statement.opcode == "call" && !statement.guard) return inline_call(scope);
    if (statement.opcode == "ret") {
      statement.opcode = call_depth_ > 0 ? "bra" : "exit";
      if (call_depth_ > 0) statement.operands.emplace_back();
      if (call_depth_ > 0) jumps_.push_back({kernel_.statements.size(), return_label, &scope});
    }
    for (; !in_.accept(";"); in_.accept(",")) statement.operands.push_back(parse_operand(scope));
    kernel_.statements.push_back(std::move(statement));
  }

  void parse_label(Name label, Scope& scope) {
    if (!in_.accept(".branchtargets"))
      scope.labels[label] = kernel_.statements.size();
    else
      for (; !in_.accept(";"); in_.accept(",")) scope.tables[label].push_back(in_.next());
  }

  void inline_call(Scope& scope) {
    std::vector<Variable> arguments;
    Name callee;
    while (!in_.accept(";")) {
      const Name word = in_.next();
      if (const Variable* argument = find_variable(word, scope))
        arguments.push_back(*argument);
      else if (word != "(" && word != ")" && word != ",")
        callee = word;
    }
    const auto function = functions_.find(callee);
    if (function == functions_.end() || ++call_depth_ > 16) {
      fail(CUDA_ERROR_NOT_SUPPORTED, "the call of {} is external, indirect or recursive", callee);
    }
    Scope& frame = scopes_.emplace_back(Scope{&module_});
    for (size_t i = 0; i < arguments.size(); ++i)
      frame.variables[function->second.parameters.at(i)] = arguments[i];
    const size_t resume = std::exchange(in_.position, function->second.body);
    parse_scope(frame);
    frame.labels[return_label] = kernel_.statements.size();
    in_.position = resume;
    --call_depth_;
  }

  Operand parse_operand(Scope& scope) {
    Operand operand;
    operand.is_address = in_.accept("[");
    parse_terms(operand, scope);
    if (in_.accept("+") || in_.peek() == "-") operand.offset = static_cast<s64>(in_.number());
    if (operand.is_address) {
      while (in_.accept(",")) parse_terms(operand, scope);
      in_.skip_past("]");
    }
    return operand;
  }

  void parse_terms(Operand& operand, Scope& scope) {
    const bool is_list = in_.accept("{");
    do {
      parse_term(operand, scope);
    } while (in_.accept(is_list ? "," : "|"));
    if (is_list) in_.skip_past("}");
  }

  void parse_term(Operand& operand, Scope& scope) {
    if (in_.at_number()) return add_constant(operand, in_.number());
    if (in_.accept("!")) {
      const Operand source{{find_register(in_.next(), scope).value()}};
      operand.registers.push_back(fresh(1));
      kernel_.statements.push_back({"not", {"pred"}, {operand, source}, {}, false, in_.line()});
      return;
    }
    const Name name = in_.next();
    if (name == "WARP_SZ") return add_constant(operand, 32);
    if (const auto found = name == "_" ? fresh(64) : find_register(name, scope)) {
      operand.registers.push_back(*found);
    } else if (Variable* variable = find_variable(name, scope)) {
      add_address(operand, *variable);
    } else if (name[0] == '%') {
      operand.registers.push_back(module_.registers[name] = fresh(32));
      kernel_.specials.emplace_back(operand.registers.back(), name);
    } else {
      jumps_.push_back({kernel_.statements.size(), name, &scope});
    }
  }

  void add_constant(Operand& operand, u64 value) {
    const auto [entry, is_new] = constants_.try_emplace(value);
    if (is_new) kernel_.constants.emplace_back(entry->second = fresh(64), value);
    if (operand.registers.empty()) operand.constant = value;
    operand.registers.push_back(entry->second);
  }

  void add_address(Operand& operand, Variable& variable) {
    operand.space = variable.space;
    if (variable.space != Space::shared) return add_constant(operand, variable.address.value());
    // A shared variable takes room only in the kernels that name it.
    if (!variable.held_in && variable.size > 0) {
      variable.held_in =
          kernel_.shared_addresses.emplace_back(fresh(64), place(shared_used_, variable)).first;
    } else if (!variable.held_in) {
      dynamic_align_ = std::max(dynamic_align_, variable.align);
      variable.held_in = dynamic_ = dynamic_ ? *dynamic_ : fresh(64);
    }
    operand.registers.push_back(*variable.held_in);
  }

  Register fresh(u32 bits) { return {register_count_++, bits == 64, bits == 1}; }

  std::optional<Register> find_register(Name name, Scope& innermost) {
    const Name stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (Scope* scope = &innermost; scope; scope = scope->parent) {
      if (const auto known = scope->registers.find(name); known != scope->registers.end())
        return known->second;
      if (stem != name && scope->families.contains(stem))
        return scope->registers[name] = fresh(scope->families[stem]);
    }
    return std::nullopt;
  }

  static Variable* find_variable(Name name, Scope& scope) {
    if (scope.variables.contains(name)) return &scope.variables[name];
    return scope.parent ? find_variable(name, *scope.parent) : nullptr;
  }

  static void resolve(Name label, const Scope* scope, std::vector<u32>& targets) {
    if (!scope) fail(CUDA_ERROR_NOT_SUPPORTED, "unknown name {}", label);
    if (scope->labels.contains(label)) return targets.push_back(scope->labels.at(label));
    if (!scope->tables.contains(label)) return resolve(label, scope->parent, targets);
    for (const Name entry : scope->tables.at(label)) resolve(entry, scope, targets);
  }

  Tokens& in_;
  const std::map<Name, Function>& functions_;
  Scope module_;
  std::deque<Scope> scopes_;
  Kernel kernel_;
  std::vector<Jump> jumps_;
  std::map<u64, Register> constants_;
  std::optional<Register> dynamic_;
  u32 register_count_ = 0, call_depth_ = 0, shared_used_ = shared_start, dynamic_align_ = 16;
};

std::shared_ptr<Allocation> parse_global(Tokens& in, Variable& variable, int device) {
  auto memory = std::make_shared<Allocation>(variable.size, device, Allocation::variable);
  std::memset(memory->data(), 0, variable.size);
  for (u32 at = 0; !in.accept(";");) {
    if (in.at_number() && at < variable.size) {
      const u64 value = in.number();
      std::memcpy(memory->data() + std::exchange(at, at + variable.element), &value, variable.element);
    } else if (in.next().find_first_of("={},") == Name::npos) {
      fail(CUDA_ERROR_NOT_SUPPORTED, "{} is initialised with an address", variable.name);
    }
  }
  variable.address = memory->address;
  return memory;
}

void parse_function(Tokens& in, std::map<Name, Function>& functions) {
  Function function;
  for (const Variable& result : parse_parameters(in)) function.parameters.push_back(result.name);
  const Name name = in.next();
  for (const Variable& parameter : parse_parameters(in)) function.parameters.push_back(parameter.name);
  in.accept(".noreturn");
  if (in.accept(";")) return;
  function.body = in.position + 1;
  functions[name] = function;
  in.skip_braces();
}

}  // namespace

Program parse_ptx(std::string_view text, int device) {
  Tokens in(text);
  Program program;
  Scope module;
  std::map<Name, Function> functions;
  std::vector<size_t> entries;
  try {
    while (!in.done()) {
      const Name word = in.next();
      if (word == ".target") {
        program.target = in.next();
      } else if (word == ".func") {
        parse_function(in, functions);
      } else if (word == ".entry" || word == ".section") {
        if (word == ".entry") entries.push_back(in.position);
        in.skip_braces();
      } else if (word == ".shared" || word == ".global" || word == ".const") {
        Variable variable = parse_variable(in, word == ".shared" ? Space::shared : Space::global);
        if (word != ".shared") program.variables.push_back(parse_global(in, variable, device));
        module.variables[variable.name] = variable;
      }
    }
    for (const size_t entry : entries) {
      in.position = entry;
      program.kernels.push_back(KernelParser(in, module, functions).parse());
    }
  } catch (const std::exception& error) {
    fail(CUDA_ERROR_NOT_SUPPORTED, "cannot read the PTX near line {}: {}", in.line(), error.what());
  }
  return program;
}

}  // namespace convolt::sim

#include "tests/support/host_executor.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "cuda/core/moments.hpp"
#include "host/io/half.hpp"
#include "host/io/strided.hpp"
#include "host/reference/evaluate.hpp"
#include "host/reference/operators.hpp"
#include "host/tune/seeded_view.hpp"

namespace convolt::test {
namespace {

constexpr char poison = -1;  // A NaN in every type.

template <class Kind>
HostTensor computed(const Kind& op, const std::vector<HostTensor>& inputs, const Shape& shape) {
  std::vector<reference::Source> sources;
  sources.reserve(inputs.size());
  for (const HostTensor& input : inputs) sources.push_back({input.shape, input.values.data()});
  HostTensor result{shape, std::vector<float>(element_count(shape))};
  reference::compute(op, sources, {shape, result.values.data()});
  return result;
}

/// A slot of a launch, where it lies.
struct Bound : Address {
  View view;
};

HostTensor computed(const op::PackWeights& /*pack*/, const std::vector<HostTensor>& inputs,
                    const Shape& /*shape*/) {
  return inputs.at(0);
}

HostTensor computed(const op::Statistics& statistics, const std::vector<HostTensor>& inputs,
                    const Shape& shape) {
  HostTensor result{shape};
  for (const Expression& value : statistics.values) {
    // The reference takes a Map's axes to be reduced only if it has a reduction.
    const Expression reducing = value + apply(Fn::sum_over, 0.0);
    const HostTensor part =
        computed(op::Map{reducing, statistics.axes}, inputs, {shape.begin() + 1, shape.end()});
    result.values.insert(result.values.end(), part.values.begin(), part.values.end());
  }
  return result;
}

class Executor {
 public:
  Executor(const Program& program, const Weights& weights)
      : program_(program), arena_(program.arena.bytes, poison) {
    for (const Buffer& buffer : program.buffers) {
      std::vector<char>& own =
          owned_.emplace_back(buffer.kind == Buffer::Kind::arena ? 0 : buffer.bytes, poison);
      if (buffer.kind != Buffer::Kind::constant) continue;
      const HostTensor value = evaluate_node(program.graph, buffer.index, weights);
      if (element_count(value.shape) * 4 != buffer.bytes) throw Error("a constant does not fill its buffer");
      encode(value.values, f32, own.data());
    }
  }

  std::vector<HostTensor> run(std::span<const HostTensor> inputs) {
    BufferId port = 0;
    const auto next = [&](const Port& spec) {
      return Bound{{port++}, {spec.shape, spec.strides, stored_as(spec.dtype), program_.alignment}};
    };
    for (std::size_t i = 0; i < inputs.size(); ++i) write(next(program_.inputs.at(i)), inputs[i]);
    for (const Launch& launch : program_.setup) execute(launch);
    for (const Launch& launch : program_.launches) execute(launch);
    std::vector<HostTensor> outputs;
    outputs.reserve(program_.outputs.size());
    for (const Port& spec : program_.outputs) outputs.push_back(read(next(spec)));
    return outputs;
  }

 private:
  std::span<char> memory(BufferId id) {
    const Buffer& buffer = program_.buffers.at(id);
    if (buffer.kind != Buffer::Kind::arena) return owned_[id];
    if (buffer.offset + buffer.bytes > std::ssize(arena_)) throw Error("a buffer leaves the arena");
    return std::span(arena_).subspan(buffer.offset, buffer.bytes);
  }

  /// Calls `visit(i, element)` for each element in row-major order.
  template <class Visit>
  void each_element(const Bound& address, const Visit& visit) {
    const View& view = address.view;
    const Offset count = element_count(view.shape);
    if (count == 0) return;
    const Buffer& buffer = program_.buffers.at(address.buffer);
    const bool is_port = buffer.kind == Buffer::Kind::input || buffer.kind == Buffer::Kind::output;
    if (((is_port ? program_.alignment : buffer.offset) | address.bytes) % view.alignment != 0)
      throw Error("a view is less aligned than it claims");
    const std::span<char> bytes = memory(address.buffer);
    const Walk walk(view.shape, view.strides);
    for (Offset i = 0; i < count; ++i) {
      const Offset at = address.bytes + walk.offset(i) * bytes_of(view.type);
      if (at < 0 || at + bytes_of(view.type) > std::ssize(bytes)) throw Error("a view leaves its buffer");
      visit(i, &bytes[at]);
    }
  }

  HostTensor read(const Bound& from) {
    HostTensor tensor{from.view.shape, std::vector<float>(element_count(from.view.shape))};
    each_element(from,
                 [&](Offset i, char* at) { decode(at, dtype_of(from.view.type), {&tensor.values[i], 1}); });
    return tensor;
  }

  void write(const Bound& to, const HostTensor& tensor) {
    if (tensor.shape != to.view.shape) throw Error("a result does not have the shape of its place");
    each_element(to, [&](Offset i, char* at) { encode({&tensor.values[i], 1}, dtype_of(to.view.type), at); });
  }

  /// Packed weights stand here as dense ones, which take no more room.
  static Bound bound(const Launch& launch, std::size_t slot) {
    View view = launch.region.slots.at(slot).view;
    if (view.strides.empty()) view.strides = strides_of(view.shape);
    return {launch.slots.at(slot), view};
  }

  void execute(const Launch& launch) {
    const Region& region = launch.region;
    const Bound y = bound(launch, region.find(Role::output));
    // A kernel writes while it reads, so none of what it writes may lie on what it reads.
    each_element(y, [&](Offset, char* at) { std::memset(at, poison, bytes_of(y.view.type)); });
    if (launch.workspace.buffer >= 0) std::ranges::fill(memory(launch.workspace.buffer), poison);
    if (region.operators.at(0).as<op::PackWeights>()) std::ranges::fill(memory(y.buffer), poison);

    if (region.is_chain) return execute_chain(launch);

    std::vector<HostTensor> values;
    const auto read_slots = [&](Role role, int step = 0) {
      for (std::size_t i = 0; i < region.slots.size(); ++i) {
        const Slot& slot = region.slots[i];
        if (slot.role != role || slot.step != step) continue;
        const Buffer::Kind kind = program_.buffers.at(launch.slots.at(i).buffer).kind;
        if (slot.constant && kind != Buffer::Kind::constant && kind != Buffer::Kind::packed)
          throw Error("a slot claims to be constant, and is not");
        if (region.is_layer() && role != Role::operand &&
            slot.view.type != stored_as(region.operators[0].multiplied_as)) {
          throw Error("a window reads another type than its own");
        }
        values.push_back(read(bound(launch, i)));
      }
    };
    read_slots(Role::input);
    if (region.prologue) {
      read_slots(Role::operand, Slot::of_prologue);
      values = {computed(op::Map{*region.prologue}, values, region.x().shape)};
      for (float& value : values[0].values) value = round_to(value, dtype_of(region.x().type));
    }
    read_slots(Role::weights);
    for (const Region::Operator& step : region.operators) {
      if (step.as<op::Map>() || step.as<op::Statistics>() || step.as<op::Gather>() || step.as<op::TopK>())
        read_slots(Role::operand);
      values = {std::visit([&](const auto& op) { return computed(op, values, step.shape); }, step.op)};
    }
    write(y, values.at(0));
    if (region.takes_moments) write_moments(launch, read(y));
  }

  /// Pixels are dealt out to the chunks in turn.
  void write_moments(const Launch& launch, const HostTensor& y) {
    const Offset rows = y.shape[0] * y.shape[1];
    const Offset pixels = element_count(y.shape) / rows;
    const Offset chunks = launch.call.workspace_bytes / 4 / moment_count / rows;
    HostTensor table{{rows, moment_count, chunks}, std::vector<float>(rows * moment_count * chunks)};
    for (Offset i = 0; i < rows * chunks; ++i) {
      double sum = 0, squares = 0, count = count_of_nothing;
      const float* row = &y.values[i / chunks * pixels];
      for (Offset p = i % chunks; p < pixels; p += chunks, ++count) sum += row[p];
      for (Offset p = i % chunks; p < pixels; p += chunks) squares += std::pow(row[p] - sum / count, 2);
      Offset at = i / chunks * moment_count * chunks + i % chunks;
      for (const double moment : {sum, squares, count})
        table.values[std::exchange(at, at + chunks)] = static_cast<float>(moment);
    }
    write({launch.workspace, {table.shape, strides_of(table.shape)}}, table);
  }

  void execute_chain(const Launch& launch) {
    const Region& region = launch.region;
    std::vector<HostTensor> values;
    std::vector<std::pair<Bound, HostTensor>> results;
    for (int at = 0; at < std::ssize(region.operators); ++at) {
      const Region::Operator& step = region.operators[at];
      const auto each_slot = [&](Role role, const auto& visit) {
        for (std::size_t i = 0; i < region.slots.size(); ++i) {
          if (region.slots[i].role == role && region.slots[i].step == at) visit(bound(launch, i));
        }
      };
      for (const Role role : {Role::input, Role::weights, Role::operand})
        each_slot(role, [&](const Bound& from) { values.push_back(read(from)); });
      if (step.as<op::Conv>()) {
        for (float& value : values[0].values) value = round_to(value, step.multiplied_as);
        // A linear layer has no axes for its one pixel.
        values[0].shape.resize(step.shape.size(), 1);
      }
      values = {std::visit([&](const auto& op) { return computed(op, values, step.shape); }, step.op)};
      each_slot(Role::output, [&](const Bound& to) { results.emplace_back(to, values[0]); });
    }
    for (const auto& [to, tensor] : results) write(to, tensor);
  }

  const Program& program_;
  std::vector<char> arena_;
  std::vector<std::vector<char>> owned_;
};

}  // namespace

std::vector<HostTensor> run_on_host(const Program& program, const Weights& weights,
                                    std::span<const HostTensor> inputs) {
  return Executor(program, weights).run(inputs);
}

}  // namespace convolt::test

#include "tests/support/host_executor.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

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
      return Address{port++, 0, {spec.shape, spec.strides, stored_as(spec.dtype), program_.alignment}};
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
  void each_element(const Address& address, const Visit& visit) {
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

  HostTensor read(const Address& from) {
    HostTensor tensor{from.view.shape, std::vector<float>(element_count(from.view.shape))};
    each_element(from,
                 [&](Offset i, char* at) { decode(at, dtype_of(from.view.type), {&tensor.values[i], 1}); });
    return tensor;
  }

  void write(const Address& to, const HostTensor& tensor) {
    if (tensor.shape != to.view.shape) throw Error("a result does not have the shape of its place");
    each_element(to, [&](Offset i, char* at) { encode({&tensor.values[i], 1}, dtype_of(to.view.type), at); });
  }

  /// A packed filter stands here as a dense one, which takes no more room.
  static Address as_filter(const Address& address, const Shape& shape, Storage type) {
    const bool is_packed = address.view.shape.empty();
    return is_packed ? Address{address.buffer, address.bytes, {shape, strides_of(shape), type}} : address;
  }

  /// A kernel writes while it reads, so none of what it writes may lie on what it reads.
  void spoil(const Address& address) {
    each_element(address, [&](Offset, char* at) { std::memset(at, poison, bytes_of(address.view.type)); });
  }

  void execute(const Launch& launch) {
    if (launch.workspace.buffer >= 0) std::ranges::fill(memory(launch.workspace.buffer), poison);
    if (std::holds_alternative<op::Conv>(launch.op)) {
      std::ranges::fill(memory(launch.y.buffer), poison);
      return write(as_filter(launch.y, launch.x.view.shape, packed_type(launch.y.buffer)), read(launch.x));
    }
    spoil(launch.y);
    write(launch.y, result_of(launch));
  }

  Storage packed_type(BufferId filter) const {
    const auto buffer_of = [](const Launch& launch) { return launch.w.buffer; };
    return std::ranges::find(program_.launches, filter, buffer_of)->call.packing->type;
  }

  HostTensor result_of(const Launch& launch) {
    const Shape& shape = launch.y.view.shape;
    if (const auto* resample = std::get_if<op::Resample>(&launch.op))
      return computed(*resample, {read(launch.x)}, shape);
    std::vector<HostTensor> operands;
    if (launch.operation) operands.push_back(window_sums(launch));
    for (const Address& address : launch.operands) operands.push_back(read(address));
    HostTensor result =
        computed(std::get<op::Map>(launch.op), operands, launch.operation ? launch.operation->y : shape);
    if (launch.pool.size() == 1) return result;
    op::Pool pool{.mode = launch.pool.average ? op::Pool::Mode::average_inside : op::Pool::Mode::max};
    for (int a = 0; a < 3; ++a) pool.window[a] = {launch.pool.window[a], launch.pool.window[a]};
    return computed(pool, {std::move(result)}, shape);
  }

  HostTensor window_sums(const Launch& launch) {
    const Operation& operation = *launch.operation;
    if (launch.x.view.type != stored_as(operation.dtype))
      throw Error("a window reads another type than its own");
    if (operation.pool()) return computed(*operation.pool(), {read(launch.x)}, operation.y);
    const Address filter = as_filter(launch.w, operation.w, launch.call.packing->type);
    return computed(*operation.conv(), {read(launch.x), read(filter)}, operation.y);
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

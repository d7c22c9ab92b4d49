#include "host/plan/preparation.hpp"

#include <algorithm>
#include <map>

#include "host/base/error.hpp"
#include "host/families/glue.hpp"
#include "host/plan/arena.hpp"
#include "host/plan/jobs.hpp"
#include "host/plan/rewriter.hpp"

namespace convolt {
namespace {

using Kind = Buffer::Kind;

View row_major(const Shape& shape, Storage type = Storage::f32) {
  return {shape, dense_strides(shape, axis_order(static_cast<int>(shape.size()), nchw)), type};
}

bool lie_alike(const View& a, const View& b) {
  return a.shape == b.shape && a.broadcast_to(a.shape).strides == b.broadcast_to(b.shape).strides;
}

/// Adds the block as buffer `at`, and turns the buffers that have an offset into parts of it. Buffers that no
/// launch uses any more go, apart from the `ports` at the start.
void gather_in_block(Program& program, Buffer block, BufferId at, const std::map<BufferId, Offset>& offsets,
                     BufferId ports) {
  std::vector<Buffer> buffers(program.buffers.begin(), program.buffers.begin() + ports);
  buffers.insert(buffers.begin() + at, block);
  std::map<BufferId, BufferId> moved;
  const auto renumber = [&](Address& address) {
    if (const auto part = offsets.find(address.buffer); part != offsets.end()) {
      address = {at, part->second + address.bytes};
    } else if (address.buffer < ports) {
      address.buffer += address.buffer >= at ? 1 : 0;
    } else {
      const auto [known, is_new] = moved.try_emplace(address.buffer, static_cast<BufferId>(buffers.size()));
      if (is_new) buffers.push_back(program.buffers[address.buffer]);
      address.buffer = known->second;
    }
  };
  for (auto* launches : {&program.setup, &program.launches}) {
    for (Launch& launch : *launches) for_each_address(launch, renumber);
  }
  program.buffers = std::move(buffers);
  for (int index = 0; index < std::ssize(program.setup); ++index)
    program.buffers[program.setup[index].address_of(Role::output).buffer].index = index;
}

class PreparationBuilder {
 public:
  PreparationBuilder(Program& program, std::span<const NamedView> weights)
      : program_(program), weights_(weights), graph_(program.graph) {
    take_weights_as_inputs();
    for (const Launch& launch : program.launches)
      for_each_address(launch, [&](Address at) { place(at.buffer); });
  }

  Program run() {
    Program preparation = make_preparation();
    std::erase_if(program_.setup, [&](const Launch& pack) {
      return offsets_.contains(pack.address_of(Role::output).buffer);
    });
    const auto inputs = static_cast<BufferId>(program_.inputs.size());
    gather_in_block(program_, {Kind::input, inputs, bytes_}, inputs, offsets_,
                    inputs + static_cast<BufferId>(program_.outputs.size()));
    program_.inputs.push_back(preparation.outputs[0]);
    return preparation;
  }

 private:
  /// In the preparation's graph, a weight is an input. It takes them all, in order, read or not.
  void take_weights_as_inputs() {
    std::map<std::string_view, int> numbers;
    graph_.inputs.clear();
    graph_.outputs.clear();
    for (const auto& [name, view] : weights_) {
      numbers.emplace(name, graph_.inputs.size());
      graph_.inputs.push_back({name, no_node});
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      Node& node = graph_.nodes[id];
      from_weights_.push_back(node.as<op::Weight>() || std::ranges::any_of(node.inputs, [&](NodeId input) {
                                return from_weights_[input];
                              }));
      if (!node.as<op::Weight>()) continue;
      const auto found = numbers.find(node.as<op::Weight>()->name);
      if (found == numbers.end() || weights_[found->second].view.shape != node.shape)
        throw input_error("weight '{}' of shape {} is missing", node.as<op::Weight>()->name,
                          to_string(node.shape));
      graph_.inputs[found->second].node = id;
      weight_of_[id] = found->second;
      node.op = op::Input{};
    }
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (graph_.inputs[i].node == no_node)
        graph_.inputs[i].node = graph_.add({op::Input{}, {}, weights_[i].view.shape});
    }
  }

  /// The node that a constant buffer holds, or that a packed one is made from.
  NodeId source_of(const Buffer& buffer) const {
    if (buffer.kind == Kind::constant) return buffer.index;
    return program_.buffers[program_.setup[buffer.index].address_of(Role::input).buffer].index;
  }

  /// Gives a buffer its place in the block, if it depends on a weight.
  void place(BufferId id) {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.kind != Kind::constant && buffer.kind != Kind::packed) return;
    if (from_weights_[source_of(buffer)] && offsets_.try_emplace(id, bytes_).second)
      bytes_ += round_up(buffer.bytes, arena_alignment);
  }

  /// The preparation's buffer in which a node is dense f32.
  BufferId computed(NodeId node) {
    const auto [known, is_new] = outputs_.try_emplace(node, weights_.size() + graph_.outputs.size());
    if (is_new) graph_.outputs.push_back({graph_[node].layer, node});
    return known->second;
  }

  /// A set-up launch that reads a weight where it lies, if it can, and else the node that is computed for it.
  Launch repointed(Launch launch) {
    const std::size_t slot = launch.region.find(Role::input);
    View& view = launch.region.slots[slot].view;
    Address& from = launch.slots[slot];
    const NodeId node = program_.buffers[from.buffer].index;
    const View whole = row_major(graph_[node].shape);
    const View* given = weight_of_.contains(node) ? &weights_[weight_of_.at(node)].view : nullptr;
    if (!given || !(lie_alike(*given, whole) || lie_alike(view, whole))) {
      from.buffer = computed(node);
      return launch;
    }
    from = {weight_of_.at(node), from.bytes / bytes_of(view.type) * bytes_of(given->type)};
    view = {view.shape, lie_alike(*given, whole) ? view.strides : given->strides, given->type,
            given->alignment};
    const auto& pack = std::get<op::PackWeights>(launch.region.operators[0].op);
    launch.call = pack_call(pack.layout, pack.conv, view);
    return launch;
  }

  Program make_preparation() {
    std::map<BufferId, Offset> offsets;
    std::vector<std::pair<Launch, Offset>> packs;
    for (const auto& [id, offset] : offsets_) {
      const Buffer& buffer = program_.buffers[id];
      if (buffer.kind == Kind::constant) offsets[computed(buffer.index)] = offset;
      if (buffer.kind == Kind::packed) packs.emplace_back(repointed(program_.setup[buffer.index]), offset);
    }
    std::vector<View> inputs;
    std::vector<View> outputs;
    for (const NamedView& weight : weights_) inputs.push_back(weight.view);
    outputs.reserve(graph_.outputs.size());
    for (const Graph::Port& port : graph_.outputs) outputs.push_back(row_major(graph_[port.node].shape));
    Program result =
        make_program(prune(graph_), inputs, outputs, {.alignment = 2, .device = program_.device});
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      result.inputs[i].dtype = inputs[i].type == Storage::f32   ? f32
                               : inputs[i].type == Storage::f16 ? f16
                                                                : bf16;
    }
    // What is not in the block is there only to be packed.
    for (const auto& [node, id] : outputs_) result.buffers[id].kind = Kind::arena;
    for (auto& [pack, offset] : packs) {
      const auto id = static_cast<BufferId>(result.buffers.size());
      result.buffers.emplace_back();
      offsets[id] = offset;
      pack.slots[pack.region.find(Role::output)] = {id};
      result.launches.push_back(std::move(pack));
    }
    join_jobs(result);
    const auto count = static_cast<BufferId>(inputs.size());
    gather_in_block(result, {Kind::output, 0, bytes_}, count, offsets, count);
    result.outputs = {{{{bytes_ / bytes_of(Storage::f32)}, f32, {1}}, "the prepared weights"}};
    lay_out_arena(result);
    return result;
  }

  Program& program_;
  std::span<const NamedView> weights_;
  Graph graph_;  ///< Of the preparation. Its nodes have the numbers that they have in the program's.
  std::vector<bool> from_weights_;
  std::map<NodeId, int> weight_of_;
  std::map<NodeId, BufferId> outputs_;
  std::map<BufferId, Offset> offsets_;  ///< In the block, by the program's buffers.
  Offset bytes_ = 0;
};

}  // namespace

Program split_off_preparation(Program& program, std::span<const NamedView> weights) {
  return PreparationBuilder(program, weights).run();
}

}  // namespace convolt

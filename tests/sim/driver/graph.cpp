// Graphs and their nodes.
#include <algorithm>

#include "tests/sim/driver/driver.hpp"

namespace convolt::sim {
namespace {

Node& node_of(CUgraphNode handle) { return out(reinterpret_cast<Node*>(handle)); }

Node& kernel_node_of(CUgraphNode handle) {
  require(node_of(handle).type == CU_GRAPH_NODE_TYPE_KERNEL, "the node is no kernel");
  return node_of(handle);
}

Node node_from(const CUDA_KERNEL_NODE_PARAMS& given) {
  const CUlaunchConfig config = {given.gridDimX,  given.gridDimY,  given.gridDimZ,      given.blockDimX,
                                 given.blockDimY, given.blockDimZ, given.sharedMemBytes};
  return kernel_node(config, given.func, given.kernelParams, given.extra);
}

void add_edge(Graph& graph, CUgraphNode from, CUgraphNode to, const CUgraphEdgeData& edge) {
  for (const Node* node : {&node_of(from), &node_of(to)})
    require(node->index < graph.nodes.size() && &graph.nodes[node->index] == node,
            "a node is of another graph");
  require(node_of(from).index < node_of(to).index, "only edges to a later node are simulated");
  require(std::ranges::count(node_of(to).after, node_of(from).index) == 0, "the edge exists already");
  const bool programmatic = edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  const int port = programmatic ? CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC : CU_GRAPH_KERNEL_NODE_PORT_DEFAULT;
  require(edge.from_port == port && edge.to_port == 0, "the edge's ports do not suit its type");
  if (programmatic) {
    kernel_node_of(from);
    kernel_node_of(to).launch.overlaps_predecessor = true;
  }
  node_of(to).after.push_back(node_of(from).index);
}

/// A copy, which later changes to the graph do not reach.
std::shared_ptr<Graph> instantiate(CUgraph handle) {
  current_context();
  auto graph = std::make_shared<Graph>(*driver().graphs[handle]);
  for (const Node& node : graph->nodes) {
    if (node.function) check_launch(node.launch, *node.function);
  }
  return graph;
}

/// The latest node whose edges allow it goes first, so that a missing edge shows.
void run_graph(const Graph& graph) {
  std::vector<bool> done(graph.nodes.size());
  for (std::size_t index = done.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    const auto is_done = [&](std::size_t other) -> bool { return done[other]; };
    if (done[index] || !std::all_of(node.after.rbegin(), node.after.rend(), is_done)) continue;
    run(node);
    done[index] = true;
    index = done.size();
  }
}

}  // namespace
}  // namespace convolt::sim

using namespace convolt::sim;

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0, "the flags must be 0");
    out(graph) = driver().graphs.add(std::make_shared<Graph>());
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] { driver().graphs.remove(graph); });
}

CUresult cuGraphAddKernelNode(CUgraphNode* handle, CUgraph graph_handle, const CUgraphNode* after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* given) {
  return call(__func__, [&] {
    Graph& graph = *driver().graphs[graph_handle];
    Node& node = graph.nodes.emplace_back(node_from(out(given)));
    node.index = graph.nodes.size() - 1;
    // Stricter than hardware may be: the cluster that a kernel was compiled for must be named again.
    node.launch.cluster = {1, 1, 1};
    out(handle) = reinterpret_cast<CUgraphNode>(&node);
    for (size_t i = 0; i < count; ++i) add_edge(graph, after[i], *handle, {});
  });
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                const CUgraphEdgeData* edges, size_t count) {
  return call(__func__, [&] {
    for (size_t i = 0; i < count; ++i)
      add_edge(*driver().graphs[graph], from[i], to[i], edges ? edges[i] : CUgraphEdgeData{});
  });
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id,
                                       const CUkernelNodeAttrValue* value) {
  return call(__func__, [&] {
    require(id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            "of a node's attributes only its cluster is simulated");
    apply_attribute({.id = id, .value = out(value)}, kernel_node_of(node).launch);
  });
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  return call(__func__, [&] {
    std::deque<Node>& all = driver().graphs[handle]->nodes;
    for (size_t i = 0; nodes && i < out(count); ++i)
      nodes[i] = i < all.size() ? reinterpret_cast<CUgraphNode>(&all[i]) : nullptr;
    out(count) = nodes ? std::min(*count, all.size()) : all.size();
  });
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return call(__func__, [&] { out(type) = node_of(node).type; });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return call(__func__, [&] {
    out(executable) = driver().executables.add(instantiate(graph));
    ++driver().driver_counters.graphs;
  });
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  return call(__func__, [&] {
    const auto next = instantiate(graph);
    const bool matches = std::ranges::equal(driver().executables[executable]->nodes, next->nodes, {},
                                            &Node::type, &Node::type);
    out(info) = {matches ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
    if (!matches) fail(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "the graphs differ in their nodes");
    driver().executables.all[executable] = next;
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode handle,
                                        const CUDA_KERNEL_NODE_PARAMS* given) {
  return call(__func__, [&] {
    // Launches that are queued keep the old work.
    const auto changed = std::make_shared<Graph>(*driver().executables[executable]);
    Node& node = changed->nodes.at(kernel_node_of(handle).index);
    Node fresh = node_from(out(given));
    fresh.launch.cluster = node.launch.cluster;
    fresh.launch.overlaps_predecessor = node.launch.overlaps_predecessor;
    check_launch(fresh.launch, *fresh.function);
    node.function = fresh.function;
    node.launch = std::move(fresh.launch);
    driver().executables.all[executable] = changed;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, [&] { driver().executables.remove(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return call(__func__, [&] {
    forbid_capturing(stream, "a graph cannot be launched into a capture");
    enqueue(stream,
            {CU_GRAPH_NODE_TYPE_GRAPH, [graph = driver().executables[executable]] { run_graph(*graph); }});
  });
}

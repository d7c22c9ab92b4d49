#include "host/runtime/kernel_graph.hpp"

namespace convolt {
namespace {

thread_local KernelGraph* building = nullptr;

}  // namespace

std::shared_ptr<CUgraphExec_st> instantiate(CUgraph graph, int device) {
  const SetupScope scope(device);
  CUgraphExec executable = nullptr;
  CONVOLT_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
  return owned(executable, device, [](CUgraphExec old) { CONVOLT_CUDA(cuGraphExecDestroy, old); });
}

KernelGraph::KernelGraph(int device, const std::function<void()>& enqueue) {
  const SetupScope scope(device);
  CUgraph graph = nullptr;
  CONVOLT_CUDA(cuGraphCreate, &graph, 0);
  graph_ = owned(graph, device, [](CUgraph old) { CONVOLT_CUDA(cuGraphDestroy, old); });
  building = this;
  try {
    enqueue();
  } catch (...) {
    building = nullptr;
    throw;
  }
  building = nullptr;
  executable_ = instantiate(graph, device);
}

KernelGraph* KernelGraph::under_construction() { return building; }

void KernelGraph::append(const CUDA_KERNEL_NODE_PARAMS& kernel, unsigned cluster, bool early) {
  CUgraphNode node = nullptr;
  CONVOLT_CUDA(cuGraphAddKernelNode, &node, graph_.get(), nullptr, 0, &kernel);
  if (cluster > 1) {
    const CUkernelNodeAttrValue size{.clusterDim = {cluster, 1, 1}};
    CONVOLT_CUDA(cuGraphKernelNodeSetAttribute, node, CU_KERNEL_NODE_ATTRIBUTE_CLUSTER_DIMENSION, &size);
  }
  if (!nodes_.empty()) {
    constexpr CUgraphEdgeData programmatic{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                           .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    CONVOLT_CUDA(cuGraphAddDependencies, graph_.get(), &nodes_.back(), &node, early ? &programmatic : nullptr,
                 1);
  }
  nodes_.push_back(node);
}

void KernelGraph::update(std::size_t index, const CUDA_KERNEL_NODE_PARAMS& kernel) {
  CONVOLT_CUDA(cuGraphExecKernelNodeSetParams, executable_.get(), nodes_[index], &kernel);
}

}  // namespace convolt

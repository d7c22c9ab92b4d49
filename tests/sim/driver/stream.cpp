// Streams, events, capture and graphs.
#include <algorithm>
#include <utility>

#include "tests/sim/driver/driver.hpp"

namespace convolt::sim {
namespace {

struct Objects {
  Handles<CUevent, Event> events;
  Handles<CUgraph, Graph> graphs;
  Handles<CUgraphExec, Graph> executables;
};

Objects& objects() {
  static auto* all = new Objects;
  return *all;
}

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

[[noreturn]] void invalidate(Capture& capture, CUresult code, const char* why) {
  capture.invalidated = true;
  fail(code, why);
}

/// Null for the default streams, which never capture.
Stream* stream_of(CUstream handle) {
  const Context& context = current_context();
  if (handle == CU_STREAM_PER_THREAD) return nullptr;
  if (handle == nullptr || handle == CU_STREAM_LEGACY) {
    for (const auto& [key, other] : driver().streams.all) {
      if (!other->capture || !other->blocking || other->context != &context) continue;
      invalidate(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                 "the legacy stream was used while a blocking stream captures");
    }
    return nullptr;
  }
  Stream* stream = driver().streams[handle].get();
  if (stream->context != &context) fail(CUDA_ERROR_INVALID_HANDLE, "the stream belongs to another context");
  return stream;
}

Event& finished_event(CUevent handle) {
  current_context();
  Event& event = *objects().events[handle];
  if (event.capture)
    invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
  return event;
}

void forbid_synchronising(const Stream* stream) {
  if (stream && stream->capture)
    invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
               "a capturing stream cannot be synchronised");
}

}  // namespace

bool is_capturing(CUstream handle) {
  const Stream* stream = stream_of(handle);
  return stream && stream->capture;
}

void enqueue(CUstream handle, Node node) {
  if (!is_capturing(handle)) return run_unlocked(std::move(node.run));
  Stream& stream = *stream_of(handle);
  if (stream.capture->invalidated)
    fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture");
  node.index = stream.capture->graph.nodes.size();
  stream.behind.insert(node.index);
  stream.last_node =
      reinterpret_cast<CUgraphNode>(&stream.capture->graph.nodes.emplace_back(std::move(node)));
}

void replace_node(CUgraphExec executable, CUgraphNode handle, Node node) {
  const Node& old = out(reinterpret_cast<Node*>(handle));
  require(old.type == node.type, "the node is of another type");
  // The graph that it came from, and launches under way, keep the old work.
  const auto changed = std::make_shared<Graph>(*objects().executables[executable]);
  changed->nodes.at(old.index).run = std::move(node.run);
  objects().executables.all[executable] = changed;
}

void forbid_during_capture() {
  current_context();
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& [handle, stream] : driver().streams.all) {
    Capture* capture = stream->capture.get();
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    const bool both_global =
        capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (both_global || capture->thread == std::this_thread::get_id()) {
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                 "not allowed during a capture, except in relaxed mode");
    }
  }
}

}  // namespace convolt::sim

using namespace convolt::sim;

CUresult cuCtxSynchronize() {
  return call(__func__, [&] {
    const Context& context = current_context();
    for (const auto& [handle, stream] : driver().streams.all) {
      if (stream->context == &context) forbid_synchronising(stream.get());
    }
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, [&] {
    require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags {}", flags);
    out(stream) = driver().streams.add(
        std::make_shared<Stream>(Stream{&current_context(), flags == CU_STREAM_DEFAULT}));
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call(__func__, [&] { driver().streams.remove(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, [&] { forbid_synchronising(stream_of(stream)), forbid_during_capture(); });
}

CUresult cuStreamQuery(CUstream stream) { return cuStreamSynchronize(stream); }

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned) {
  return call(__func__, [&] {
    Stream* stream = stream_of(handle);
    const Event& event = *objects().events[event_handle];
    if (!event.capture) {
      if (event.time && is_capturing(handle))
        invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                   "the event was recorded outside the capture");
      return;
    }
    require(!event.capture->ended, "the event was recorded in a capture that has ended");
    if (!stream)
      invalidate(*event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                 "a default stream cannot join a capture");
    if (stream->capture && stream->capture != event.capture)
      invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event belongs to another capture");
    stream->capture = event.capture;
    stream->behind.insert(event.behind.begin(), event.behind.end());
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call(__func__, [&] {
    out(status) = !is_capturing(handle)                     ? CU_STREAM_CAPTURE_STATUS_NONE
                  : stream_of(handle)->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                            : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                CUgraph* graph, const CUgraphNode** nodes, const CUgraphEdgeData** edges,
                                size_t* count) {
  const CUresult result = cuStreamIsCapturing(handle, status);
  if (result != CUDA_SUCCESS || *status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return result;
  return call(__func__, [&] {
    if (id || graph) fail(CUDA_ERROR_NOT_SUPPORTED, "only a capture's last node is simulated");
    static constexpr CUgraphEdgeData plain{};
    const CUgraphNode& last = stream_of(handle)->last_node;
    out(nodes) = &last;
    out(edges) = &plain;
    out(count) = last ? 1 : 0;
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    Stream* stream = stream_of(handle);
    if (!stream) fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a default stream cannot capture");
    if (stream->capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    stream->capture = std::make_shared<Capture>(Capture{{}, stream, mode, std::this_thread::get_id()});
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call(__func__, [&] {
    out(graph) = nullptr;
    if (!is_capturing(handle)) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    const Stream& stream = *stream_of(handle);
    const auto capture = stream.capture;
    if (capture->origin != &stream)
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began the capture");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != std::this_thread::get_id()) {
      fail(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    }
    const bool is_joined = stream.behind.size() == capture->graph.nodes.size();
    capture->ended = true;
    for (const auto& [key, member] : driver().streams.all) {
      if (member->capture == capture) *member = {member->context, member->blocking};
    }
    if (capture->invalidated)
      fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture");
    if (!is_joined) fail(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "work forked to another stream was not joined");
    *graph = objects().graphs.add(std::make_shared<Graph>(std::move(capture->graph)));
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, [&] { std::swap(out(mode), thread_mode); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, [&] {
    out(event) = objects().events.add(
        std::make_shared<Event>(Event{&current_context(), !(flags & CU_EVENT_DISABLE_TIMING)}));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, [&] { objects().events.remove(event); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return call(__func__, [&] {
    const Stream* stream = stream_of(stream_handle);
    Event& event = *objects().events[handle];
    if (event.context != &current_context())
      fail(CUDA_ERROR_INVALID_HANDLE, "the event belongs to another context");
    event.time = std::chrono::steady_clock::now();
    event.capture = stream ? stream->capture : nullptr;
    if (stream) event.behind = stream->behind;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, [&] { finished_event(event); });
}

CUresult cuEventQuery(CUevent event) { return cuEventSynchronize(event); }

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call(__func__, [&] {
    const Event &first = finished_event(start), &second = finished_event(end);
    if (!first.timed || !second.timed || !first.time || !second.time)
      fail(CUDA_ERROR_INVALID_HANDLE, "an event is untimed or was never recorded");
    out(milliseconds) = std::chrono::duration<float, std::milli>(*second.time - *first.time).count();
  });
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  return call(__func__, [&] {
    std::deque<Node>& all = objects().graphs[handle]->nodes;
    for (size_t i = 0; nodes && i < out(count); ++i)
      nodes[i] = i < all.size() ? reinterpret_cast<CUgraphNode>(&all[i]) : nullptr;
    out(count) = nodes ? std::min(*count, all.size()) : all.size();
  });
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return call(__func__, [&] { out(type) = out(reinterpret_cast<Node*>(node)).type; });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] { objects().graphs.remove(graph); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return call(__func__, [&] {
    current_context(), out(executable) = objects().executables.add(objects().graphs[graph]);
  });
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  return call(__func__, [&] {
    const auto& next = objects().graphs[graph];
    const bool matches = std::ranges::equal(objects().executables[executable]->nodes, next->nodes, {},
                                            &Node::type, &Node::type);
    out(info) = {matches ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
    if (!matches) fail(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "the graphs differ in their nodes");
    objects().executables.all[executable] = next;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, [&] { objects().executables.remove(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return call(__func__, [&] {
    if (is_capturing(stream))
      invalidate(*stream_of(stream)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                 "a graph cannot be launched into a capture");
    run_unlocked([graph = objects().executables[executable]] {
      for (const Node& node : graph->nodes) node.run();
    });
  });
}

// Streams, events and capture.
#include <algorithm>
#include <utility>

#include "tests/sim/driver/driver.hpp"

namespace convolt::sim {
namespace {

/// A stream holds no more work than this. Queueing more makes the host wait, as on hardware.
constexpr int deepest_queue = 1024;

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

[[noreturn]] void invalidate(Capture& capture, CUresult code, const char* why) {
  capture.invalidated = true;
  fail(code, why);
}

std::shared_ptr<Stream> new_stream(Context& context, bool blocking) {
  static unsigned long long ids = 0;
  std::erase_if(context.streams, [](const auto& stream) {
    return stream.use_count() == 1 && (!stream->last || stream->last->done);
  });
  return context.streams.emplace_back(std::make_shared<Stream>(Stream{&context, blocking, ++ids}));
}

bool is_default(CUstream handle) {
  return handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

Stream& stream_of(CUstream handle) {
  Context& context = current_context();
  if (!is_default(handle)) {
    Stream& stream = *driver().streams[handle];
    if (stream.context != &context) fail(CUDA_ERROR_INVALID_HANDLE, "the stream belongs to another context");
    return stream;
  }
  const bool is_legacy = handle != CU_STREAM_PER_THREAD;
  for (const auto& other : context.streams) {
    if (!is_legacy || !other->capture || !other->blocking) continue;
    invalidate(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
               "the legacy stream was used while a blocking stream captures");
  }
  auto& stream = is_legacy ? context.legacy : context.per_thread[std::this_thread::get_id()];
  if (!stream) stream = new_stream(context, true);
  return *stream;
}

void follow(Task& task, const std::shared_ptr<Task>& earlier) {
  if (!earlier || earlier->done) return;
  task.after.push_back(earlier);
  task.depth = std::max(task.depth, earlier->depth + 1);
}

/// The legacy stream and the blocking ones wait for each other.
std::shared_ptr<Task> add_task(Stream& stream, std::function<void()> work = {}) {
  Context& context = *stream.context;
  const auto task = std::make_shared<Task>(&context, std::move(work));
  follow(*task, stream.last);
  if (&stream == context.legacy.get()) {
    for (const auto& other : context.streams) {
      if (other->blocking && other != context.legacy) follow(*task, other->last);
    }
  } else if (stream.blocking && context.legacy) {
    follow(*task, context.legacy->last);
  }
  if (task->depth >= deepest_queue) wait_for(task);
  return stream.last = task;
}

const Event& uncaptured_event(CUevent handle) {
  current_context();
  const Event& event = *driver().events[handle];
  if (event.capture)
    invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
  return event;
}

/// Work is not ready when it is first asked about, and is the next time.
void poll(const std::shared_ptr<Task>& task) {
  forbid_during_capture();
  if (task && !task->done && !std::exchange(task->polled, true)) fail(CUDA_ERROR_NOT_READY, "");
  wait_for(task);
}

}  // namespace

std::shared_ptr<Task> end_of(Context& context) {
  auto end = std::make_shared<Task>(&context);
  for (const auto& stream : context.streams) follow(*end, stream->last);
  return end;
}

bool is_capturing(CUstream handle) { return stream_of(handle).capture != nullptr; }

void forbid_capturing(CUstream handle, const char* why) {
  if (is_capturing(handle))
    invalidate(*stream_of(handle).capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, why);
}

void enqueue(CUstream handle, Node node) {
  Stream& stream = stream_of(handle);
  if (!stream.capture) {
    add_task(stream, [node = std::move(node)] { run(node); });
    return;
  }
  if (stream.capture->invalidated)
    fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture");
  node.index = stream.capture->graph.nodes.size();
  node.after.assign(stream.behind.begin(), stream.behind.end());
  stream.behind.insert(node.index);
  stream.capture->graph.nodes.push_back(std::move(node));
}

void synchronize(CUstream handle) {
  forbid_capturing(handle, "a capturing stream cannot be synchronised");
  forbid_during_capture();
  Stream& stream = stream_of(handle);
  wait_for(&stream == stream.context->legacy.get() ? add_task(stream) : stream.last);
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

// In any thread and any mode, it ends every capture in the context.
CUresult cuCtxSynchronize() {
  return call(__func__, [&] {
    Context& context = current_context();
    ++driver().driver_counters.device_waits;
    bool broke_capture = false;
    for (const auto& stream : context.streams) {
      if (stream->capture) stream->capture->invalidated = broke_capture = true;
    }
    if (broke_capture) fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream of the device is capturing");
    wait_for(end_of(context));
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, [&] {
    require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags {}", flags);
    out(stream) = driver().streams.add(new_stream(current_context(), flags == CU_STREAM_DEFAULT));
    ++driver().driver_counters.streams;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call(__func__, [&] {
    driver().streams[stream]->capture = nullptr;
    driver().streams.remove(stream);
  });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return call(__func__, [&] {
    forbid_capturing(stream, "a capturing stream's id cannot be asked for");
    out(id) = stream_of(stream).id;
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return call(__func__, [&] {
    out(context) = reinterpret_cast<CUcontext>(is_default(stream) ? &current_context()
                                                                  : driver().streams[stream]->context);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, [&] { synchronize(stream); });
}

CUresult cuStreamQuery(CUstream stream) {
  return call(__func__, [&] {
    forbid_capturing(stream, "a capturing stream cannot be queried");
    poll(stream_of(stream).last);
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned) {
  return call(__func__, [&] {
    Stream& stream = stream_of(handle);
    const Event& event = *driver().events[event_handle];
    if (!event.capture) {
      if (event.mark && stream.capture)
        invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                   "the event was recorded outside the capture");
      if (event.mark) follow(*add_task(stream), event.mark);
      return;
    }
    require(!event.capture->ended, "the event was recorded in a capture that has ended");
    if (is_default(handle))
      invalidate(*event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                 "a default stream cannot join a capture");
    if (stream.capture && stream.capture != event.capture)
      invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event belongs to another capture");
    stream.capture = event.capture;
    stream.behind.insert(event.behind.begin(), event.behind.end());
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call(__func__, [&] {
    out(status) = !is_capturing(handle)                    ? CU_STREAM_CAPTURE_STATUS_NONE
                  : stream_of(handle).capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                           : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    Stream& stream = stream_of(handle);
    if (is_default(handle)) fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a default stream cannot capture");
    if (stream.capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    stream.capture = std::make_shared<Capture>(Capture{{}, &stream, mode, std::this_thread::get_id()});
    ++driver().driver_counters.captures;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call(__func__, [&] {
    out(graph) = nullptr;
    if (!is_capturing(handle)) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    const Stream& stream = stream_of(handle);
    const auto capture = stream.capture;
    if (capture->origin != &stream)
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began the capture");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != std::this_thread::get_id()) {
      fail(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    }
    const bool is_joined = stream.behind.size() == capture->graph.nodes.size();
    capture->ended = true;
    for (const auto& [key, member] : driver().streams.all) {
      if (member->capture != capture) continue;
      member->capture = nullptr;
      member->behind.clear();
    }
    if (capture->invalidated)
      fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture");
    if (!is_joined) fail(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "work forked to another stream was not joined");
    *graph = driver().graphs.add(std::make_shared<Graph>(std::move(capture->graph)));
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, [&] { std::swap(out(mode), thread_mode); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, [&] {
    out(event) = driver().events.add(
        std::make_shared<Event>(Event{&current_context(), !(flags & CU_EVENT_DISABLE_TIMING)}));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, [&] { driver().events.remove(event); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return call(__func__, [&] {
    Stream& stream = stream_of(stream_handle);
    Event& event = *driver().events[handle];
    if (event.context != &current_context())
      fail(CUDA_ERROR_INVALID_HANDLE, "the event belongs to another context");
    event.mark = stream.capture ? nullptr : add_task(stream);
    event.capture = stream.capture;
    event.behind = stream.behind;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, [&] {
    const auto mark = uncaptured_event(event).mark;
    forbid_during_capture();
    wait_for(mark);
  });
}

CUresult cuEventQuery(CUevent event) {
  return call(__func__, [&] { poll(uncaptured_event(event).mark); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call(__func__, [&] {
    const Event &first = uncaptured_event(start), &second = uncaptured_event(end);
    if (!first.timed || !second.timed || !first.mark || !second.mark)
      fail(CUDA_ERROR_INVALID_HANDLE, "an event is untimed or was never recorded");
    if (!first.mark->done || !second.mark->done) fail(CUDA_ERROR_NOT_READY, "an event was not waited for");
    out(milliseconds) =
        std::chrono::duration<float, std::milli>(second.mark->ended - first.mark->ended).count();
  });
}

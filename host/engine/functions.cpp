#include "convolt/functions.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/base/lru_cache.hpp"
#include "host/engine/scratch.hpp"
#include "host/graph/single_op.hpp"
#include "host/plan/arena.hpp"
#include "host/runtime/buffer.hpp"
#include "host/runtime/launcher.hpp"
#include "host/tune/choices.hpp"

namespace convolt {
namespace {

/// The inputs of a call, then its output.
using Tensors = std::span<const TensorRef* const>;

int alignment_of(const TensorRef& tensor) {
  return power_of_two_in(static_cast<Offset>(device_address(tensor.data)), chunk_bytes);
}

/// All that a call's program depends on, as bytes.
class Key {
 public:
  Key(Tensors tensors, int on_device) : device(on_device) {
    bytes.reserve(1024);
    add(device, std::ssize(tensors));
    for (const TensorRef* tensor : tensors) {
      add(tensor->shape, tensor->strides, static_cast<int>(tensor->dtype), alignment_of(*tensor));
    }
  }

  template <class... Values>
  void add(const Values&... values) {
    (append(values), ...);
  }

  int device;
  std::string bytes;

 private:
  void append(std::int64_t value) { bytes.append(reinterpret_cast<const char*>(&value), sizeof value); }
  void append(const Shape& values) {
    append(std::ssize(values));
    bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(std::int64_t));
  }
};

View view_of(const std::string& name, const TensorRef& tensor, const TensorRef& x) {
  if (tensor.strides.size() != tensor.shape.size())
    throw input_error("{} has shape {} and strides {}", name, to_string(tensor.shape),
                      to_string(tensor.strides));
  if (stored_as(tensor.dtype) != stored_as(x.dtype))
    throw input_error("{} is {}, and x is {}", name, to_string(tensor.dtype), to_string(x.dtype));
  if (alignment_of(tensor) < element_bytes(x.dtype))
    throw input_error("{} is not aligned to its elements", name);
  if (std::ranges::any_of(tensor.strides, [](std::int64_t stride) { return stride < 0; }))
    throw input_error("{} has a negative stride", name);
  return {tensor.shape, tensor.strides, stored_as(x.dtype), alignment_of(tensor)};
}

bool repeats_elements(const View& view) {
  Offset inner = 1;
  const std::vector<int> order = axis_order(view);
  for (auto axis = order.rbegin(); axis != order.rend() && element_count(view.shape) > 0; ++axis) {
    if (view.shape[*axis] > 1 && view.strides[*axis] < inner) return true;
    inner += (view.shape[*axis] - 1) * view.strides[*axis];
  }
  return false;
}

Program program_for(const Graph& graph, Tensors tensors, int device) {
  const TensorRef& x = *tensors.front();
  const Shape& needed = graph[graph.outputs[0].node].shape;
  if (tensors.back()->shape != needed)
    throw input_error("y must be {}, and is {}", to_string(needed), to_string(tensors.back()->shape));
  std::vector<View> inputs;
  inputs.reserve(graph.inputs.size());
  for (const Graph::Port& port : graph.inputs)
    inputs.push_back(view_of(port.name, *tensors[inputs.size()], x));
  const View y = view_of("y", *tensors.back(), x);
  if (repeats_elements(y))
    throw input_error("y has strides {}, under which some of its elements may share an address",
                      to_string(y.strides));
  const PlanOptions options{.dtype = x.dtype, .device = device_facts(device)};
  return make_program(graph, inputs, {&y, 1}, options, remembered_choices(options));
}

class Prepared {
 public:
  Prepared(const Graph& graph, Tensors tensors, int device)
      : device_(device),
        program_(program_for(graph, tensors, device)),
        launcher_(program_, device_),
        counters_at_(round_up(program_.arena.bytes, arena_alignment)),
        scratch_bytes_(counters_at_ + 4 * program_.counters) {
    memory_.buffers.resize(program_.buffers.size());
    for (const auto* ports : {&program_.inputs, &program_.outputs}) {
      for (const Port& port : *ports) {
        extents_.push_back(
            {port.name, nullptr,
             port.bytes() == 0 ? 0 : View{port.shape, port.strides}.span() * element_bytes(port.dtype)});
      }
    }
    extents_.push_back({"the scratch memory", nullptr, scratch_bytes_});
  }

  void run(Tensors tensors, Stream stream, const ScratchAllocator& allocate) {
    const Scratch scratch(scratch_bytes_, allocate, device_, stream);
    extents_.back().begin = scratch.data();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      extents_[i].begin = memory_.buffers[i] = static_cast<char*>(tensors[i]->data);
      if (!tensors[i]->data && extents_[i].bytes > 0)
        throw input_error("{} is a null pointer", extents_[i].name);
    }
    require_apart(extents_, tensors.size() - 1);

    const DeviceScope scope(device_);
    const StreamUse use(extents_, stream, device_);
    memory_.place_arena(program_, scratch.data());
    memory_.counters = reinterpret_cast<unsigned*>(scratch.data() + counters_at_);
    if (program_.counters > 0)
      CONVOLT_CUDA(cuMemsetD32Async, device_address(memory_.counters), 0, program_.counters, stream);
    launcher_.enqueue(memory_, stream);
  }

 private:
  int device_;
  Program program_;
  Launcher launcher_;
  Offset counters_at_;
  Offset scratch_bytes_;
  Memory memory_;
  std::vector<Extent> extents_;  ///< Of the tensors, then the scratch memory.
};

template <class MakeGraph>
void run(const Key& key, Tensors tensors, Stream stream, const ScratchAllocator& scratch,
         const MakeGraph& make_graph) {
  // Each thread has its own, so a call waits for no other.
  thread_local LruCache<std::string, Prepared> known(512);
  known.get(key.bytes, [&] { return Prepared(make_graph(), tensors, key.device); })
      .run(tensors, stream, scratch);
}

TensorSpec output_of(const Graph& graph, const TensorSpec& x) {
  const bool channels_last = x.shape.size() > 2 && x.strides.size() == x.shape.size() && x.strides[1] == 1 &&
                             x.strides != tensor_spec(x.shape).strides;
  return tensor_spec(graph[graph.outputs[0].node].shape, x.dtype, channels_last ? nhwc : nchw);
}

Tensor allocating_conv(const TensorRef& x, const TensorRef& w, const TensorRef* bias,
                       const ConvOptions& options, Stream stream) {
  Tensor y(conv_output(x, w.shape, options), common_device({{"x", &x}, {"w", &w}, {"bias", bias}}, stream));
  conv_into(y, x, w, bias, options, stream);
  return y;
}

}  // namespace

TensorSpec conv_output(const TensorSpec& x, const Shape& w, const ConvOptions& options) {
  return output_of(conv_graph(x.shape, w, false, options), x);
}

TensorSpec pool_output(const TensorSpec& x, const PoolOptions& options) {
  return output_of(pool_graph(x.shape, options), x);
}

void conv_into(const TensorRef& y, const TensorRef& x, const TensorRef& w, const TensorRef* bias,
               const ConvOptions& options, Stream stream, const ScratchAllocator& scratch) {
  const TensorRef* const all[] = {&x, &w, bias ? bias : &y, &y};
  const Tensors tensors(all, bias ? 4 : 3);
  Key key(tensors, common_device({{"x", &x}, {"w", &w}, {"bias", bias}, {"y", &y}}, stream));
  const auto& [stride, padding, dilation, groups, same_padding, transposed, output_padding, relu] = options;
  key.add(stride.values, padding.values, dilation.values, groups, same_padding, transposed,
          output_padding.values, relu);
  run(key, tensors, stream, scratch, [&] {
    Graph graph = conv_graph(x.shape, w.shape, bias != nullptr, options);
    if (bias && bias->shape != graph[graph.inputs[2].node].shape) {
      throw input_error("bias must be {}, and is {}", to_string(graph[graph.inputs[2].node].shape),
                        to_string(bias->shape));
    }
    return graph;
  });
}

void pool_into(const TensorRef& y, const TensorRef& x, const PoolOptions& options, Stream stream,
               const ScratchAllocator& scratch) {
  const TensorRef* const tensors[] = {&x, &y};
  Key key(tensors, common_device({{"x", &x}, {"y", &y}}, stream));
  const auto& [kind, kernel, stride, padding, dilation, ceil_mode, count_include_pad, divisor, output_size] =
      options;
  key.add(static_cast<int>(kind), kernel.values, stride.values, padding.values, dilation.values, ceil_mode,
          count_include_pad, divisor, output_size.values);
  run(key, tensors, stream, scratch, [&] { return pool_graph(x.shape, options); });
}

Tensor conv(const TensorRef& x, const TensorRef& w, const ConvOptions& options, Stream stream) {
  return allocating_conv(x, w, nullptr, options, stream);
}

Tensor conv(const TensorRef& x, const TensorRef& w, const TensorRef& bias, const ConvOptions& options,
            Stream stream) {
  return allocating_conv(x, w, &bias, options, stream);
}

Tensor pool(const TensorRef& x, const PoolOptions& options, Stream stream) {
  Tensor y(pool_output(x, options), common_device({{"x", &x}}, stream));
  pool_into(y, x, options, stream);
  return y;
}

}  // namespace convolt

#include "host/compare/cudnn_graph.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "host/graph/single_op.hpp"

namespace convolt::cudnn {
namespace {

constexpr std::int64_t x_id = 'x';
constexpr std::int64_t w_id = 'w';
constexpr std::int64_t y_id = 'y';
/// A promise about every pointer. Those of a Testbed are aligned to 256 bytes.
constexpr std::int64_t alignment = 32;

Descriptor tensor(const Layer& layer, const TensorSpec& spec, std::int64_t id) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, layer.type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, spec.shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, spec.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment)
      .finalize();
}

Descriptor convolution(const Layer& layer, const Descriptor& x, const Descriptor& w, const Descriptor& y) {
  const Descriptor window =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::int64_t{std::ssize(layer.kernel)})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, layer.pad_begin)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, layer.pad_end)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, layer.dilation)
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, layer.stride)
          .finalize();
  if (layer.transposed) {
    return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, y)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, w)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, x)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, window)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_TYPE_FLOAT, 1.F)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, CUDNN_TYPE_FLOAT, 0.F)
        .finalize();
  }
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.F)
      .finalize();
}

std::vector<cudnnFraction_t> fractions(const Shape& numbers) {
  std::vector<cudnnFraction_t> result;
  for (const std::int64_t number : numbers) result.push_back({number, 1});
  return result;
}

Descriptor pooling(const Layer& layer, const Descriptor& x, const Descriptor& y) {
  const bool is_max = layer.pool_mode == op::Pool::Mode::max;
  const cudnnResampleMode_t average = layer.pool_mode == op::Pool::Mode::average_inside
                                          ? CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING
                                          : CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING;
  const Descriptor window =
      Descriptor(CUDNN_BACKEND_RESAMPLE_DESCRIPTOR)
          .set(CUDNN_ATTR_RESAMPLE_MODE, CUDNN_TYPE_RESAMPLE_MODE, is_max ? CUDNN_RESAMPLE_MAXPOOL : average)
          .set(CUDNN_ATTR_RESAMPLE_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN)
          .set(CUDNN_ATTR_RESAMPLE_PADDING_MODE, CUDNN_TYPE_PADDING_MODE,
               is_max ? CUDNN_NEG_INF_PAD : CUDNN_ZERO_PAD)
          .set(CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::int64_t{std::ssize(layer.kernel)})
          .set(CUDNN_ATTR_RESAMPLE_WINDOW_DIMS, CUDNN_TYPE_FRACTION, fractions(layer.kernel))
          .set(CUDNN_ATTR_RESAMPLE_PRE_PADDINGS, CUDNN_TYPE_FRACTION, fractions(layer.pad_begin))
          .set(CUDNN_ATTR_RESAMPLE_POST_PADDINGS, CUDNN_TYPE_FRACTION, fractions(layer.pad_end))
          .set(CUDNN_ATTR_RESAMPLE_STRIDES, CUDNN_TYPE_FRACTION, fractions(layer.stride))
          .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC, x)
      .set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC, y)
      .set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_ALPHA, CUDNN_TYPE_DOUBLE, 1.0)
      .set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_BETA, CUDNN_TYPE_DOUBLE, 0.0)
      .set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC, window)
      .finalize();
}

/// A compute type of FLOAT still allows TF32, so true f32 means no tensor cores. PyTorch draws the same line.
bool narrows(const Layer& layer, const Descriptor& engine) {
  const auto notes = engine.get<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) > 0 ||
         (layer.x.dtype == f32 && !layer.is_pool() &&
          std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0);
}

std::string name_of(const Descriptor& config, const Descriptor& engine) {
  std::vector<std::string> knobs;
  for (const Descriptor& knob : config.parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                             CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    const auto type =
        knob.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE).at(0);
    const auto value = knob.get<std::int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64).at(0);
    knobs.push_back(fmt::format(" k{}={}", static_cast<int>(type), value));
  }
  std::ranges::sort(knobs);
  std::string name = fmt::format(
      "engine {}", engine.get<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64).at(0));
  for (const std::string& knob : knobs) name += knob;
  return name;
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  cudnnBackendDescriptor_t created = nullptr;
  CONVOLT_CUDNN(cudnnBackendCreateDescriptor, type, &created);
  state_->raw.reset(created, CONVOLT_SYMBOL(library(), cudnnBackendDestroyDescriptor));
}

Descriptor& Descriptor::set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                  std::int64_t count, const void* values) {
  CONVOLT_CUDNN(cudnnBackendSetAttribute, raw(), name, type, count, values);
  return *this;
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Descriptor& part) {
  state_->needs.push_back(part);
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.raw());
}

Descriptor& Descriptor::finalize() {
  CONVOLT_CUDNN(cudnnBackendFinalize, raw());
  return *this;
}

std::int64_t Descriptor::get_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                   std::int64_t most, void* values) const {
  std::int64_t count = 0;
  CONVOLT_CUDNN(cudnnBackendGetAttribute, raw(), name, type, most, &count, values);
  return most == 0 ? count : std::min(count, most);
}

std::int64_t Descriptor::count(cudnnBackendAttributeName_t name) const {
  return get_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
}

std::vector<Descriptor> Descriptor::parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                          std::int64_t most) const {
  std::vector<Descriptor> parts;
  std::vector<cudnnBackendDescriptor_t> raws(most);
  for (cudnnBackendDescriptor_t& each : raws) {
    each = parts.emplace_back(type).raw();
    parts.back().state_->needs.push_back(*this);
  }
  if (most > 0)
    parts.erase(
        parts.begin() + get_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void*>(raws.data())),
        parts.end());
  return parts;
}

Descriptor operation_graph(const Layer& layer, Layout filter_layout, cudnnHandle_t handle) {
  const Descriptor x = tensor(layer, layer.x, x_id);
  const Descriptor y = tensor(layer, layer.y, y_id);
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS,
            layer.is_pool() ? pooling(layer, x, y)
                            : convolution(layer, x, tensor(layer, layer.filter(filter_layout), w_id), y));
  if (handle) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  return graph.finalize();
}

Descriptor variant_pack(const void* x, const void* w, void* y, void* workspace) {
  std::vector ids{x_id, y_id, w_id};
  std::vector<const void*> pointers{x, y, w};
  if (!w) ids.pop_back(), pointers.pop_back();
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .finalize();
}

std::vector<Config> configs_of(const Layer& layer, const Descriptor& graph, cudnnBackendHeurMode_t heuristic,
                               const Target& target) {
  Descriptor advice(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  advice.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, heuristic);
  if (const auto* description = std::get_if<Descriptor>(&target))
    advice.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *description);
  advice.finalize();
  std::vector<Config> configs;
  for (const Descriptor& config :
       advice.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                    advice.count(CUDNN_ATTR_ENGINEHEUR_RESULTS))) {
    const Descriptor engine =
        config.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
    if (narrows(layer, engine)) continue;
    const auto notes = engine.get<cudnnBackendBehaviorNote_t>(
        CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
    configs.push_back({config, name_of(config, engine),
                       std::ranges::count(notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0});
  }
  return configs;
}

Descriptor execution_plan(const Config& config, const Target& target) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config.descriptor);
  if (const auto* description = std::get_if<Descriptor>(&target)) {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *description);
  } else {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, std::get<cudnnHandle_t>(target));
  }
  return plan.finalize();
}

std::string missing_engines(const Target& target) {
  // Engines of both kinds serve these on every architecture.
  const Shape x{1, 64, 8, 8};
  const std::array layers{Layer(only_operation(pool_graph(x, {.kernel = 2}), f16, nhwc)),
                          Layer(only_operation(conv_graph(x, {64, 64, 3, 3}, false, {}), f16, nhwc))};
  const auto* handle = std::get_if<cudnnHandle_t>(&target);
  const auto lack_of = [&](bool compiles) {
    std::string reason = "its heuristics offer none";
    for (const Layer& layer : layers) {
      try {
        const Descriptor graph = operation_graph(layer, nhwc, handle ? *handle : nullptr);
        for (const Config& config : configs_of(layer, graph, CUDNN_HEUR_MODE_A, target)) {
          if (config.compiles != compiles) continue;
          execution_plan(config, target);
          return std::string();
        }
      } catch (const MachineError& error) {
        reason = error.what();
      }
    }
    return fmt::format(
        "cuDNN has lost its {} engines, so it is not at its best: {}; CUDNN_LOGLEVEL_DBG=2 with "
        "CUDNN_LOGDEST_DBG=stderr says why",
        compiles ? "run-time compiled" : "precompiled", reason);
  };
  const std::string precompiled = lack_of(false);
  return precompiled.empty() ? lack_of(true) : precompiled;
}

Runnable graph_runnable(const Stage& stage, const Descriptor& plan) {
  stage.require_workspace(
      plan.get<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64).at(0));
  return [stage, plan](const RunArgs& run_args) {
    const Descriptor pointers =
        variant_pack(run_args.x, stage.filters[run_args.copy], run_args.y, stage.workspace.data());
    CONVOLT_CUDNN(cudnnBackendExecute, stage.on(run_args), plan.raw(), pointers.raw());
  };
}

}  // namespace convolt::cudnn

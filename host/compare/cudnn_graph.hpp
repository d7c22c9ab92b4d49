// cuDNN's graph API, through the backend's descriptors.
#pragma once

#include "host/compare/cudnn_layer.hpp"

namespace convolt::cudnn {

/// Copies share the descriptor, which keeps alive those that it was given.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class Value>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const Value& value) {
    return set_array(name, type, 1, static_cast<const void*>(&value));
  }
  template <class Value>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const std::vector<Value>& values) {
    return set_array(name, type, std::ssize(values), static_cast<const void*>(values.data()));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part);
  Descriptor& finalize();

  /// Up to `most` values.
  template <class Value>
  std::vector<Value> get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                         std::int64_t most = 1) const {
    std::vector<Value> values(most);
    values.resize(get_array(name, type, most, values.data()));
    return values;
  }
  /// Up to `most` descriptors of a type.
  std::vector<Descriptor> parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                std::int64_t most) const;
  /// An upper bound on how many `parts` there are.
  std::int64_t count(cudnnBackendAttributeName_t name) const;

  cudnnBackendDescriptor_t raw() const { return state_->raw.get(); }

 private:
  struct State {
    std::vector<Descriptor> needs;  ///< Before `raw`, so that they are destroyed after it.
    std::shared_ptr<void> raw;
  };

  Descriptor& set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                        std::int64_t count, const void* values);
  std::int64_t get_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                         std::int64_t most, void* values) const;

  std::shared_ptr<State> state_;
};

/// The GPU that plans are made for: a real one, or cuDNN's description of one, for which they cannot be run.
using Target = std::variant<cudnnHandle_t, Descriptor>;

/// With no handle it needs no GPU, and cuDNN still checks every shape. Throws MachineError if it objects.
Descriptor operation_graph(const Layer& layer, Layout filter_layout, cudnnHandle_t handle = nullptr);

/// The pointers of one run.
Descriptor variant_pack(const void* x, const void* w, void* y, void* workspace);

/// An engine with its knobs set.
struct Config {
  Descriptor descriptor;
  std::string name;
  bool compiles = false;  ///< Making its plan runs a compiler.
};

inline constexpr std::array heuristics{CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK};

/// What a heuristic proposes for a layer's graph, less those that compute in a narrower type than the
/// layer's.
std::vector<Config> configs_of(const Layer& layer, const Descriptor& graph, cudnnBackendHeurMode_t heuristic,
                               const Target& target);

/// Throws MachineError if cuDNN cannot make it.
Descriptor execution_plan(const Config& config, const Target& target);
/// Throws MachineError if the plan needs more workspace than the stage has.
Runnable graph_runnable(const Stage& stage, const Descriptor& plan);

/// cuDNN drops engines with no error if a part of it, or of NVRTC or the driver, is missing. This says which
/// kind it has lost, precompiled or compiled on demand, or nothing.
std::string missing_engines(const Target& target);

}  // namespace convolt::cudnn

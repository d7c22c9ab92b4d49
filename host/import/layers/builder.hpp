// The one way from a front end into a trace: the C++ builder, the source reader and PyTorch all use it.
#pragma once

#include "host/import/layers/catalog.hpp"

namespace convolt::layers {

/// Each application is a row of the summary. A result is a tensor, or a tuple of them.
class Builder {
 public:
  explicit Builder(Tracer& tracer) : tracer_(tracer) {}

  Tracer& tracer() const { return tracer_; }

  Value apply(const BoundLayer& layer, const Place& place, std::vector<Argument> inputs);

  /// A function or tensor method of PyTorch's. It is Unsupported if the catalogue lacks it or this form of
  /// it, or if its results do not have the `expected` shapes, where any are given.
  Value call(std::string_view function, const Place& place, std::vector<Argument> given,
             const std::vector<Sizes>& expected = {});

  /// An operation that the catalogue has no rule for, with results of these shapes. It gives a tuple.
  Value call_without_rule(const Place& place, const std::vector<Argument>& given,
                          const std::vector<Sizes>& shapes);

  /// A row's name for a function: "relu" within `scope`, then "relu_1".
  std::string name_for(std::string_view scope, std::string_view function);

  /// A tensor that leaves the network. Throws InputError for another value.
  Traced traced(const Value& value) { return traced_in(tracer_, value); }

  /// Counts those of a model's `weights` that no layer has read.
  void count_idle(std::span<const Slot> weights);

 private:
  Value row(const Place& place, const std::function<Value()>& body);

  Tracer& tracer_;
  std::unordered_map<std::string, int> uses_;
};

}  // namespace convolt::layers

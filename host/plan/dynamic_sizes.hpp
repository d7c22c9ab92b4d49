// Sorts the input sizes of a network into classes, by a rule that looks at nothing but the sizes.
//
// The batch and the spatial axes vary, unless the model states them and the input agrees. A class spans a
// factor of four in the product of the axes that vary. Small maps are also told apart by their own size, and
// those whose sides are multiples of 8 from the others, since they allow wider accesses.
#pragma once

#include "convolt/network.hpp"
#include "host/base/lru_cache.hpp"
#include "host/plan/plan.hpp"
#include "host/plan/size_class.hpp"

namespace convolt {

/// Threads may share it.
class DynamicSizes {
 public:
  using Shapes = std::vector<Shape>;

  /// Stands for a size in the shapes of a Key.
  static constexpr Offset varying = -1;
  static constexpr Offset smooth_multiple = 8;

  struct Key {
    Shapes fixed;
    int total = 0;    ///< The magnitude of the product of all that vary,
    int spatial = 0;  ///< and that without the batch.
    bool is_smooth = false;

    auto operator<=>(const Key&) const = default;
  };

  struct Class {
    std::shared_ptr<const SizeClass> sizes;  ///< Null if the network does not take the twins' sizes.
    Shapes typical;
    Offset step = 1;  ///< The least by which a side can grow.
  };

  DynamicSizes(Network network, PlanOptions options);

  /// Null if these sizes have kernels of their own: they are the model's, or it takes no others.
  std::shared_ptr<const SizeClass> class_of(const Shapes& inputs) const;

  /// The inputs, with `varying` for the sizes that may vary.
  Shapes fixed_sizes(const Shapes& inputs) const;
  /// Those of the sizes from `least` to `most`.
  static std::vector<Key> keys_between(const Shapes& fixed, const Shapes& least, const Shapes& most);
  Class find(const Key& key) const;
  /// Nothing if the network does not take these sizes.
  std::optional<Graph> graph_at(const Shapes& inputs) const;
  const Network& network() const { return network_; }

 private:
  Class make(const Key& key) const;

  Network network_;
  PlanOptions options_;
  mutable std::mutex mutex_;
  mutable LruCache<Key, Class> classes_{128};
};

/// What `Model` would plan for a plan's inputs, if that is not the plan's own program.
std::optional<Program> program_of_class(const Plan& plan, const PlanOptions& options);

/// `sizes`, with `change(input, axis)` on the axes that vary.
DynamicSizes::Shapes with_varying(const DynamicSizes::Shapes& fixed, DynamicSizes::Shapes sizes,
                                  const std::function<Offset(std::size_t, std::size_t)>& change);

}  // namespace convolt

#include "host/runtime/choices.hpp"

#include <fmt/core.h>

#include "host/families/view.hpp"
#include "host/runtime/cache.hpp"

namespace convolt {
namespace {

/// With one channel or one pixel the two layouts are the same memory, and must find the same entry.
Layout settled(const Shape& shape, Layout layout) {
  return layer_layout({shape, dense_strides(shape, axis_order(static_cast<int>(shape.size()), layout))})
      .value_or(layout);
}

std::string key_of(const PlanOptions& options, Operation operation) {
  operation.x_layout = settled(operation.x, operation.x_layout);
  operation.y_layout = settled(operation.y, operation.y_layout);
  return fmt::format("{} with {} multiprocessors, preferring [{}]: {}", options.device.value().name,
                     options.device->multiprocessors, options.family, to_string(operation));
}

}  // namespace

bool remember_choice(const PlanOptions& options, const Operation& operation, std::string_view candidate) {
  return cache_write(Shelf::tuning, key_of(options, operation), candidate);
}

Chooser remembered_choices(const PlanOptions& options) {
  return [options](const Operation& operation) {
    return cache_read(Shelf::tuning, key_of(options, operation)).value_or("");
  };
}

}  // namespace convolt

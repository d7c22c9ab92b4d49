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

std::string key_of(const DeviceFacts& device, Operation operation) {
  operation.x_layout = settled(operation.x, operation.x_layout);
  operation.y_layout = settled(operation.y, operation.y_layout);
  return fmt::format("{} with {} multiprocessors: {}", device.name, device.multiprocessors,
                     to_string(operation));
}

}  // namespace

bool remember_choice(const DeviceFacts& device, const Operation& operation, std::string_view candidate) {
  return cache_write(Shelf::tuning, key_of(device, operation), candidate);
}

Chooser remembered_choices(const DeviceFacts& device) {
  return [device](const Operation& operation) {
    return cache_read(Shelf::tuning, key_of(device, operation)).value_or("");
  };
}

}  // namespace convolt

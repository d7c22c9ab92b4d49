#include "host/reference/element.hpp"

#include <cmath>
#include <vector>

namespace convolt {
namespace {

using Index = std::int64_t;

/// A tap, and the position of the input under it.
struct Contact {
  Index tap = 0;
  Index input = 0;
};

struct Contacts {
  std::vector<Contact> inside;
  Index with_padding = 0;
};

Contacts axis_contacts(const Operation& operation, int which, Index output) {
  const Index length = spatial_extents(operation.x)[which];
  Contacts contacts;
  if (operation.pool() && operation.pool()->adaptive) {
    const Index outputs = spatial_extents(operation.y)[which];
    for (Index input = output * length / outputs; input * outputs < (output + 1) * length; ++input) {
      contacts.inside.push_back({0, input});
      ++contacts.with_padding;
    }
    return contacts;
  }
  const Axis axis = std::visit([&](const auto& op) { return op.window[which]; }, operation.op);
  for (Index tap = 0; tap < axis.kernel; ++tap) {
    Index input = output * axis.stride + tap * axis.dilation - axis.pad_begin;
    if (operation.conv() && operation.conv()->transposed) {
      const Index spread = output + axis.pad_begin - tap * axis.dilation;
      if (spread % axis.stride != 0) continue;
      input = spread / axis.stride;
    }
    if (input >= 0 && input < length) contacts.inside.push_back({tap, input});
    if (input < length + axis.pad_end) ++contacts.with_padding;
  }
  return contacts;
}

/// The contacts over all three axes, as row-major indices into the kernel and the image.
Contacts window_contacts(const Operation& operation, const Extents& position) {
  Contacts all{{Contact{}}, 1};
  for (int axis = 0; axis < 3; ++axis) {
    const Contacts along = axis_contacts(operation, axis, position[axis]);
    const Index kernel = spatial_extents(operation.w)[axis];
    const Index length = spatial_extents(operation.x)[axis];
    std::vector<Contact> product;
    product.reserve(all.inside.size() * along.inside.size());
    for (const Contact& outer : all.inside) {
      for (const Contact& inner : along.inside) {
        product.push_back({outer.tap * kernel + inner.tap, outer.input * length + inner.input});
      }
    }
    all = {std::move(product), all.with_padding * along.with_padding};
  }
  return all;
}

Index plane_of(const Shape& shape) {
  const auto [depth, height, width] = spatial_extents(shape);
  return depth * height * width;
}

void add_term(Exact& sum, float x, float w) {
  const double term = static_cast<double>(x) * w;
  sum.value += term;
  sum.magnitude += std::abs(term);
  sum.running += static_cast<float>(term);
}

Exact convolve(const Operation& operation, const float* image, const float* w, Index channel,
               const Contacts& contacts) {
  const op::Conv& conv = *operation.conv();
  const Index ins = operation.x[1] / conv.groups;
  const Index outs = operation.y[1] / conv.groups;
  const Index plane = plane_of(operation.x);
  const Index taps = plane_of(operation.w);
  Exact sum;
  for (Index i = 0; i < ins; ++i) {
    const Index in = channel / outs * ins + i;
    const Index filter = conv.transposed ? in * outs + channel % outs : channel * ins + i;
    for (const auto [tap, input] : contacts.inside)
      add_term(sum, image[in * plane + input], w[filter * taps + tap]);
  }
  return sum;
}

Exact maximum(const float* plane, const Contacts& contacts) {
  float most = -HUGE_VALF;
  for (const Contact& contact : contacts.inside) {
    if (plane[contact.input] > most || std::isnan(plane[contact.input])) most = plane[contact.input];
  }
  return {most, 0, most};
}

Exact average(const op::Pool& pool, const float* plane, const Contacts& contacts) {
  Exact sum;
  for (const Contact& contact : contacts.inside) add_term(sum, plane[contact.input], 1);
  const Index counted =
      pool.mode == op::Pool::Mode::average_inside ? std::ssize(contacts.inside) : contacts.with_padding;
  const auto divisor = static_cast<double>(pool.divisor != 0 ? pool.divisor : counted);
  return {sum.value / divisor, sum.magnitude / std::abs(divisor), sum.running / static_cast<float>(divisor)};
}

}  // namespace

Exact exact_element(const Operation& operation, const float* x, const float* w, Index flat_output_index) {
  Index rest = flat_output_index;
  Extents position{};
  for (int axis = 2; axis >= 0; --axis) {
    position[axis] = rest % spatial_extents(operation.y)[axis];
    rest /= spatial_extents(operation.y)[axis];
  }
  const Index channel = rest % operation.y[1];
  const float* image = x + rest / operation.y[1] * operation.x[1] * plane_of(operation.x);
  const Contacts contacts = window_contacts(operation, position);
  if (operation.conv()) return convolve(operation, image, w, channel, contacts);
  const float* plane = image + channel * plane_of(operation.x);
  const op::Pool& pool = *operation.pool();
  return pool.mode == op::Pool::Mode::max ? maximum(plane, contacts) : average(pool, plane, contacts);
}

}  // namespace convolt

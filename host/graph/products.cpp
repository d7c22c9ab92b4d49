#include "host/graph/products.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"

namespace convolt::emit {
namespace {

/// With M, N or K below this, a tensor core's tile and the packed B operand would be mostly padding.
constexpr int least_gemm_side = 8;

Traced transpose(Tracer& tracer, const Traced& x) { return move_axis(tracer, x, x.rank() - 1, x.rank() - 2); }

Traced upright(Tracer& tracer, const Factor& x) {
  return x.transposed ? transpose(tracer, x.stored) : x.stored;
}

Traced flipped(Tracer& tracer, const Factor& x) {
  return x.transposed ? x.stored : transpose(tracer, x.stored);
}

Sizes sizes_of(const Traced& x, const std::vector<int>& axes) {
  Sizes sizes;
  for (const int axis : axes) sizes.push_back(x.shape[axis]);
  return sizes;
}

std::vector<int> joined_axes(std::initializer_list<std::vector<int>> parts) {
  std::vector<int> all;
  for (const std::vector<int>& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

/// Of a [..., M, K] and b [..., K, N], on ordinary cores.
Traced sum_of_products(Tracer& tracer, const Traced& a, const Traced& b) {
  const int sum_axis = std::max(a.rank(), b.rank()) - 1;
  const Traced sums = map(tracer, apply(Fn::sum_over, operand(0) * operand(1)),
                          {unsqueeze(tracer, a, a.rank()), unsqueeze(tracer, b, b.rank() - 2)}, {sum_axis});
  tracer.count_mult_adds(product(sums.shape) * a.shape.back());
  return squeeze(tracer, sums, sum_axis);
}

/// The same as one linear layer, with a group for each pair of matrices. A batch axis that only `a` has joins
/// M, and one that only `b` has joins N, so that nothing is repeated.
Traced grouped_product(Tracer& tracer, const Traced& left, const Traced& right) {
  const int rank = std::max(left.rank(), right.rank());
  const auto with_rank = [&](const Traced& x) {
    Sizes shape = x.shape;
    shape.insert(shape.begin(), rank - x.rank(), 1);
    return reshape(tracer, x, std::move(shape));
  };
  const Traced a = with_rank(left);
  const Traced b = with_rank(right);
  std::vector<int> m_axes;
  std::vector<int> group_axes;
  std::vector<int> n_axes;
  for (int axis = 0; axis < rank - 2; ++axis) {
    const bool is_shared = a.shape[axis] == b.shape[axis];
    // The general form checks what is in doubt, and names what does not broadcast.
    if (!is_shared && a.shape[axis] != 1 && b.shape[axis] != 1) return sum_of_products(tracer, left, right);
    (is_shared ? group_axes : a.shape[axis] == 1 ? n_axes : m_axes).push_back(axis);
  }
  const std::vector<int> m_order = joined_axes({m_axes, {rank - 2}});
  const std::vector<int> n_order = joined_axes({n_axes, {rank - 1}});
  const Size m = product(sizes_of(a, m_order));
  const Size n = product(sizes_of(b, n_order));
  const Size groups = product(sizes_of(a, group_axes));
  const Size k = a.shape.back();
  const auto is_long = [](const Size& side) { return side.known() && side.number() >= least_gemm_side; };
  if (!is_long(m) || !is_long(n) || !is_long(k) || !groups.known() || groups == 0)
    return sum_of_products(tracer, left, right);

  const Traced x = permute(tracer, a, joined_axes({m_order, group_axes, n_axes, {rank - 1}}));
  const Traced w = permute(tracer, b, joined_axes({group_axes, n_order, m_axes, {rank - 2}}));
  const Traced rows = reshape(tracer, x, {m, groups * k});
  const Traced y = conv(tracer, rows, reshape(tracer, w, {groups * n, k}), {.groups = groups});

  const std::vector<int> order = joined_axes({m_order, group_axes, n_order});
  Sizes shape;
  std::vector<int> back(rank);
  for (const int axis : order) {
    back[axis] = static_cast<int>(shape.size());
    shape.push_back((std::ranges::count(n_order, axis) > 0 ? b : a).shape[axis]);
  }
  return permute(tracer, reshape(tracer, y, std::move(shape)), back);
}

Traced multiply(Tracer& tracer, const Factor& a, const Factor& b) {
  const Size& columns = a.stored.shape[a.stored.rank() - (a.transposed ? 2 : 1)];
  const Size& rows = b.stored.shape[b.stored.rank() - (b.transposed ? 1 : 2)];
  if (!tracer.assume_equal(columns, rows)) {
    throw input_error("{} and {} cannot be multiplied: {} columns meet {} rows", to_string(a.stored.shape),
                      to_string(b.stored.shape), to_string(columns), to_string(rows));
  }
  const auto is_weight = [](const Factor& x) { return x.constant && x.stored.rank() == 2; };
  if (is_weight(a) && !is_weight(b)) {
    const Traced x = flipped(tracer, b);
    return transpose(tracer, linear(tracer, x, upright(tracer, a)));
  }
  const Traced x = upright(tracer, a);
  if (is_weight(b)) return linear(tracer, x, flipped(tracer, b));
  return grouped_product(tracer, x, upright(tracer, b));
}

}  // namespace

Traced matmul(Tracer& tracer, Factor a, Factor b) {
  if (a.stored.rank() == 0 || b.stored.rank() == 0) throw input_error("a scalar is not a matrix");
  const bool a_is_vector = a.stored.rank() == 1;
  const bool b_is_vector = b.stored.rank() == 1;
  if (a_is_vector) a = {unsqueeze(tracer, a.stored, 0), false, a.constant};
  if (b_is_vector) b = {unsqueeze(tracer, b.stored, 0), true, b.constant};
  Traced y = multiply(tracer, a, b);
  if (a_is_vector) y = squeeze(tracer, y, y.rank() - 2);
  return b_is_vector ? squeeze(tracer, y, y.rank() - 1) : y;
}

}  // namespace convolt::emit

#include "host/families/gemm.hpp"

namespace convolt {

double share_inside(const Problem& problem) {
  const int outer = lesser(3 - problem.layer.rank, 2);
  const AxisConfig& axis = problem.layer.axes[outer];
  if (!axis.clipped || axis.kernel == 1) return 1;
  const auto length = static_cast<double>(problem.args.in[outer].value);
  return 1 - lesser(0.6, axis.pad * (axis.kernel + 1.0) / (2.0 * axis.kernel * length));
}

std::span<const int> split_counts(const DeviceFacts& device, Offset tiles, double most) {
  static constexpr int counts[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32};
  const double limit = std::min(most, 3.0 * device.multiprocessors / static_cast<double>(tiles));
  return {counts, std::ranges::upper_bound(counts, greater(limit, 1.0))};
}

void add_split_k(Call& call, const Work& work, int accumulators) {
  if (work.splits == 1) return;
  call.blocks = call.counters = work.blocks / work.splits;
  call.blocks_y = work.splits;
  call.workspace_bytes = work.blocks * accumulators * bytes_of(Storage::f32);
}

void count_split_k(Work& work, int accumulators) {
  if (work.splits == 1) return;
  const int bytes = accumulators * bytes_of(Storage::f32);
  work.epilogue.stored_bytes += bytes;
  work.epilogue.loaded_bytes += bytes;
  work.epilogue.reductions = 1;
  work.epilogue.reduced_bytes = work.splits * bytes;
}

void count_mmas(Counts& counts, Math math, double products, double operand_registers, int chain) {
  counts.mmas += products * (math == Math::tf32x3 ? 3 : 1);
  if (math != Math::tf32x3) return;
  counts.split_operands += operand_registers;
  counts.arithmetic += products * 4 / chain;
}

int instructions_in(const StaticExpression& expression) {
  int count = 1;
  for (const auto& [fn, a, b, c] : std::span(expression.steps, expression.length)) {
    const bool is_library_call = fn == Fn::pow || (fn >= Fn::sqrt && fn <= Fn::atanh);
    count += arity(fn) == 0                                 ? 0
             : fn == Fn::fast_normal_cdf || is_library_call ? 12
             : is_approximation(fn)                         ? 3
                                                            : 1;
  }
  return count;
}

void count_stores(Counts& counts, const LayerConfig& layer, double outputs, int vector) {
  const double stores = outputs / vector / warp_size;
  counts.stores += stores;
  counts.global_loads += stores * layer.epilogue.operand_count;
  counts.arithmetic += outputs / warp_size * instructions_in(layer.epilogue.expression);
  counts.stored_bytes += outputs * bytes_of(layer.y.type);
}

}  // namespace convolt

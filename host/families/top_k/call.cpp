#include "cuda/kernels/top_k/config.hpp"
#include "host/families/glue.hpp"

namespace convolt {

Call top_k_call(const Region& region) {
  const auto& top = std::get<op::TopK>(region.operators.at(0).op);
  const std::vector<View> operands = region.operands();
  const View& candidates = operands.empty() ? region.x() : operands[0];
  const auto strides = [](const View& view) { return TopKArgs::Strides{view.strides[0], view.strides[1]}; };
  const TopKConfig config{region.x().type, top.chunk, top.largest, !operands.empty()};
  const TopKArgs args{.chunks = region.y().shape[1] / top.k,
                      .x = strides(region.x()),
                      .candidates = strides(candidates),
                      .y = strides(region.y()),
                      .columns = static_cast<int>(candidates.shape[1]),
                      .k = top.k};
  return make_call("top_k", "TopK", config, args, region.y().shape[0] * args.chunks.value);
}

}  // namespace convolt

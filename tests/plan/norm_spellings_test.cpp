#include <fmt/core.h>

#include "host/plan/rewrites.hpp"
#include "tests/plan/graphs.hpp"

namespace convolt::test {
namespace {

TEST(NormSpellings, EachIsOneMapWithItsScaleShiftAndActivation) {
  struct Kind {
    const char* rows;
    const char* axes;
    const char* back;
  };
  for (const Kind& kind : {Kind{"y", "1", "n"},
                           {"y", "(2, 3)", "n"},
                           {"y.reshape(2, 4, -1)", "2", "n.reshape(2, 8, 3, 5)"},
                           {"y.reshape(2, 4, 2, 3, 5)", "(2, 3, 4)", "n.reshape(2, 8, 3, 5)"},
                           {"y.permute(0, 2, 3, 1)", "3", "n.permute(0, 3, 1, 2)"}}) {
    for (const char* norm :
         {"(r - m) / (((r - m) ** 2).mean(a, True) + 1e-5).sqrt()",
          "(r - m) * torch.rsqrt(((r * r).mean(a, True) - m * m).relu() + 1e-5)", "r * s + (0.5 - m * s)",
          "r * ((r ** 2).mean(a, True) + 1e-6) ** -0.5",
          "(r - r.mean(a).reshape(m.shape)) / ((r * r).mean(a).reshape(m.shape) + 1).sqrt()"}) {
      const std::string source = fmt::format(
          "class Net(nn.Module):\n  def __init__(self):\n    self.conv = nn.Conv2d(8, 8, 1, bias=False)\n"
          "    self.affine = nn.BatchNorm2d(8)\n  def forward(self, x):\n    y = self.conv(x)\n    r = {}\n  "
          "  a = {}\n"
          "    m = r.mean(a, True)\n    s = torch.rsqrt(((r - m) ** 2).mean(a, True) + 1e-5)\n    n = {}\n"
          "    return F.silu(self.affine({}))",
          kind.rows, kind.axes, norm, kind.back);
      const Graph graph = graph_of(source, {2, 8, 3, 5});
      Costs costs({});
      const Graph after = rewrite(graph, nchw, costs);
      EXPECT_EQ(count<op::Map>(after) + count<op::Pool>(after), 1) << source;
      EXPECT_TRUE(same_results(graph, after, 1e-5)) << source;
    }
  }
}

}  // namespace
}  // namespace convolt::test

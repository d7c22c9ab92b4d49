#include <set>

#include "host/compare/cases.hpp"
#include "host/compare/floor.hpp"
#include "host/graph/demand.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

const std::string header =
    "class,name,op,batch,c,size,k,kernel,stride,padding,dilation,groups,output_padding\n";

TEST(Suite, Has396CasesWhoseClassesTakeTurns) {
  const std::vector<Case> cases = cases_of(load_suite(source_path("bench/layers.csv")));
  ASSERT_EQ(cases.size(), 396U);
  std::set<std::string> kinds;
  for (const Case& each : std::span(cases).first(11)) kinds.insert(each.kind);
  EXPECT_EQ(kinds.size(), 11U);
}

TEST(Suite, SelectsByFilterModeAndBatch) {
  const std::vector<Case> cases =
      cases_of(load_suite(source_path("bench/layers.csv")),
               {{"transposed/dcgan.r"}, {{bf16, nhwc}}, {3, Selection::listed, 3}});
  ASSERT_EQ(cases.size(), 2U);
  EXPECT_EQ(cases[0].operation,
            conv_operation({3, 64, 32, 32}, {64, 3, 4, 4},
                           {.stride = {2, 2}, .padding = 1, .transposed = true}, bf16, nhwc));
  EXPECT_EQ(cases[1].batch(), 64);
  EXPECT_EQ(cases[1].mode(), "bf16-nhwc");
}

TEST(Suite, ReadsWhatSpreadsheetsSave) {
  const Operation expected = conv_operation({2, 4, 9, 9}, {8, 4, 3, 3}, {}, f32, nchw);
  for (const char* text : {
           "name,batch,c,size,k,kernel\n\"a, \"\"b\"\"\",2,4,9x9,8,3x3",
           "sep=;\r\nMy layers;;\r\n;;\r\nName;Batch;C;Size;K;Kernel\r\n\"a, "
           "\"\"b\"\"\";2,00;4;9X9;8;3\r\n;;;;;\r\n",
           "kernel\tk\tsize\tc\tbatch\t name\t\r3x3\t8.0\t9x9\t4\t2\ta, \"b\"\u00a0\t\r# the end\r",
       }) {
    const std::vector<SuiteLayer> layers = parse_suite(text);
    ASSERT_EQ(layers.size(), 1U) << text;
    EXPECT_EQ(layers[0].name, "a, \"b\"");
    EXPECT_EQ(layers[0].operation(layers[0].x[0], {}), expected) << text;
  }
}

TEST(Suite, NamesTheLineAndTheCause) {
  const auto row = [](const std::string& text) { return [text] { parse_suite(header + "\n" + text); }; };
  EXPECT_TRUE(throws(row("a,b,conv,1,4,\"4,096\",8,3,1,0,1,1,0"), {"line 3", "size", "4,096"}));
  EXPECT_TRUE(throws(row("a,b,conv,1,4,4.000,8,3,1,0,1,1,0"), {"size", "plain digits"}));
  EXPECT_TRUE(throws(row("a,b,conv,1,4,4,096,8,3,1,0,1,1,0"), {"14 cells"}));
  EXPECT_TRUE(throws(row("a,b,conv,1,4,9,8,3,,0,1,1,0"), {"'stride' is empty"}));
  EXPECT_TRUE(throws(row("a,b,conv,1,4,9,9,3,1,0,1,2,0"), {"groups (2)", "k (9)"}));
  EXPECT_TRUE(throws(row("a,b,conv,1,4,2,8,3,1,0,1,1,0"), {"line 3", "conv"}));
  EXPECT_TRUE(throws(row("a,b,lstm,1,4,9,8,3,1,0,1,1,0"), {"lstm", "max_pool"}));
  EXPECT_TRUE(throws(row("a,\"b"), {"line 3", "quote"}));
  EXPECT_TRUE(throws(row(""), {"no layers"}));
  EXPECT_TRUE(throws([] { parse_suite("name,c,size,k,kernel,strides\na,4,9,8,3,2"); }, {"'strides'"}));
  EXPECT_TRUE(throws([] { parse_suite(std::string("n\0a\0", 4)); }, {"UTF-8"}));
}

TEST(Floor, CountsOnlyWhatWindowsTouch) {
  // Every second pixel of every second row.
  const Demand strided = demand_of(conv_operation({1, 4, 8, 8}, {6, 4, 1, 1}, {.stride = 2}, f16, nchw));
  EXPECT_EQ(strided.bytes, 2 * (4 * 16 + 24 + 6 * 16));
  EXPECT_EQ(strided.multiply_adds, 16 * 24);
  // Only the middle tap ever leaves the padding.
  const Demand dilated =
      demand_of(conv_operation({2, 1, 5}, {1, 1, 3}, {.padding = 5, .dilation = 5}, f32, nchw));
  EXPECT_EQ(dilated.bytes, 4 * (10 + 1 + 10));
  EXPECT_EQ(dilated.multiply_adds, 10);
  // Of 3 inputs with 4 taps each, the first and the last fall in what the padding cuts off.
  const Operation up =
      conv_operation({1, 1, 3}, {1, 1, 4}, {.stride = 2, .padding = 1, .transposed = true}, f32, nchw);
  EXPECT_EQ(demand_of(up).multiply_adds, 10);

  EXPECT_DOUBLE_EQ((Ceilings{1, 26, 100}.floor_us(up)), 1 + 4 * (3 + 4 + 6) / 26.0);
  EXPECT_DOUBLE_EQ((Ceilings{1, 26, 2}.floor_us(up)), 1 + 10 * 6 / 2.0);
}

}  // namespace
}  // namespace convolt::test

#pragma once

#include <nlohmann/json.hpp>

#include "host/io/file.hpp"
#include "tests/cli/digits.hpp"

namespace convolt::test {

using nlohmann::json;
using Words = std::vector<std::string>;

/// A small suite, with a cache of the tests' own so that the simulator's tuning reaches no other test.
class SmallSuite : public testing::Test {
 protected:
  SmallSuite() {
    write_file(suite,
               "class,name,op,batch,c,size,k,kernel\n"
               "pool,\"a \"\"pool\"\", \xe9\",max_pool,2,8,4x4,8,2\n"
               "dense,conv,conv,2,8,4x4,8,3\n");
  }

  static json json_in(const std::filesystem::path& file) { return json::parse(read_file(file)); }

  static std::string cache() {
    static const ScratchFolder shared;
    return "CONVOLT_CACHE_DIR=" + shared.path().string();
  }

  const ScratchFolder folder;
  const std::string suite = folder / "my suite.csv";
};

}  // namespace convolt::test

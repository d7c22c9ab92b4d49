// Runs the `convolt` command on the digit example.
#pragma once

#include <algorithm>

#include "convolt/files.hpp"
#include "tests/support/files.hpp"
#include "tests/support/kernels.hpp"
#include "tests/support/process.hpp"

namespace convolt::test {

inline Result has(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << part << "' is not in: " << text;
}

inline Result fails(const Outcome& outcome, int status, const std::string& cause) {
  if (outcome.status != status)
    return testing::AssertionFailure() << "it exits with " << outcome.status << ": " << outcome.err;
  return has(outcome.err, cause);
}

class DigitsCommand : public testing::Test {
 protected:
  std::vector<std::string> arguments(const std::vector<std::string>& more) const {
    std::vector<std::string> all{"run", model, "--weights", weights, "--input", input, "--output", output};
    all.insert(all.end(), more.begin(), more.end());
    return all;
  }

  Outcome digits(const std::vector<std::string>& more, std::vector<std::string> environment = {}) const {
    return run_convolt(arguments(more), std::move(environment));
  }

  /// It removes the output, so that the next run must write its own.
  Result gives_logits(const Outcome& outcome) const {
    if (outcome.status != 0) return testing::AssertionFailure() << outcome.err;
    const HostTensor y = load_npy(output);
    std::filesystem::remove(output);
    return is_close(y, load_npy(source_path("examples/digits/drawn_logits.npy")), 1e-6);
  }

  const ScratchFolder folder;
  std::string model = source_path("examples/digits/net.txt");
  std::string weights = source_path("examples/digits/weights.safetensors");
  std::string input = source_path("examples/digits/drawn.npy");
  std::string output = folder / "résultat final.npy";
};

}  // namespace convolt::test

#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace convolt::test {

struct Command {
  std::vector<std::string> words;        ///< The program and its arguments. No shell reads them.
  std::vector<std::string> environment;  ///< NAME=VALUE, on top of this process's own.
  std::string input;
};

struct Outcome {
  int status = 0;  ///< 128 plus its number, for a signal.
  std::string out;
  std::string err;
};

Outcome run(const Command& command);

/// A file of the build, such as "convolt" or "sim", found from where this program lies.
std::filesystem::path built_path(const std::string& relative);

/// Runs the `convolt` command.
Outcome run_convolt(std::vector<std::string> arguments, std::vector<std::string> environment = {},
                    std::string input = {});

}  // namespace convolt::test

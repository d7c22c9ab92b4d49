#include "tests/support/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <system_error>

#include "host/io/file.hpp"
#include "tests/support/files.hpp"

namespace convolt::test {

Outcome run(const Command& command) {
  const ScratchFolder folder;
  write_file(folder / "0", command.input);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (int number = 0; number < 3; ++number) {
    posix_spawn_file_actions_addopen(&files, number, (folder / std::to_string(number)).c_str(),
                                     O_RDWR | O_CREAT, 0600);
  }
  std::vector<std::string> words{"env"};
  words.insert(words.end(), command.environment.begin(), command.environment.end());
  words.insert(words.end(), command.words.begin(), command.words.end());
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();

  pid_t child = 0;
  const int error = posix_spawnp(&child, "env", &files, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw std::system_error(error, std::generic_category(), command.words.at(0));
  int status = 0;
  waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), read_file(folder / "1"),
          read_file(folder / "2")};
}

std::filesystem::path built_path(const std::string& relative) {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / relative;
}

Outcome run_convolt(std::vector<std::string> arguments, std::vector<std::string> environment,
                    std::string input) {
  arguments.insert(arguments.begin(), built_path("convolt"));
  return run({std::move(arguments), std::move(environment), std::move(input)});
}

}  // namespace convolt::test

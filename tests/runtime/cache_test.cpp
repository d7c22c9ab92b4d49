#include "host/runtime/cache.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "host/io/file.hpp"
#include "tests/support/runtime.hpp"

namespace convolt::test {
namespace {

namespace fs = std::filesystem;

class Cache : public testing::Test {
 protected:
  fs::path entry(std::string_view key) const { return folder.path() / "kernels" / digest(key); }

  const ScratchCache folder;
};

/// Gives the child's wait status.
int in_child(const std::function<int()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body());
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

void limit_file_size(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_FSIZE, &limit);
}

TEST_F(Cache, KeepsWhatIsWrittenAndIsPrivate) {
  EXPECT_FALSE(cache_read(CacheSection::kernels, "a"));
  ASSERT_TRUE(cache_write(CacheSection::kernels, "a", "first"));
  EXPECT_EQ(cache_read(CacheSection::kernels, "a"), "first");
  EXPECT_FALSE(cache_read(CacheSection::tuning, "a"));
  EXPECT_EQ(fs::status(folder / "kernels").permissions(), fs::perms::owner_all);
}

TEST_F(Cache, DamageIsAMiss) {
  cache_write(CacheSection::kernels, "a", "the value");
  cache_write(CacheSection::kernels, "b", "another");
  const std::string whole = read_file(entry("a"));
  for (const std::string& damaged : {std::string(), whole.substr(0, 9), whole.substr(0, whole.size() - 1),
                                     whole + "!", read_file(entry("b"))}) {
    write_file(entry("a"), damaged);
    EXPECT_FALSE(cache_read(CacheSection::kernels, "a"));
  }
}

TEST_F(Cache, AWriterThatDiesOrFindsTheDiskFullLeavesTheOldEntry) {
  cache_write(CacheSection::kernels, "a", "old");
  const std::string large(1 << 20, 'x');
  // Passing the limit on a file's size kills a process in mid-write, or fails the write if that is ignored.
  const int killed = in_child([&] {
    limit_file_size(4096);
    return cache_write(CacheSection::kernels, "a", large);
  });
  EXPECT_TRUE(WIFSIGNALED(killed));
  EXPECT_EQ(in_child([&] {
              std::signal(SIGXFSZ, SIG_IGN);
              limit_file_size(4096);
              return cache_write(CacheSection::kernels, "a", large);
            }),
            0);
  EXPECT_EQ(cache_read(CacheSection::kernels, "a"), "old");
  trim_cache(0);
  EXPECT_TRUE(fs::is_empty(folder / "kernels"));
}

TEST_F(Cache, TrimmingDropsTheOldestKernelsAndNothingElse) {
  cache_write(CacheSection::tuning, "choice", "kept");
  for (const char* key : {"old", "new"}) cache_write(CacheSection::kernels, key, std::string(1000, 'x'));
  fs::last_write_time(entry("old"), fs::last_write_time(entry("old")) - std::chrono::hours(1));
  const fs::path stranger = folder / "kernels/a file of the user's own, with a long name.txt";
  write_file(stranger, std::string(5000, 'x'));
  trim_cache(1500);
  EXPECT_FALSE(cache_read(CacheSection::kernels, "old"));
  EXPECT_TRUE(cache_read(CacheSection::kernels, "new"));
  EXPECT_TRUE(cache_read(CacheSection::tuning, "choice"));
  EXPECT_TRUE(fs::exists(stranger));
}

TEST_F(Cache, TunedChoicesAreBoundedToo) {
  cache_write(CacheSection::tuning, "huge", std::string(17 << 20, 'x'));
  trim_cache();
  EXPECT_FALSE(cache_read(CacheSection::tuning, "huge"));
}

}  // namespace
}  // namespace convolt::test

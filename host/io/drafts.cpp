#include "host/io/drafts.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <set>

namespace convolt {
namespace {

/// Null until signals are watched, and never freed, since one may come while the process exits.
std::set<std::string>* drafts = nullptr;
std::atomic_flag in_use;

/// A handler cannot take a mutex. It can spin, as a thread that has the lock handles no signal.
void lock() {
  while (in_use.test_and_set()) {
  }
}

class Guard {
 public:
  Guard() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &blocked_before_);
    lock();
  }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard() {
    in_use.clear();
    pthread_sigmask(SIG_SETMASK, &blocked_before_, nullptr);
  }

 private:
  sigset_t blocked_before_{};
};

/// It keeps the lock, so that no other thread starts a draft.
void remove_drafts_and_end(int number) {
  lock();
  for (const std::string& path : *drafts) unlink(path.c_str());
  std::signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(number);
  // A container's first process is immune to that.
  _exit(128 + number);
}

}  // namespace

std::FILE* create_draft(const std::string& path) {
  const auto create = [&] { return std::fopen(path.c_str(), "wxe"); };
  if (!drafts) return create();
  const Guard guard;
  drafts->insert(path);
  return create();
}

void forget_draft(const std::string& path) {
  if (!drafts) return;
  const Guard guard;
  drafts->erase(path);
}

void remove_drafts_on_signals() {
  drafts = new std::set<std::string>;
  struct sigaction action{};
  action.sa_handler = remove_drafts_and_end;
  sigfillset(&action.sa_mask);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU, SIGXFSZ}) {
    // One that is ignored, as under nohup, stays so.
    if (struct sigaction old{}; sigaction(number, nullptr, &old) == 0 && old.sa_handler == SIG_DFL)
      sigaction(number, &action, nullptr);
  }
}

}  // namespace convolt

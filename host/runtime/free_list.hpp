#pragma once

#include <list>
#include <mutex>

namespace convolt {

/// Objects that are costly to make, which threads borrow one at a time. It grows to the most ever in use.
template <class T>
class FreeList {
 public:
  /// Has the object that was given back last, or else the one from `make`. It must not outlive the list.
  class Lease {
   public:
    template <class Make>
    Lease(FreeList& list, const Make& make) : list_(list) {
      {
        const std::lock_guard lock(list.mutex_);
        if (!list.free_.empty()) held_.splice(held_.end(), list.free_, list.free_.begin());
      }
      if (held_.empty()) held_.push_back(make());
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() {
      const std::lock_guard lock(list_.mutex_);
      list_.free_.splice(list_.free_.begin(), held_);
    }

    T* operator->() { return &held_.front(); }

   private:
    FreeList& list_;
    std::list<T> held_;
  };

 private:
  std::mutex mutex_;
  std::list<T> free_;
};

}  // namespace convolt

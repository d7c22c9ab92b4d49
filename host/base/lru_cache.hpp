#pragma once

#include <list>
#include <map>

namespace convolt {

/// Keeps the values that were used last. They never move, and need not be able to. It has no lock.
template <class Key, class Value>
class LruCache {
 public:
  struct Entry {
    template <class Make>
    Entry(const Key& of, const Make& make) : key(of), value(make()) {}

    Key key;
    Value value;
  };

  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}
  LruCache(const LruCache&) = delete;
  LruCache& operator=(const LruCache&) = delete;

  /// Null if the key has no value. Else this counts as a use.
  Value* find(const Key& key) {
    const auto known = index_.find(key);
    if (known == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, known->second);
    return &entries_.front().value;
  }

  /// The key's value, from `make()` if there is none yet. If that throws, nothing changes.
  template <class Make>
  Value& get(const Key& key, const Make& make) {
    if (!find(key)) {
      entries_.emplace_front(key, make);
      index_.emplace(key, entries_.begin());
      if (entries_.size() > capacity_) {
        index_.erase(entries_.back().key);
        entries_.pop_back();
      }
    }
    return entries_.front().value;
  }

  /// The last used first.
  const std::list<Entry>& entries() const { return entries_; }

 private:
  std::size_t capacity_;
  std::list<Entry> entries_;
  std::map<Key, typename std::list<Entry>::iterator> index_;
};

}  // namespace convolt

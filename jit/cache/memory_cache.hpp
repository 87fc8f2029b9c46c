#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace shapejit::cache {

/// Shares values by key and keeps the most recently used, up to a limit on the sum of their
/// bytes(). Keys are compared in full. Thread-safe.
template <class Value, class Hash = std::hash<std::string>>
class MemoryCache {
 public:
  using Pointer = std::shared_ptr<const Value>;

  explicit MemoryCache(std::size_t limit) : limit_(limit) {}

  /// The first caller of a key runs `build`, outside the lock; the others wait for its value or its
  /// exception. A failure is not remembered.
  template <class Build>
  Pointer get_or_build(const std::string& key, const Build& build) {
    std::unique_lock lock(mutex_);
    if (const auto found = slots_.find(key); found != slots_.end()) {
      const Slot slot = found->second;
      if (slot.place != ready_.end()) ready_.splice(ready_.begin(), ready_, slot.place);
      lock.unlock();
      return slot.value.get();
    }
    std::promise<Pointer> promise;
    slots_.emplace(key, Slot{promise.get_future().share(), ready_.end()});
    lock.unlock();

    Pointer value;
    try {
      value = build();
    } catch (...) {
      lock.lock();
      slots_.erase(key);
      promise.set_exception(std::current_exception());
      throw;
    }
    promise.set_value(value);
    admit(key, value);
    return value;
  }

  /// Drops the key's value, unless it is still being built.
  void forget(const std::string& key) {
    std::list<Ready> evicted;
    const std::scoped_lock lock(mutex_);
    const auto found = slots_.find(key);
    if (found != slots_.end() && found->second.place != ready_.end())
      evict(found->second.place, evicted);
  }

 private:
  struct Ready {
    std::string key;
    Pointer value;
  };
  struct Slot {
    std::shared_future<Pointer> value;
    typename std::list<Ready>::iterator place;  // The end while the value is being built.
  };

  void admit(const std::string& key, const Pointer& value) {
    std::list<Ready> evicted;
    const std::scoped_lock lock(mutex_);
    if (value->bytes() > limit_) {
      slots_.erase(key);
      return;
    }
    slots_.at(key).place = ready_.insert(ready_.begin(), {key, value});
    bytes_ += value->bytes();
    while (bytes_ > limit_) evict(std::prev(ready_.end()), evicted);
  }

  /// `evicted` is to outlive the lock: unloading code can be slow.
  void evict(typename std::list<Ready>::iterator place, std::list<Ready>& evicted) {
    bytes_ -= place->value->bytes();
    slots_.erase(place->key);
    evicted.splice(evicted.end(), ready_, place);
  }

  std::size_t limit_;
  std::mutex mutex_;
  std::unordered_map<std::string, Slot, Hash> slots_;
  std::list<Ready> ready_;  // Most recently used first.
  std::size_t bytes_ = 0;
};

}  // namespace shapejit::cache

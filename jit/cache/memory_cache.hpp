#pragma once

#include <exception>
#include <future>
#include <map>
#include <unordered_map>

#include "jit/cache/hash.hpp"
#include "jit/cache/shortcuts.hpp"

namespace shapejit::cache {

/// Shares values by key and keeps the most recently used, up to a limit on the sum of their
/// bytes(). Keys are compared in full. Thread-safe, and usable in a forked child.
template <class Value, class Hash = Hasher>
class MemoryCache {
 public:
  using Pointer = std::shared_ptr<const Value>;

  struct Usage {
    std::size_t bytes;
    std::uint64_t evictions, shortcut_hits;
  };

  explicit MemoryCache(std::size_t limit) : limit_(limit) {}

  /// Null unless this thread has added the shortcut, and its value is still here.
  Pointer follow(std::string_view shortcut) {
    return shortcuts_.follow(shortcut, clock_.load(std::memory_order_relaxed));
  }

  /// Gives the key's value another name, which goes when the value does.
  void add_shortcut(std::string_view shortcut, const std::string& key) {
    Evicted evicted;
    const std::scoped_lock lock(mutex_);
    const auto found = ready_.find(key);
    if (found == ready_.end()) return;
    Ready& ready = found->second;
    if (shortcuts_.add(shortcut, ready.value, ready.last_use, ready.shortcuts))
      charge(ready, shortcut.size() + Ways::kBytesOfEach, evicted);
  }

  /// Never waits for a build.
  Pointer find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    return use(key);
  }

  /// The first caller of a key runs `build`, outside the lock; the others wait for its value or its
  /// exception. A failure is not remembered.
  template <class Build>
  Pointer get_or_build(const std::string& key, const Build& build) {
    std::unique_lock lock(mutex_);
    if (Pointer value = use(key)) return value;
    Pending& pending = pending_[key];
    if (pending.value.valid() && pending.generation == fork_generation()) {
      const std::shared_future<Pointer> awaited = pending.value;
      lock.unlock();
      return awaited.get();
    }
    std::promise<Pointer> promise;
    pending = {promise.get_future().share(), fork_generation()};
    lock.unlock();

    const auto end_wait = [&] {
      lock.lock();
      pending_.erase(key);
      lock.unlock();
    };
    try {
      const Pointer value = insert(key, build());
      end_wait();
      promise.set_value(value);
      return value;
    } catch (...) {
      end_wait();
      promise.set_exception(std::current_exception());
      throw;
    }
  }

  /// Returns the key's value, which is the given one unless there was one already.
  Pointer insert(const std::string& key, const Pointer& value) {
    Evicted evicted;
    const std::scoped_lock lock(mutex_);
    if (Pointer earlier = use(key)) return earlier;
    admit(key, value, evicted);
    return value;
  }

  /// A build of the key that is under way will not take the value's place. Null only removes.
  void replace(const std::string& key, const Pointer& value) {
    Evicted evicted;
    const std::scoped_lock lock(mutex_);
    if (ready_.contains(key)) remove(key, evicted);
    if (value) admit(key, value, evicted);
  }

  Usage usage() {
    const std::scoped_lock lock(mutex_);
    return {bytes_, evictions_, shortcuts_.hits()};
  }

 private:
  using Ways = Shortcuts<Value, Hash>;
  /// Declared before a lock so as to outlive it: unloading code is slow, and takes other locks.
  using Evicted = std::vector<Pointer>;
  using Queue = std::multimap<std::uint64_t, const std::string*>;

  struct Ready {
    Pointer value;
    std::size_t bytes = 0;
    Ways::Clock last_use = 0;
    Queue::iterator place;  // At an earlier use, perhaps: a hit only sets `last_use`.
    std::vector<typename Ways::Place> shortcuts;
  };

  struct Pending {
    std::shared_future<Pointer> value;
    unsigned generation = 0;
  };

  /// Leaves the clock one further, so that a hit by shortcut counts as later.
  std::uint64_t tick() { return clock_.fetch_add(2, std::memory_order_relaxed) + 1; }

  Pointer use(const std::string& key) {
    const auto found = ready_.find(key);
    if (found == ready_.end()) return nullptr;
    found->second.last_use = tick();
    return found->second.value;
  }

  void admit(const std::string& key, const Pointer& value, Evicted& evicted) {
    if (value->bytes() > limit_) return;
    auto& [own_key, ready] = *ready_.try_emplace(key).first;
    ready.value = value;
    ready.last_use = tick();
    ready.place = queue_.emplace(ready.last_use, &own_key);
    charge(ready, value->bytes(), evicted);
  }

  void charge(Ready& charged, std::size_t bytes, Evicted& evicted) {
    charged.bytes += bytes;
    bytes_ += bytes;
    while (bytes_ > limit_) {
      const auto [queued_at, key] = *queue_.begin();
      Ready& ready = ready_.at(*key);
      if (const std::uint64_t last_use = ready.last_use; last_use > queued_at) {
        queue_.erase(std::exchange(ready.place, queue_.emplace(last_use, key)));
      } else {
        remove(*key, evicted);
        ++evictions_;
      }
    }
  }

  void remove(const std::string& key, Evicted& evicted) {
    const auto found = ready_.find(key);
    Ready& ready = found->second;
    evicted.push_back(ready.value);
    for (const auto& place : ready.shortcuts) shortcuts_.remove(place, ready.last_use);
    bytes_ -= ready.bytes;
    queue_.erase(ready.place);
    ready_.erase(found);
  }

  std::size_t limit_;
  ForkSafeMutex mutex_;
  std::unordered_map<std::string, Ready, Hash> ready_;
  std::unordered_map<std::string, Pending, Hash> pending_;
  Queue queue_;  // Of the keys in `ready_`, the least recently used first.
  std::size_t bytes_ = 0;
  std::uint64_t evictions_ = 0;
  alignas(64) Ways::Clock clock_ = 0;
  Ways shortcuts_;
};

}  // namespace shapejit::cache

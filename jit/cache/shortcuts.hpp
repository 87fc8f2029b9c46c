#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "jit/fork.hpp"

namespace shapejit::cache {

/// The way to a cached value for one thread's repeated requests.
///
/// Threads are dealt to lanes, each with its own lock, table and reference counts. So threads that
/// ask for the same value write to no common cache line.
template <class Value, class Hash>
class Shortcuts {
 public:
  using Pointer = std::shared_ptr<const Value>;
  using Clock = std::atomic<std::uint64_t>;

  /// Enough to find a shortcut again, and to remove it.
  struct Place {
    std::size_t lane, hash;
  };

  /// On a hit, brings the value's clock up to `now`.
  Pointer follow(std::string_view name, std::uint64_t now) {
    const std::size_t hash = Hash()(name);
    Lane& lane = lanes_[own_lane()];
    const std::scoped_lock lock(lane.mutex);
    const Shortcut* found = lane.find(hash, name);
    if (found == nullptr) return nullptr;
    ++lane.hits;
    if (found->last_use->load(std::memory_order_relaxed) < now)
      found->last_use->store(now, std::memory_order_relaxed);
    return found->value;
  }

  /// Appends to `places`, unless the calling thread's lane has the name already. `last_use` must
  /// live until remove().
  bool add(std::string_view name, const Pointer& value, Clock& last_use,
           std::vector<Place>& places) {
    const Place place{own_lane(), Hash()(name)};
    Lane& lane = lanes_[place.lane];
    const std::scoped_lock lock(lane.mutex);
    if (lane.find(place.hash, name) != nullptr) return false;
    places.push_back(place);
    const auto counted_apart = std::make_shared<const Holder>(value);
    lane.insert({place.hash, std::string(name), {counted_apart, value.get()}, &last_use});
    return true;
  }

  /// The caller must hold a reference to the value, so that it is not destroyed under the lock.
  void remove(const Place& place, const Clock& last_use) {
    Lane& lane = lanes_[place.lane];
    const std::scoped_lock lock(lane.mutex);
    lane.size -= std::erase_if(lane.bucket(place.hash), [&](const Shortcut& shortcut) {
      return shortcut.last_use == &last_use;
    });
  }

  std::uint64_t hits() {
    std::uint64_t sum = 0;
    for (Lane& lane : lanes_) {
      const std::scoped_lock lock(lane.mutex);
      sum += lane.hits;
    }
    return sum;
  }

  /// What a shortcut takes besides its name.
  static constexpr std::size_t kBytesOfEach = 384;

 private:
  static constexpr std::size_t kLanes = 32;
  static constexpr std::size_t kCacheLine = 64;

  struct alignas(kCacheLine) Holder {
    explicit Holder(Pointer held) : value(std::move(held)) {}
    Pointer value;
  };

  struct Shortcut {
    std::size_t hash;
    std::string name;
    Pointer value;
    Clock* last_use;
  };

  /// Not a std::unordered_map, whose division by a prime would be a third of a hit's time.
  struct alignas(kCacheLine) Lane {
    std::vector<Shortcut>& bucket(std::size_t hash) { return buckets[hash & (buckets.size() - 1)]; }

    const Shortcut* find(std::size_t hash, std::string_view name) {
      if (size == 0) return nullptr;
      for (const Shortcut& shortcut : bucket(hash)) {
        if (shortcut.hash == hash && shortcut.name == name) return &shortcut;
      }
      return nullptr;
    }

    void insert(Shortcut added) {
      if (size == buckets.size()) {
        auto old = std::exchange(buckets, decltype(buckets)(std::max<std::size_t>(2 * size, 16)));
        for (auto& chain : old) {
          for (Shortcut& shortcut : chain) bucket(shortcut.hash).push_back(std::move(shortcut));
        }
      }
      bucket(added.hash).push_back(std::move(added));
      ++size;
    }

    ForkSafeMutex mutex;
    std::vector<std::vector<Shortcut>> buckets;
    std::size_t size = 0;
    std::uint64_t hits = 0;
  };

  static std::size_t own_lane() {
    static std::atomic<std::size_t> dealt = 0;
    thread_local std::size_t lane = kLanes;
    if (lane == kLanes) lane = dealt++ % kLanes;
    return lane;
  }

  std::array<Lane, kLanes> lanes_;
};

}  // namespace shapejit::cache

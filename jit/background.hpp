#pragma once

#include <cstddef>
#include <deque>
#include <functional>

#include "jit/fork.hpp"

namespace shapejit {

/// Runs jobs on at most a given number of threads, which live only while there is work. Jobs must
/// not throw.
class Background {
 public:
  using Job = std::function<void()>;

  Background(int most_threads, std::size_t most_offers)
      : most_threads_(most_threads), most_offers_(most_offers) {}
  /// Drops the offers that have not begun, and waits for all other jobs.
  ~Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;

  /// For a job that someone waits for. It goes ahead of all offers.
  void submit(Job job);

  /// For a job that is only of use. False if too many such are waiting.
  bool offer(Job job);

 private:
  void enqueue(std::deque<Job>& queue, Job job);
  void forget_parents_work();
  void work();

  int most_threads_;
  std::size_t most_offers_;
  ForkSafeMutex mutex_;
  std::deque<Job> submitted_, offered_;
  int threads_ = 0;
  unsigned generation_ = fork_generation();
};

}  // namespace shapejit

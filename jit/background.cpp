#include "jit/background.hpp"

#include <pthread.h>

#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

#include "jit/compiler_scope.hpp"

namespace shapejit {

// It polls, since a condition variable keeps waiters that a forked child has lost.
Background::~Background() {
  std::unique_lock lock(mutex_);
  forget_parents_work();
  const std::deque<Job> dropped = std::exchange(offered_, {});
  while (threads_ > 0) {
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    lock.lock();
  }
  lock.unlock();
}

void Background::submit(Job job) {
  const std::scoped_lock lock(mutex_);
  forget_parents_work();
  enqueue(submitted_, std::move(job));
}

bool Background::offer(Job job) {
  const std::scoped_lock lock(mutex_);
  forget_parents_work();
  if (offered_.size() >= most_offers_) return false;
  try {
    enqueue(offered_, std::move(job));
  } catch (const std::system_error&) {
    return false;
  }
  return true;
}

void Background::enqueue(std::deque<Job>& queue, Job job) {
  if (threads_ < most_threads_) {
    std::thread(&Background::work, this).detach();
    ++threads_;
  }
  queue.push_back(std::move(job));
}

void Background::forget_parents_work() {
  if (std::exchange(generation_, fork_generation()) == fork_generation()) return;
  threads_ = 0;
  // Left undestroyed: a job may own a kernel, which takes other locks to go.
  static_cast<void>(new std::pair(std::exchange(submitted_, {}), std::exchange(offered_, {})));
}

void Background::work() {
  pthread_setname_np(pthread_self(), "shapejit");
  CompilerScope::mark_thread_as_awaited();
  while (true) {
    Job job;
    {
      const std::scoped_lock lock(mutex_);
      std::deque<Job>& queue = submitted_.empty() ? offered_ : submitted_;
      if (queue.empty()) {
        --threads_;
        return;
      }
      job = std::move(queue.front());
      queue.pop_front();
    }
    job();
  }
}

}  // namespace shapejit

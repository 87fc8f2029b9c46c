// What keeps the library usable in a forked child, which has lost all threads but one.
#pragma once

#include <mutex>

namespace shapejit {

/// Differs between a process and every child that it forks. Work begun under another value will
/// never be finished.
unsigned fork_generation();

/// A mutex that fork() takes first, so that a child finds it open and its data whole. A thread that
/// holds two must take them in the order in which they were made.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;
};

}  // namespace shapejit

#pragma once

#include "shapejit/export.hpp"

namespace shapejit {

/// Runs the CPU kernels' work on the caller's own threads, in place of OpenMP.
class SHAPEJIT_API Executor {
 public:
  using Task = void (*)(const void* context, int index);

  virtual ~Executor() = default;

  /// The most tasks that one run() is to get. Read once, when the Runtime is made.
  virtual int threads() const = 0;

  /// Calls task(context, i) for each i below `count` and returns when all have finished. Tasks
  /// never throw or wait for one another, so any order will do. Several threads may call at once.
  virtual void run(int count, Task task, const void* context) = 0;
};

}  // namespace shapejit

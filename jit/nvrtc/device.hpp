// GPUs and their memory. A `device` is an index into devices().
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace shapejit::cuda {

struct Device {
  int handle;
  std::string name;
  int sm;  ///< 90 for compute capability 9.0.
  std::size_t l2_bytes;
  int multiprocessors;
  int f32_per_f64;  ///< The ratio of their rates.
};

/// Never empty: throws TargetUnavailable, saying what is missing.
const std::vector<Device>& devices();

/// The device of the calling thread's context, or 0 if it has none.
int current_device();

std::shared_ptr<void> allocate(int device, std::size_t bytes);

/// At least `bytes` of memory with unmapped addresses on both sides, for checking kernels.
std::shared_ptr<std::span<std::byte>> allocate_guarded(int device, std::size_t bytes);

/// Whether the address is in this device's own memory.
bool is_device_memory(int device, const void* address);

/// Throws InvalidArgument if the stream is being captured, and so cannot be waited for.
void check_not_capturing(int device, void* stream);
void wait(int device, void* stream);

/// Between any two of host and device memory, after the earlier work on `stream`; then waits.
void copy(int device, void* to, const void* from, std::size_t bytes, void* stream);

}  // namespace shapejit::cuda

#pragma once

#include <cstddef>

namespace shapejit::cuda {

/// Device memory for the work that is queued on a stream while this object lives. It comes from a
/// pool in the stream's order, so nothing waits, and a graph can capture it.
class BorrowedMemory {
 public:
  BorrowedMemory(int device, std::size_t bytes, void* stream);
  ~BorrowedMemory();  // NOLINT(performance-trivially-destructible): only without CUDA
  BorrowedMemory(const BorrowedMemory&) = delete;
  BorrowedMemory& operator=(const BorrowedMemory&) = delete;

  std::byte* data() const { return data_; }

 private:
  int device_;
  void* stream_;
  std::byte* data_ = nullptr;
};

}  // namespace shapejit::cuda

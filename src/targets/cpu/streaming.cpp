#include "src/targets/cpu/streaming.hpp"

#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "templates/x86/matrix_view.hpp"

namespace shapejit::cpu {
namespace {

using x86::kCacheLine;

int64_t bytes_to_next_line(const std::byte* address) {
  return static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(address) % kCacheLine);
}

[[gnu::target("avx2")]] void stream_run(const std::byte* from, std::byte* to, int64_t bytes) {
  int64_t done = std::min(bytes_to_next_line(to), bytes);
  std::memcpy(to, from, done);
  for (; done + kCacheLine <= bytes; done += kCacheLine) {
    const auto* source = reinterpret_cast<const __m256i*>(from + done);
    auto* line = reinterpret_cast<__m256i*>(to + done);
    _mm256_stream_si256(line, _mm256_loadu_si256(source));
    _mm256_stream_si256(line + 1, _mm256_loadu_si256(source + 1));
  }
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace

StreamedBlock::StreamedBlock(std::byte* y, Axis outer, Axis inner, int64_t run_bytes)
    : y_(y), outer_(outer), inner_(inner), run_bytes_(run_bytes) {
  for (Axis* axis : {&inner_, &outer_}) {
    if (axis->extent > 1 && (axis->scratch_bytes != run_bytes_ || axis->y_bytes != run_bytes_))
      break;
    run_bytes_ *= std::exchange(axis->extent, 1);
  }
  for (int64_t i = 0; i < outer_.extent; ++i) {
    for (int64_t j = 0; j < inner_.extent; ++j) {
      const std::byte* const run = y_ + i * outer_.y_bytes + j * inner_.y_bytes;
      for (const std::byte* edge : {run, run + run_bytes_}) {
        if (bytes_to_next_line(edge) != 0) __builtin_prefetch(edge, 1);
      }
    }
  }
}

void StreamedBlock::store(const std::byte* scratch) const {
  for (int64_t i = 0; i < outer_.extent; ++i) {
    for (int64_t j = 0; j < inner_.extent; ++j) {
      stream_run(scratch + i * outer_.scratch_bytes + j * inner_.scratch_bytes,
                 y_ + i * outer_.y_bytes + j * inner_.y_bytes, run_bytes_);
    }
  }
}

void StreamedBlock::finish() {
  _mm_sfence();
}

}  // namespace shapejit::cpu

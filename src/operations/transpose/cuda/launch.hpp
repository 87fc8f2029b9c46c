#pragma once

#include "jit/nvrtc/function.hpp"
#include "jit/nvrtc/prelude.hpp"
#include "src/operations/transpose/cuda/word_walks.hpp"
#include "src/targets/gpu/cost_model.hpp"

namespace shapejit::transpose {

/// One launch of templates/cuda/transpose/transpose.cu or by_words.cu, which makes one move.
struct Launch {
  /// A throttled tile is staged, with few blocks to an SM. A prefetched one is throttled, and an
  /// earlier block has asked L2 for it. A generic one is direct. Words have 4 bytes, or 16 if they
  /// are wide.
  enum class Way : std::uint8_t {
    direct,
    staged,
    throttled,
    prefetched,
    by_words,
    by_wide_words,
    generic
  };

  static constexpr int64_t kMostTileBytes = 48 << 10;

  static Launch generic(const Move& move, const gpu::Architecture& architecture);

  Launch(Box whole, Way chosen, const gpu::Architecture& architecture)
      : box(std::move(whole)), way(chosen), walks(box, is_staged()), gpu(architecture) {
    const int64_t word = way == Way::by_words ? 4 : 16;
    if (is_by_words() && box.bytes(Side::y) <= kMostTileBytes && WordWalks::suits(box, word))
      words = WordWalks::of(box, word);
  }

  std::string_view template_name() const {
    return words ? "transpose/by_words" : "transpose/transpose";
  }

  bool is_staged() const { return way == Way::staged || is_throttled(); }
  bool is_by_words() const { return way == Way::by_words || way == Way::by_wide_words; }
  bool is_generic() const { return way == Way::generic; }
  bool is_throttled() const { return way == Way::throttled || is_prefetched(); }
  bool is_prefetched() const { return way == Way::prefetched; }
  bool fits() const;
  cuda::LaunchShape shape() const;
  /// The blocks that the GPU holds at once.
  int64_t wave() const { return gpu.multiprocessors * resident(); }
  int64_t resident() const;
  bool leaves_room() const { return !is_generic() && 2 * box.tiles() <= wave(); }
  cuda::Prelude prelude() const;
  double estimated_seconds() const;

  Box box;
  Way way;
  Walks walks;
  std::optional<WordWalks> words;  ///< In its place, for by_words.cu.
  gpu::Architecture gpu;
};

}  // namespace shapejit::transpose

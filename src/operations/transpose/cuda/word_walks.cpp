#include "src/operations/transpose/cuda/word_walks.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace shapejit::transpose {
namespace {

constexpr int kLanes = 32;

std::vector<int64_t> each(const Walk& walk, int64_t Digit::* member) {
  std::vector<int64_t> values(walk.size());
  std::ranges::transform(walk, values.begin(), member);
  return values;
}

}  // namespace

bool WordWalks::suits(const Box& box, int64_t word_bytes) {
  const int64_t size = box.element_bytes;
  const auto is_narrow = [&](Side side) { return box.access(side).count * size < word_bytes; };
  return box.axes[0].padding == 0 && size <= 4 && box.run(Side::x) * size >= 8 &&
         box.run(Side::y) * size >= 2 * word_bytes && (is_narrow(Side::x) || is_narrow(Side::y));
}

WordWalks::WordWalks(const Box& box, int64_t word, int64_t piece, int64_t spare)
    : element_bytes(box.element_bytes),
      word_bytes(word),
      piece_bytes(piece),
      loaded_bytes(box.run(Side::x) * element_bytes),
      stores_are_aligned(std::min(box.alignment, box.run_alignment(Side::y)) >= word &&
                         box.run(Side::y) * element_bytes % word == 0) {
  const int64_t slack =
      std::min(box.alignment, box.run_alignment(Side::x)) >= piece ? 0 : piece - element_bytes;
  pieces_per_run = ceil_div(loaded_bytes + slack, piece);
  std::vector<int64_t> places(box.axes.size());
  int64_t bytes = element_bytes;
  for (std::size_t rank = 0; rank < box.axes.size(); ++rank) {
    const std::size_t i = box.order(Side::x)[rank];
    const BoxAxis& axis = box.axes[i];
    if (rank >= box.axes_of_run(Side::x)) {
      if (axis.tile == 1) continue;
      // No two runs may share a piece.
      if (loads.empty()) bytes += slack + spare * piece;
      bytes += ((axis.x_stride * element_bytes - bytes) % piece + piece) % piece;
      loads.push_back({axis.tile, bytes, axis.x_stride});
    }
    places[i] = bytes;
    bytes *= axis.tile;
  }
  shared_bytes = round_up(bytes + slack, 16);
  for (std::size_t i = 0; i < box.axes.size(); ++i) {
    const BoxAxis& axis = box.axes[i];
    if (axis.tile > 1)
      (i < box.axes_of_run(Side::y) ? run : stores)
          .push_back({axis.tile, places[i], axis.y_stride});
  }
  for (Walk* walk : {&loads, &stores}) {
    if (walk->empty()) walk->push_back({1});
  }
  stack_slabs();
}

void WordWalks::stack_slabs() {
  // Enough for a block, and each thread then has several slabs to spread its decoding over.
  const int64_t slab_bytes = std::min<int64_t>(192 * word_bytes, 2048);
  const int64_t length = count_of(run);
  const auto widest = std::ranges::max_element(stores, {}, &Digit::extent);
  const bool is_along_run =
      length * element_bytes >= 2 * slab_bytes && run.back().extent > widest->extent;
  const Digit& axis = is_along_run ? run.back() : *widest;
  const int64_t step_bytes =
      (is_along_run ? 1 : count_of(stores)) * length * element_bytes / axis.extent;
  const int64_t period = word_bytes / std::gcd(axis.target * element_bytes, word_bytes);
  const int64_t steps = std::min(round_up(ceil_div(slab_bytes, step_bytes), period), axis.extent);
  stacked_steps = axis.extent;
  slab = {steps, steps * axis.source, steps * axis.target, is_along_run ? steps * axis.target : 0};
  slab_words =
      (is_along_run && steps < axis.extent ? slab.position : length) * element_bytes / word_bytes;
  slab_runs = stores;
  if (!is_along_run) slab_runs[widest - stores.begin()] = {steps, axis.source, axis.target, 1};
}

int64_t WordWalks::count_passes() const {
  const int64_t per_word = word_bytes / element_bytes;
  const int64_t per_quad = 4 / element_bytes;
  const int64_t words_per_run = slab_words;
  int64_t total = 0;
  for (int64_t i = 0; i < per_word; ++i) {
    std::array<int64_t, kLanes> wanted{};
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t turn = rotates ? lane * per_quad / kLanes : 0;
      wanted[lane] = (offset_at(slab_runs, lane / words_per_run, &Digit::source) +
                      offset_at(run,
                                lane % words_per_run * per_word + i / per_quad * per_quad +
                                    (i + turn) % per_quad,
                                &Digit::source)) /
                     4;
    }
    std::ranges::sort(wanted);
    std::array<int64_t, kLanes> in_bank{};
    for (int lane = 0; lane < kLanes; ++lane)
      in_bank[wanted[lane] % kLanes] += lane == 0 || wanted[lane] != wanted[lane - 1] ? 1 : 0;
    total += std::ranges::max(in_bank);
  }
  return total;
}

WordWalks WordWalks::of(const Box& box, int64_t word_bytes) {
  // In passes, for each word.
  const auto cost = [](const WordWalks& walks) {
    return real(walks.passes) + (walks.rotates ? real(walks.word_bytes) / 16 : 0) +
           5 * real(walks.pieces()) / real(walks.words()) +
           real(walks.shared_bytes) / real(walks.words());
  };
  std::optional<WordWalks> best;
  for (const int64_t piece : {16, 4}) {
    for (const int64_t spare : {0, 1}) {
      WordWalks tried(box, word_bytes, piece, spare);
      for (const bool rotates : {false, true}) {
        tried.rotates = rotates;
        tried.passes = tried.count_passes();
        if (!best || cost(tried) < cost(*best)) best = tried;
      }
    }
  }
  return best.value();
}

void WordWalks::specialize(cuda::Prelude& prelude) const {
  prelude.fixed_int("kWordBytes", word_bytes)
      .fixed_int("kPieceBytes", piece_bytes)
      .fixed_int("kLoadedBytes", loaded_bytes)
      .fixed_int("kLoadedRuns", count_of(loads))
      .fixed_int("kPiecesPerRun", pieces_per_run)
      .list("LoadExtents", each(loads, &Digit::extent))
      .list("LoadStrides", each(loads, &Digit::target))
      .list("LoadPlaces", each(loads, &Digit::source))
      .fixed_int("kStoredRuns", count_of(stores))
      .list("StoreExtents", each(stores, &Digit::extent))
      .list("StoreStrides", each(stores, &Digit::target))
      .list("StorePlaces", each(stores, &Digit::source))
      .list("RunExtents", each(run, &Digit::extent))
      .list("RunPlaces", each(run, &Digit::source))
      .fixed_int("kSlabs", ceil_div(stacked_steps, slab.extent))
      .fixed_int("kStackedSteps", stacked_steps)
      .fixed_int("kStepsPerSlab", slab.extent)
      .fixed_int("kSlabPlace", slab.source)
      .fixed_index("kSlabStride", slab.target)
      .fixed_int("kSlabPositions", slab.position)
      .fixed_int("kSlabRuns", count_of(slab_runs))
      .fixed_int("kSlabWords", slab_words)
      .list("SlabExtents", each(slab_runs, &Digit::extent))
      .list("SlabStrides", each(slab_runs, &Digit::target))
      .list("SlabPlaces", each(slab_runs, &Digit::source))
      .list("SlabSteps", each(slab_runs, &Digit::position))
      .fixed_bool("kStoresAreAligned", stores_are_aligned)
      .fixed_bool("kRotates", rotates);
}

}  // namespace shapejit::transpose

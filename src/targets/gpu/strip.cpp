#include "src/targets/gpu/strip.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "templates/layouts.hpp"

namespace shapejit::gpu {
namespace {

constexpr int64_t kLineBytes = layout::kLineBytes;

constexpr int64_t kBanks = 32;

/// Lane 4g + q reads word q of row g.
int64_t passes_of(int64_t rows, int64_t row_bytes, int64_t word_bytes) {
  std::array<int64_t, 32> words{};
  for (int lane = 0; lane < 32; ++lane)
    words[lane] = (std::min<int64_t>(lane / 4, rows - 1) * row_bytes + lane % 4 * word_bytes) / 4;
  std::ranges::sort(words);
  std::array<int64_t, kBanks> users{};
  for (int i = 0; i < 32; ++i)
    users[words[i] % kBanks] += i == 0 || words[i] != words[i - 1] ? 1 : 0;
  return std::ranges::max(users);
}

/// The one with the fewest passes, in steps that keep the rows' alignment.
template <class Passes>
int64_t best_pitch(int64_t least, const Passes& passes_with) {
  int64_t best = least;
  for (int64_t tried = least + 16; tried < least + 128 && tried <= 2 * least; tried += 16) {
    if (passes_with(tried) < passes_with(best)) best = tried;
  }
  return best;
}

}  // namespace

bool Strip::can_hold(const View& view) {
  const std::optional<int64_t> row_stride = view.row_stride();
  return view.is_matrix() && row_stride && *row_stride >= 0 && view.strides.c > 0 &&
         (view.strides.c == 1 || *row_stride == 1 || view.rows() == 1);
}

Strip::Strip(const View& view, int64_t tile_rows, int64_t depth, int64_t reduction)
    : rows(std::min(tile_rows, view.rows())),
      is_ragged(rows < tile_rows),
      along_depth(view.strides.c == 1) {
  const int64_t size = view.element_bytes;
  const int64_t start_alignment = size * std::gcd(std::gcd(view.aligned_elements, view.origin),
                                                  std::gcd(view.sample_stride, view.group_stride));
  starts_aligned = start_alignment % 16 == 0;
  const int64_t distance = size * (along_depth ? view.row_stride().value_or(0) : view.strides.c);
  const int64_t runs = along_depth ? rows : depth;
  run_bytes = size * (along_depth ? std::min(depth, reduction) : rows);
  const auto passes_with = [&](int64_t tried) {
    return along_depth ? passes_of(rows, tried, 4) : passes_of(rows, size, 4 / size * tried);
  };

  // Runs that are aligned and not short lose nothing by a pitch that spares the banks.
  const bool is_whole = along_depth ? depth >= reduction : rows == view.rows();
  const bool runs_start_aligned = starts_aligned && distance % 16 == 0;
  const bool copies_as_one = runs == 1 || (is_whole && distance >= run_bytes &&
                                           distance < run_bytes + 16 && passes_with(distance) <= 2);
  if (copies_as_one) {
    pitch = distance;
    run_bytes += (runs - 1) * pitch;
    copied_runs = 1;
  } else {
    pitch = best_pitch(round_up(run_bytes + (runs_start_aligned ? 0 : 15), 16) + distance % 16,
                       passes_with);
    copied_runs = runs;
  }
  const bool lines_are_whole =
      start_alignment % 16 == 0 && std::gcd(std::gcd(view.sample_stride, view.group_stride) * size,
                                            copies_as_one ? run_bytes : distance) %
                                           kLineBytes ==
                                       0;
  if (run_bytes >= 2 * kLineBytes && !lines_are_whole) {
    lead_bytes = kLineBytes;
    pieces_per_run = 8 * ceil_div(run_bytes + kLineBytes - size, kLineBytes);
  } else {
    lead_bytes = (copies_as_one ? starts_aligned : runs_start_aligned) ? 0 : 16;
    pieces_per_run = ceil_div(run_bytes + std::max<int64_t>(lead_bytes - size, 0), 16);
  }
  requests = lines_are_whole            ? ceil_div(pieces(), 8)
             : lead_bytes == kLineBytes ? pieces() / 8
                                        : ceil_div(pieces(), 4) + copied_runs / 2;
  passes = passes_with(pitch);
  has_pairs = along_depth && pitch % 4 == 0 && start_alignment % 4 == 0;
  bytes = round_up((runs - 1) * pitch + size * (along_depth ? depth : rows), 16) +
          (runs_start_aligned ? 0 : 32);
}

void Strip::specialize(cuda::Prelude& prelude, std::string_view name, int64_t offset) const {
  prelude.open_struct(name)
      .fixed_int("kRows", rows)
      .fixed_bool("kIsRagged", is_ragged)
      .fixed_bool("kAlongDepth", along_depth)
      .fixed_bool("kStartsAligned", starts_aligned)
      .fixed_bool("kHasPairs", has_pairs)
      .fixed_int("kLeadBytes", lead_bytes)
      .fixed_int("kPitch", pitch)
      .fixed_int("kCopiedRuns", copied_runs)
      .fixed_int("kPiecesPerRun", pieces_per_run)
      .fixed_int("kOffset", offset)
      .close_struct();
}

}  // namespace shapejit::gpu

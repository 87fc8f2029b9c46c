// A GEMM of doubles on the tensor cores, at any strides.
//
// A team of warps takes one tile, and fills its own ring of stages with cp.async. A team of one warp
// shares its block with others, which suits batches of small matrices. With kSlices > 1 a tile has
// only a slice of the reduction, and its sums go to the workspace.
//
// The constants come from src/operations/gemm/cuda/doubles.cpp.
#include "templates/cuda/common/ptx_f64.cuh"
#include "templates/cuda/doubles/output.cuh"

constexpr int kTeamThreads = 32 * kWarpsM * kWarpsN;
constexpr int kTileRows = 8 * kRowBlocks * kWarpsM, kTileColumns = 8 * kColumnBlocks * kWarpsN;
constexpr int kSteps = ceil_div(kSliceDepth, kStepDepth);
constexpr int kStepsOfAChain = kLongestChain / kStepDepth;

using Sums = double[kRowBlocks][kColumnBlocks][2];

DEVICE u32 team_thread() {
  return threadIdx.x % kTeamThreads;
}

// A step of A's rows or of B's columns, which lies as it does in memory. The 4 spreads a fragment
// over the banks.
template <class View, int kLines>
struct Panel {
  static constexpr int kInner = View::kIsAlongTerms ? kStepDepth : kLines;
  static constexpr int kOuter = View::kIsAlongTerms ? kLines : kStepDepth;
  static constexpr int kBytes = 8 * kOuter * (kInner + 4);

  static DEVICE u32 offset_of(u32 line, u32 term) {
    return 8 * (View::kIsAlongTerms ? line * (kInner + 4) + term : term * (kInner + 4) + line);
  }

  // `first` is at its first line and term.
  static DEVICE void load(u32 to, const double* first, Index lines, int terms) {
    constexpr u32 kRuns = kInner / View::kAccess;
    copy_to_shared<8 * View::kAccess, kOuter * kRuns, kTeamThreads>(team_thread(), [&](u32 run) {
      const u32 inner = run % kRuns * View::kAccess, outer = run / kRuns;
      const int line = View::kIsAlongTerms ? outer : inner, term = View::kIsAlongTerms ? inner : outer;
      return Transfer{to + offset_of(line, term), first + 1LL * line * View::kRowStride + 1LL * term * View::kColumnStride, line < lines && term < terms};
    });
  }
};

// B is given as its transpose.
using PanelOfA = Panel<A, kTileRows>;
using PanelOfB = Panel<B, kTileColumns>;

DEVICE u32 stage_of(u32 index) {
  return shared_memory() + (threadIdx.x / kTeamThreads * kStages + index) * (PanelOfA::kBytes + PanelOfB::kBytes);
}

DEVICE void sync_own_team() {
  kTeamThreads == 32 ? __syncwarp() : __syncthreads();
}

// Of a thread within its tile.
DEVICE u32 own_row() {
  return team_thread() / 32 % kWarpsM * 8 * kRowBlocks + threadIdx.x % 32 / 4;
}

DEVICE u32 first_column_of_warp() {
  return team_thread() / 32 / kWarpsM * 8 * kColumnBlocks;
}

DEVICE void multiply(Sums& sums, u32 stage) {
#pragma unroll
  for (int first = 0; first < kStepDepth; first += 8) {
    double a[kRowBlocks][2], b[kColumnBlocks][2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 term = first + 4 * half + threadIdx.x % 4;
#pragma unroll
      for (int i = 0; i < kRowBlocks; ++i) a[i][half] = in_shared<double>(stage + PanelOfA::offset_of(own_row() + 8 * i, term));
#pragma unroll
      for (int j = 0; j < kColumnBlocks; ++j) {
        b[j][half] = in_shared<double>(stage + PanelOfA::kBytes + PanelOfB::offset_of(first_column_of_warp() + 8 * j + threadIdx.x % 32 / 4, term));
      }
    }
    constexpr int kPairedBlocks = __CUDA_ARCH__ >= 900 ? kRowBlocks / 2 * 2 : 0;
#pragma unroll
    for (int j = 0; j < kColumnBlocks; ++j) {
#pragma unroll
      for (int i = 0; i < kPairedBlocks; i += 2) {
        double four[] = {sums[i][j][0], sums[i][j][1], sums[i + 1][j][0], sums[i + 1][j][1]};
        mma_f64(four, {a[i][0], a[i + 1][0], a[i][1], a[i + 1][1]}, b[j]);
#pragma unroll
        for (int one = 0; one < 4; ++one) sums[i + one / 2][j][one % 2] = four[one];
      }
#pragma unroll
      for (int i = 2 * kPairedBlocks; i < 2 * kRowBlocks; ++i) small_mma_f64(sums[i / 2][j], a[i / 2][i % 2], b[j][i % 2]);
    }
  }
}

template <class Visit>
DEVICE void for_each_sum(Sums& sums, const Visit& visit) {
#pragma unroll
  for (int i = 0; i < 2 * kRowBlocks * kColumnBlocks; ++i) visit(sums[i / 2 / kColumnBlocks][i / 2 % kColumnBlocks][i % 2], i);
}

DEVICE void add_products(const Arguments& op, const Place& corner, int first_term, Sums& sums) {
  const double* const a = Place{corner.matrix, corner.row, first_term}.in<A>(op);
  const double* const b = Place{corner.matrix, corner.column, first_term}.in<B>(op);
  const int terms = min(kSliceDepth, kK - first_term);
  const auto load = [&](int step, u32 stage) {
    if (step < kSteps) {
      const int term = step * kStepDepth;
      PanelOfA::load(stage, a + 1LL * term * A::kColumnStride, kM - corner.row, terms - term);
      PanelOfB::load(stage + PanelOfA::kBytes, b + 1LL * term * B::kColumnStride, kN - corner.column, terms - term);
    }
    commit_copies();
  };
  // A ring that holds all of the steps has none to spare for the next.
  constexpr int kAhead = kStages >= kSteps ? kSteps : kStages - 1;
#pragma unroll
  for (int step = 0; step < kAhead; ++step) load(step, stage_of(step));
  constexpr bool kIsLong = kSteps > kStepsOfAChain;
  double totals[2 * kRowBlocks * kColumnBlocks] = {};
  // An index that the compiler cannot see through keeps them in local memory.
  double* const own_totals = totals + (kIsLong && kRowBlocks * kColumnBlocks > 8 ? opaque(0LL) : 0);
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    wait_for_copies<(kAhead > 0 ? kAhead - 1 : 0)>();
    sync_own_team();
    load(step + kAhead, stage_of(u32(step + kAhead) % kStages));
    multiply(sums, stage_of(u32(step) % kStages));
    if (kIsLong && step % kStepsOfAChain == kStepsOfAChain - 1)
      for_each_sum(sums, [&](double& sum, int i) { carry(sum, own_totals[i]); });
  }
  if constexpr (kIsLong) for_each_sum(sums, [&](double& sum, int i) { sum += own_totals[i]; });
}

// All loads come before the stores, since c may be an operand.
DEVICE void finish(const Arguments& op, const Place& corner, int slice, Sums& sums) {
  const auto place_of = [&](int i) {
    return Place{corner.matrix, corner.row + Index(own_row()) + i / 2 / kColumnBlocks * 8,
                 corner.column + Index(first_column_of_warp() + threadIdx.x % 4 * 2) + i / 2 % kColumnBlocks * 8 + i % 2};
  };
  const auto exists = [](const Place& place) { return place.row < kM && place.column < kN; };
  for_each_sum(sums, [&](double& sum, int i) {
    if (kSlices == 1 && exists(place_of(i))) sum = result_of(op, place_of(i), sum);
  });
  for_each_sum(sums, [&](double& sum, int i) {
    const Place place = place_of(i);
    if (!exists(place)) return;
    if constexpr (kSlices > 1) {
      *Place{place.matrix * kSlices + slice, place.row, place.column}.in<Partial>(op) = sum;
    } else if constexpr (C::kAccess == 1) {
      *place.in<C>(op) = sum;
    } else if (i % 2 == 0) {
      *reinterpret_cast<double2*>(place.in<C>(op)) = {sum, (&sum)[1]};
    }
  });
}

extern "C" __global__ void __launch_bounds__(kTeams* kTeamThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Arguments op AND_GIVEN) {
  // Tiles that run at the same time lie in a few rows of tiles, and share their operands in L2.
  constexpr Count kTogether = 16, kColumnTiles = ceil_div(kN, kTileColumns);
  const Count row_tiles = (Count(kM) + kTileRows - 1) / kTileRows;
  Count number = Count(blockIdx.x) * kTeams + threadIdx.x / kTeamThreads;
  const Count tile = take_digit(number, row_tiles * kColumnTiles);
  const int slice = take_digit(number, kSlices);
  const Count above = tile / kColumnTiles / kTogether * kTogether;
  const Count height = min(kTogether, row_tiles - above), within = tile - above * kColumnTiles;
  const Place corner{Index(number), Index(above + within % height) * kTileRows, Index(within / height) * kTileColumns};
  follow_previous_grid();
  if (corner.matrix >= kBatch) return;
  Sums sums = {};
  add_products(op, corner, slice * kSliceDepth, sums);
  let_next_grid_start();
  finish(op, corner, slice, sums);
}

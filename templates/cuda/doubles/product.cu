// A GEMM of doubles on the tensor cores, at any strides.
//
// A team of warps takes one tile, and fills its own ring of stages with cp.async. A team of one
// warp shares its block with others, which suits batches of small matrices. With kSlices > 1 a tile
// has only a slice of the reduction, and its sums go to the workspace.
//
// The constants come from src/operations/gemm/cuda/doubles.cpp.
#include "templates/cuda/common/ptx_f64.cuh"
#include "templates/cuda/doubles/output.cuh"

constexpr int kTeamThreads = 32 * kWarpsM * kWarpsN;
constexpr int kTileRows = 8 * kRowBlocks * kWarpsM, kTileColumns = 8 * kColumnBlocks * kWarpsN;
constexpr int kSteps = ceil_div(kSliceDepth, kStepDepth);
constexpr int kStepsOfAChain = kLongestChain / kStepDepth;
constexpr bool kIsLong = kSteps > kStepsOfAChain;

using Sums = double[kRowBlocks][kColumnBlocks][2];

DEVICE u32 team_thread() {
  return threadIdx.x % kTeamThreads;
}

// A step of A's rows or of B's columns, which lies as it does in memory. The 4 spreads a fragment
// over the banks.
template <class View, int kLines>
class Panel {
 public:
  static constexpr int kInner = View::kIsAlongTerms ? kStepDepth : kLines;
  static constexpr int kOuter = View::kIsAlongTerms ? kLines : kStepDepth;
  static constexpr int kBytes = 8 * kOuter * (kInner + 4);

  static DEVICE u32 offset_of(u32 line, u32 term) {
    return 8 * (View::kIsAlongTerms ? line * (kInner + 4) + term : term * (kInner + 4) + line);
  }

  // `first` is the tile's first line and term, and the operand has `lines` from there on.
  DEVICE Panel(const Arguments& op, const Place& first, Index lines) {
    const int inner = team_thread() % kThreadsAcross * View::kAccess,
              outer = team_thread() / kThreadsAcross;
    const int line = View::kIsAlongTerms ? outer : inner;
    term_ = View::kIsAlongTerms ? inner : outer;
    from_ = opaque_global(Place{first.matrix, first.row + line, first.column + term_}.in<View>(op));
    to_ = offset_of(line, term_);
    lines_left_ = int(min(lines, Index(kLines))) - line;
    outer_left_ = inner < kInner ? kOuter - outer : 0;
  }

  // The next step, of which so many terms exist.
  DEVICE void load(u32 stage, int terms) {
#pragma unroll
    for (int outer = 0; outer < kOuter; outer += kTeamThreads / kThreadsAcross) {
      const int line = View::kIsAlongTerms ? outer : 0, term = outer - line;
      constexpr bool kIsEven =
          kThreadsAcross * View::kAccess == kInner && kOuter * kThreadsAcross % kTeamThreads == 0;
      if (kIsEven || outer < outer_left_) {
        copy_async<8 * View::kAccess>(
            stage + to_ + offset_of(line, term),
            from_ + line * View::kRowStride + term * View::kColumnStride,
            line < lines_left_ && (kK == kSlices * kSliceDepth || term < terms - term_));
      }
    }
    from_ += kStepDepth * View::kColumnStride;
  }

 private:
  // A power of two, so that each of a thread's copies is a constant distance from its first.
  static constexpr int kThreadsAcross = (kInner == 24 ? 32 : kInner) / View::kAccess;

  const double* from_;
  u32 to_;
  int term_, lines_left_, outer_left_;
};

// B is given as its transpose.
using PanelOfA = Panel<A, kTileRows>;
using PanelOfB = Panel<B, kTileColumns>;

constexpr u32 kStageBytes = PanelOfA::kBytes + PanelOfB::kBytes;

DEVICE u32 stage_of(u32 index) {
  return shared_memory() + (threadIdx.x / kTeamThreads * kStages + index) * kStageBytes;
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

// A thread's share of 4 terms.
struct Fragments {
  // The two addresses are of its first elements in a stage.
  DEVICE void load(u32 of_a, u32 of_b, int first_term) {
#pragma unroll
    for (int i = 0; i < kRowBlocks; ++i)
      a[i] = load_double(of_a + PanelOfA::offset_of(8 * i, first_term));
#pragma unroll
    for (int j = 0; j < kColumnBlocks; ++j)
      b[j] = load_double(of_b + PanelOfB::offset_of(8 * j, first_term));
  }

  DEVICE void add_to(Sums& sums) const {
    constexpr int kPairedBlocks = __CUDA_ARCH__ >= 900 ? kRowBlocks / 2 * 2 : 0;
#pragma unroll
    for (int j = 0; j < kColumnBlocks; ++j) {
#pragma unroll
      for (int i = 0; i < kPairedBlocks; i += 2)
        paired_mma_f64(sums[i][j], sums[i + 1][j], a + i, b[j]);
#pragma unroll
      for (int i = kPairedBlocks; i < kRowBlocks; ++i) small_mma_f64(sums[i][j], a[i], b[j]);
    }
  }

  double a[kRowBlocks], b[kColumnBlocks];
};

template <class Visit>
DEVICE void for_each_sum(Sums& sums, const Visit& visit) {
#pragma unroll
  for (int i = 0; i < 2 * kRowBlocks * kColumnBlocks; ++i)
    visit(sums[i / 2 / kColumnBlocks][i / 2 % kColumnBlocks][i % 2], i);
}

// Those of templates/chains.hpp. A large tile has them in shared memory, after the stages.
class Totals {
 public:
  DEVICE Totals() {
#pragma unroll
    for (int i = 0; kIsLong && i < kPairs; ++i) pair(i) = {};
  }

  DEVICE void end_chains(Sums& sums) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      double(&own)[2] = sums[i / kColumnBlocks][i % kColumnBlocks];
      double2 totals = pair(i);
      end_chain(own[0], totals.x);
      end_chain(own[1], totals.y);
      pair(i) = totals;
    }
  }

  DEVICE void collect(Sums& sums) {
    if constexpr (kIsLong)
      for_each_sum(sums, [&](double& sum, int i) { sum += i % 2 ? pair(i / 2).y : pair(i / 2).x; });
  }

 private:
  static constexpr int kPairs = kRowBlocks * kColumnBlocks, kThreads = kTeams * kTeamThreads;

  DEVICE double2& pair(int i) {
    if constexpr (kHoldsTotals) return held_[i];
    return in_shared<double2>(shared_memory() + kTeams * kStages * kStageBytes +
                              16 * (i * kThreads + threadIdx.x));
  }

  static DEVICE void end_chain(double& sum, double& total) {
    // After many chains, what the addition loses starts the next one.
    if constexpr (kSteps > 64 * kStepsOfAChain) return carry(sum, total);
    total += sum;
    sum = 0;
  }

  double2 held_[kPairs];
};

DEVICE void add_products(const Arguments& op, const Place& corner, int first_term, Sums& sums) {
  PanelOfA a(op, {corner.matrix, corner.row, first_term}, kM - corner.row);
  PanelOfB b(op, {corner.matrix, corner.column, first_term}, kN - corner.column);
  const auto load = [&](int step, u32 stage) {
    if (step < kSteps) {
      const int terms = kK - first_term - step * kStepDepth;
      a.load(stage, terms);
      b.load(stage + PanelOfA::kBytes, terms);
    }
    commit_copies();
  };
#pragma unroll
  for (int step = 0; step < kStages; ++step) load(step, stage_of(step));
  Totals totals;
  const u32 of_a = stage_of(0) + PanelOfA::offset_of(own_row(), threadIdx.x % 4);
  const u32 of_b =
      stage_of(0) + PanelOfA::kBytes +
      PanelOfB::offset_of(first_column_of_warp() + threadIdx.x % 32 / 4, threadIdx.x % 4);
  wait_for_copies<kStages - 1>();
  sync_own_team();
  // One set is loaded while the other is multiplied, also from one step to the next.
  Fragments fragments[2];
  fragments[0].load(of_a, of_b, 0);
  u32 in_use = 0;
  const auto add_step = [&](int step) {
#pragma unroll
    for (int next = 1; next < kStepDepth / 4; ++next) {
      fragments[next % 2].load(of_a + in_use * kStageBytes, of_b + in_use * kStageBytes, 4 * next);
      fragments[(next - 1) % 2].add_to(sums);
    }
    const u32 emptied = stage_of(in_use);
    if constexpr (kSteps > 1) {
      wait_for_copies<kStages - 2>();
      sync_own_team();
      in_use = in_use == kStages - 1 ? 0 : in_use + 1;
      fragments[0].load(of_a + in_use * kStageBytes, of_b + in_use * kStageBytes, 0);
    }
    fragments[1].add_to(sums);
    load(step + kStages, emptied);
    // If a loop ends and begins with an mma on the same sums, ptxas 13.0 leaves out the wait
    // between the two, and terms are lost. It does wait before an addition.
    if constexpr (kSteps > 1 && kRowBlocks <= 2 && kColumnBlocks == 1) add_zero(sums[0][0][0]);
  };
  // In one loop, the compiler would put a predicate on the end of a chain, and every step would
  // wait there.
#pragma unroll 1
  for (int step = 0;; totals.end_chains(sums)) {
    const int end = min(step + kStepsOfAChain, kSteps);
#pragma unroll 1
    do {
      add_step(step);
    } while (++step < end);
    if (!kIsLong || step == kSteps) break;
  }
  totals.collect(sums);
}

// All loads come before the stores, since c may be an operand.
DEVICE void finish(const Arguments& op, const Place& corner, int slice, Sums& sums) {
  const auto place_of = [&](int i) {
    return Place{corner.matrix, corner.row + Index(own_row()) + i / 2 / kColumnBlocks * 8,
                 corner.column + Index(first_column_of_warp() + threadIdx.x % 4 * 2) +
                     i / 2 % kColumnBlocks * 8 + i % 2};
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
  const Place corner{Index(number), Index(above + within % height) * kTileRows,
                     Index(within / height) * kTileColumns};
  follow_previous_grid();
  if (corner.matrix >= kBatch) return;
  Sums sums = {};
  if constexpr (kSteps > 0) add_products(op, corner, slice * kSliceDepth, sums);
  let_next_grid_start();
  finish(op, corner, slice, sums);
}

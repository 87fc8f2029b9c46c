#include "src/targets/cpu/nest/columns.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "src/targets/cpu/partition.hpp"
#include "src/targets/cpu/streaming.hpp"
#include "templates/x86/nest/columns.hpp"

namespace shapejit::cpu {
namespace {

using Kind = Nest::Kind;
using x86::ColumnPass;

constexpr int64_t kMostColumns = 1024;
/// After so many rows the sums move to totals in f64. The odd factor spreads a chain over L1's
/// sets.
constexpr int64_t kRowsOfAPart = 23 * x86::kRowsOfAColumnChain;

std::vector<ColumnPass> passes_of(Kind kind) {
  using enum ColumnPass;
  if (kind == Kind::softmax) return {maxima, exponentials, results};
  if (kind == Kind::layer) return {sums, moments, results};
  return {kind == Kind::rms ? moments : kind == Kind::sum ? sums : maxima, results};
}

/// One item's numbers, in scratch memory.
struct Planes {
  static int64_t bytes_for(int64_t pitch) {
    return pitch * static_cast<int64_t>(x86::kColumnPlanes * sizeof(float) + 2 * sizeof(double));
  }

  Planes(std::byte* scratch, int64_t pitch)
      : pivots(reinterpret_cast<float*>(scratch) + x86::kPivots * pitch, pitch),
        first(pivots.data() + x86::kFirstSums * pitch, pitch),
        second(pivots.data() + x86::kSecondSums * pitch, pitch),
        first_totals(reinterpret_cast<double*>(pivots.data() + x86::kColumnPlanes * pitch), pitch),
        second_totals(first_totals.data() + pitch, pitch) {}

  std::span<float> pivots, first, second;
  std::span<double> first_totals, second_totals;
};

void move_to_totals(std::span<float> sums, std::span<double> totals) {
  for (std::size_t i = 0; i < sums.size(); ++i) totals[i] += std::exchange(sums[i], 0);
}

class LoadedColumns final : public Executable {
 public:
  LoadedColumns(const ColumnsBlocking& blocking, int threads, Listings* listings)
      : b_(blocking),
        threads_(threads),
        pitch_(round_up(b_.width, x86::kCacheLine / x86::kFloatBytes)) {
    x86::Assembler a(b_.vectors);
    for (const ColumnPass pass : passes_of(b_.nest.kind))
      passes_.emplace(pass, blocks_of(a, pass, false));
    if (b_.streams) streamed_.emplace(blocks_of(a, ColumnPass::results, true));
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    return {.code_bytes = code_.size(),
            .scratch_bytes = Planes::bytes_for(pitch_),
            .useful_threads = threads_};
  }

  void run(const Call& call) const override {
    const bool streams =
        streamed_ && reinterpret_cast<std::uintptr_t>(call.y()) % x86::kCacheLine == 0;
    const Blocks& results = streams ? *streamed_ : passes_.at(ColumnPass::results);
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      Views views = views_of(call);
      views[kSideView] = scratch;
      const Planes planes(scratch, pitch_);
      std::ranges::fill(planes.pivots, 0);
      for (int64_t item = begin; item < end; ++item) {
        take_statistics(views, item, planes);
        results.run(code_, views, item, item + 1);
      }
      if (streams) StreamedBlock::finish();
    });
  }

 private:
  /// A normalization fetches its next block while it writes one, if both fit in L2.
  int64_t lookahead() const {
    const Nest& nest = b_.nest;
    const int64_t block_bytes = b_.rows().extent * b_.width * size_of(nest.types[kViewOfX]);
    if (nest.bytes_of(kViewOfX) <= real(l2_bytes()) || block_bytes > l2_bytes() / 2) return 0;
    const bool is_beside = b_.width < b_.columns().extent || nest.loops.size() == 2;
    return is_beside ? b_.width : nest.loops.rbegin()[2].strides[kViewOfX];
  }

  Blocks blocks_of(x86::Assembler& a, ColumnPass pass, bool streams) const {
    const auto program = program_of(b_.problem.formula);
    const x86::NestBlock whole{
        .nest = b_.nest, .formula = program.get(), .streams = streams, .lookahead = {lookahead()}};
    std::vector<int64_t> parts(b_.nest.loops.size() - 2, 1);
    const bool adds = pass != ColumnPass::maxima && pass != ColumnPass::results;
    parts.insert(parts.end(), {b_.width, adds ? kRowsOfAPart : b_.rows().extent});
    return {whole, parts,
            [&](const x86::NestBlock& shape) { return emit_columns(a, shape, pass, pitch_); }};
  }

  /// Gives each column what its whole group has.
  template <class Number, class Join>
  void share_in_groups(std::span<Number> values, const Join& join) const {
    for (int64_t first = 0; b_.group > 1 && first < b_.width; first += b_.group) {
      const std::span own = values.subspan(first, b_.group);
      std::ranges::fill(own, std::accumulate(own.begin() + 1, own.end(), own.front(), join));
    }
  }

  void find_maxima(const Views& views, int64_t item, const Planes& planes) const {
    std::ranges::fill(planes.first, -HUGE_VALF);
    passes_.at(ColumnPass::maxima).run(code_, views, item, item + 1);
    share_in_groups(planes.first, std::ranges::max);
  }

  void add_up(ColumnPass pass, const Views& views, int64_t item, const Planes& planes) const {
    const Blocks& blocks = passes_.at(pass);
    const int64_t parts = ceil_div(b_.rows().extent, kRowsOfAPart);
    const auto for_each_plane = [&](const auto& visit) {
      visit(planes.first, planes.first_totals);
      if (pass == ColumnPass::moments) visit(planes.second, planes.second_totals);
    };
    for_each_plane([](std::span<float> sums, std::span<double> totals) {
      std::ranges::fill(sums, 0);
      std::ranges::fill(totals, 0);
    });
    for (int64_t part = item * parts; part < (item + 1) * parts; ++part) {
      blocks.run(code_, views, part, part + 1);
      for_each_plane(move_to_totals);
    }
    for_each_plane([&](auto /*sums*/, auto totals) { share_in_groups(totals, std::plus()); });
  }

  /// Leaves the planes as ColumnPass::results takes them.
  void take_statistics(const Views& views, int64_t item, const Planes& planes) const {
    const Kind kind = b_.nest.kind;
    const double share =
        1 / real(kind == Kind::sum ? b_.nest.divisor : b_.rows().extent * b_.group);
    if (kind == Kind::sum || kind == Kind::layer) {
      add_up(ColumnPass::sums, views, item, planes);
      std::ranges::transform(planes.first_totals,
                             (kind == Kind::sum ? planes.first : planes.pivots).begin(),
                             [=](double total) { return static_cast<float>(total * share); });
    } else if (kind != Kind::rms) {
      find_maxima(views, item, planes);
    }
    if (kind == Kind::softmax) {
      std::ranges::copy(planes.first, planes.pivots.begin());
      add_up(ColumnPass::exponentials, views, item, planes);
      std::ranges::transform(planes.first_totals, planes.second.begin(),
                             [](double total) { return 1 / static_cast<float>(total); });
    } else if (b_.nest.normalizes()) {
      add_up(ColumnPass::moments, views, item, planes);
      for (int64_t i = 0; i < b_.width; ++i) {
        const double shift = kind == Kind::layer ? planes.first_totals[i] * share : 0;
        const double variance = std::max(planes.second_totals[i] * share - shift * shift, 0.0);
        planes.first[i] = static_cast<float>(shift);
        planes.second[i] = 1 / std::sqrt(static_cast<float>(variance + b_.nest.eps));
      }
    }
  }

  ColumnsBlocking b_;
  int threads_;
  int64_t pitch_;
  std::map<ColumnPass, Blocks> passes_;
  std::optional<Blocks> streamed_;
  x86::CodeBlock code_;
};

}  // namespace

std::optional<ColumnsBlocking> ColumnsBlocking::of(const NestProblem& problem, Nest nest,
                                                   x86::Isa isa) {
  std::vector<Loop>& loops = nest.loops;
  if (loops.back().strides[kViewOfX] != 1) return std::nullopt;
  int64_t group = 1;
  if (loops.back().is_reduced() && nest.normalizes() && loops.size() > 2) {
    group = loops.back().extent;
    loops.back().role = Loop::Role::kept;
    if (!may_join(loops.rbegin()[1], loops.back())) return std::nullopt;
    loops.back().extent *= loops.rbegin()[1].extent;
    loops.erase(loops.end() - 2);
  }
  if (loops.back().is_reduced() || nest.loops_that(true).size() != 1 || group > kMostColumns)
    return std::nullopt;
  const int64_t columns = loops.back().extent;
  std::ranges::stable_partition(loops, [](const Loop& loop) { return !loop.is_reduced(); });
  // Later passes find a narrower block in L2, and threads have more of them to share.
  const int64_t most = nest.normalizes() ? kMostColumns / 4 : kMostColumns;
  const int64_t in_lines = std::lcm(group, x86::kCacheLine / x86::kFloatBytes);
  const int64_t width = cut(columns, most, in_lines <= kMostColumns ? in_lines : group).size(0);
  return ColumnsBlocking{problem, x86::VectorType(isa), std::move(nest), group, width};
}

bool ColumnsBlocking::may_stream() const {
  return cpu::may_stream(nest, columns(), vectors.lanes()) && width % vectors.lanes() == 0;
}

int64_t ColumnsBlocking::items() const {
  return turns_of(std::span(nest.loops).first(nest.loops.size() - 2)) *
         ceil_div(columns().extent, width);
}

Cycles ColumnsBlocking::estimate() const {
  // Measured on Zen 3, for the work between the passes.
  const double per_column = !nest.normalizes() ? 0.8 : nest.kind == Kind::softmax ? 2 : 8;
  const double columns_in_all = real(turns_of(nest.loops) / rows().extent);
  const double read = real(turns_of(nest.loops) / columns().extent) *
                      real(ceil_div(columns().extent, vectors.lanes()));
  Cycles cycles = memory_cycles(problem, streams);
  cycles.arithmetic =
      read * passes_cycles(nest, access_cycles(1, 1), 2) + per_column * columns_in_all +
      (nest.normalizes() ? read : read / real(rows().extent)) *
          finishing_cycles(nest, columns(), program_of(problem.formula).get(), vectors.lanes());
  return cycles;
}

std::unique_ptr<Executable> ColumnsBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<LoadedColumns>(*this, threads, listings);
}

}  // namespace shapejit::cpu

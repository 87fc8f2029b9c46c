#include "src/targets/cpu/nest/loops.hpp"

#include <algorithm>
#include <cstring>

#include "src/targets/cpu/streaming.hpp"

namespace shapejit::cpu {
namespace {

/// Estimates are for a core that does two vector operations a cycle.
constexpr double kOperation = 0.5;
/// Enough to hide the cost of a call.
constexpr int64_t kElementsOfABlock = 8192;
constexpr double kBeyondL3Bytes = 32 << 20;
/// One core gets more from memory in several streams than in one.
constexpr int64_t kStreams = 4;
/// A transposing block reads a line of x for each of its lanes, and all stay in L1.
constexpr int64_t kTransposedLanes = 64;

template <class Index>
void check_indices(const std::byte* indices, int64_t count, int64_t rows) {
  for (int64_t i = 0; i < count; ++i) {
    Index index = 0;
    std::memcpy(&index, indices + i * sizeof(index), sizeof(index));
    require<InvalidArgument>(index >= -rows && index < rows, "indices",
                             "element {} is {}, and x has {} rows", i, index, rows);
  }
}

struct LoadedLoops final : Executable {
  Footprint footprint() const override {
    return {.code_bytes = code.size(), .scratch_bytes = scratch_bytes, .useful_threads = threads};
  }

  void run(const Call& call) const override {
    if (check != nullptr) check(call.input(1), indices, table_rows);
    const bool streams =
        streamed && reinterpret_cast<std::uintptr_t>(call.y()) % x86::kCacheLine == 0;
    const Blocks& chosen = streams ? *streamed : plain.value();
    call.team.share(chosen.count(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      Views views = views_of(call);
      if (keeps_exponentials) views[kSideView] = scratch;
      for (const auto& [view, function, offset] : tabulated) {
        const Views to_values = {views[view], scratch + offset};
        code.function_at<x86::NestFunction>(function)(to_values.data());
        views[view] = scratch + offset;
      }
      chosen.run(code, views, begin, end);
      if (streams) StreamedBlock::finish();
    });
  }

  struct Tabulated {
    int view;
    std::size_t function;
    int64_t offset;  ///< In scratch memory.
  };

  std::optional<Blocks> plain, streamed;
  std::vector<Tabulated> tabulated;
  bool keeps_exponentials = false;
  x86::CodeBlock code;
  int64_t scratch_bytes = 0;
  int threads = 1;
  // Of a gather.
  void (*check)(const std::byte*, int64_t, int64_t) = nullptr;
  int64_t indices = 0, table_rows = 0;
};

/// Makes a block go through several stretches of itself at once, if they come out even.
void interleave(x86::NestBlock& block) {
  constexpr int64_t kLanesOfATurn = 64;
  std::vector<Loop>& loops = block.nest.loops;
  const auto outer = std::ranges::find_if(loops, [](const Loop& loop) { return loop.extent > 1; });
  if (outer == loops.end()) return;
  const int64_t run = &*outer == &block.lanes() ? kLanesOfATurn : 1;
  if (outer->extent % (kStreams * run) != 0 || (run > 1 && block.nest.kind != Nest::Kind::copy) ||
      outer->is_reduced())
    return;
  const auto in_steps_of = [whole = *outer](int64_t step, int64_t turns) {
    Loop loop{turns, whole.strides};
    for (int64_t& stride : loop.strides) stride *= step;
    return loop;
  };
  const int64_t stretch = outer->extent / kStreams;
  outer->extent = run;
  loops.insert(outer, {in_steps_of(run, stretch / run), in_steps_of(stretch, kStreams)});
}

bool is_transposed(const Nest& nest) {
  return nest.kind == Nest::Kind::copy && nest.loops.size() > 1 &&
         std::abs(nest.loops.back().strides[kViewOfX]) > 1 &&
         nest.loops[nest.loops.size() - 2].strides[kViewOfX] == 1;
}

void move_to_end(std::vector<Loop>& loops, std::vector<Loop>::iterator loop) {
  if (loop != loops.end()) std::rotate(loop, loop + 1, loops.end());
}

}  // namespace

Cycles memory_cycles(const NestProblem& problem, bool streams) {
  const double all = problem.nest.bytes();
  const double written = problem.nest.bytes_of(kViewOfY);
  const double reading = fetch_cycles(all - written, streams ? all - written : all);
  // A plain store reads its line from memory first.
  return {.fetching = reading + (streams ? streaming_cycles(written, written)
                                         : 2 * fetch_cycles(written, all))};
}

double access_cycles(int64_t stride, int64_t lanes) {
  return stride == 0 || stride == 1 ? 0.5 : real(lanes);
}

double passes_cycles(const Nest& nest, double loading, int exponentials) {
  constexpr double kExponential = 6;
  return (nest.normalizes() ? 3 : 1) * (loading + kOperation) +
         (nest.kind == Nest::Kind::softmax ? exponentials * kExponential : 0);
}

double finishing_cycles(const Nest& nest, const Loop& lanes, const expression::Program* formula,
                        int64_t vector_lanes) {
  double cycles = formula != nullptr ? kOperation * formula->operations() : 0;
  for (int view = kViewOfY; view < nest.views(); ++view)
    cycles += access_cycles(lanes.strides[view], std::min(lanes.extent, vector_lanes));
  return cycles;
}

LoopsBlocking::LoopsBlocking(const NestProblem& its_problem, Nest nest, std::size_t lanes,
                             x86::Isa isa)
    : problem(its_problem),
      vectors(isa),
      lanes_index(lanes),
      program(program_of(problem.formula)),
      block{.nest = std::move(nest), .formula = program.get()} {
  block.lanes_are_reduced = block.nest.loops[lanes].is_reduced();
  if (block.nest.gathers()) block.lookup = {block.nest.table_stride, block.nest.table_rows};
  if (program) tabulations = Tabulation::take_from(*program, block.nest);
  order_loops();
  choose_streams();
  choose_parts();
  if (!interleaves && !block.spreads_sets) choose_lookahead();
  if (block.nest.kind == Nest::Kind::softmax && block.lanes_are_reduced) keep_exponentials();
}

void LoopsBlocking::order_loops() {
  std::vector<Loop>& loops = block.nest.loops;
  const Loop lanes = loops[lanes_index];
  loops.erase(loops.begin() + static_cast<std::ptrdiff_t>(lanes_index));
  if (block.nest.kind == Nest::Kind::copy && std::abs(lanes.strides[kViewOfX]) > 1) {
    move_to_end(loops, std::ranges::find(loops, 1,
                                         [](const Loop& loop) { return loop.strides[kViewOfX]; }));
  }
  loops.push_back(lanes);
  std::ranges::stable_partition(loops, [](const Loop& loop) { return !loop.is_reduced(); });
}

/// The hardware's prefetchers keep up best with several streams, unless arithmetic holds them up.
void LoopsBlocking::choose_streams() {
  constexpr int kMostOperations = 6;
  const Nest& nest = block.nest;
  if (nest.bytes() <= kBeyondL3Bytes || nest.normalizes() || is_transposed(nest)) return;
  block.spreads_sets = block.lanes_are_reduced && block.lanes().extent == nest.terms() &&
                       nest.terms() >= kElementsOfABlock;
  const bool is_light =
      nest.kind != Nest::Kind::copy || !program || program->operations() <= kMostOperations;
  interleaves = favours_streams() && is_light && !block.spreads_sets;
}

void LoopsBlocking::choose_parts() {
  const std::vector<Loop>& loops = block.nest.loops;
  parts.resize(loops.size());
  int64_t elements = 1;
  for (std::size_t i = loops.size(); i-- > 0; elements *= parts[i]) {
    const bool is_lanes = &loops[i] == &block.lanes();
    const int64_t grain =
        !is_lanes ? 1
        : block.nest.kind == Nest::Kind::copy
            ? (is_transposed(block.nest) ? kTransposedLanes : int64_t{8} * vectors.lanes())
            : int64_t{vectors.lanes()} * vectors_side_by_side(vectors.isa, block.nest.kind);
    const int64_t streams = interleaves && elements < 4 * kElementsOfABlock ? kStreams : 1;
    const int64_t most = is_lanes && is_transposed(block.nest)
                             ? kTransposedLanes
                             : streams * round_up(ceil_div(kElementsOfABlock, elements), grain);
    parts[i] = loops[i].is_reduced() ? loops[i].extent : std::min(most, loops[i].extent);
  }
}

/// Arithmetic holds up the hardware's prefetchers, a normalization reads nothing new in its later
/// passes, and no prefetcher follows a column.
void LoopsBlocking::choose_lookahead() {
  // On Zen 5, half as far was up to a fifth slower, and twice as far no faster.
  constexpr int64_t kBytesAhead = 8192;
  constexpr int64_t kRowsAhead = 8;
  const Nest& nest = block.nest;
  for (int view = 0; view < nest.views(); ++view) {
    const bool gains = view != kViewOfY || (nest.normalizes() && nest.bytes() > kBeyondL3Bytes);
    if (gains && nest.bytes_of(view) > real(l2_bytes()))
      block.lookahead[view] = kBytesAhead / size_of(nest.types[view]);
  }
  int64_t& of_x = block.lookahead[kViewOfX];
  if (nest.gathers()) of_x = 0;
  if (of_x == 0 || nest.kind == Nest::Kind::copy || (block.lanes_are_reduced && !nest.normalizes()))
    return;
  const int64_t tile =
      block.lanes_are_reduced ? 1 : vectors.lanes() * vectors_side_by_side(vectors.isa, nest.kind);
  const int64_t tile_bytes = nest.terms() * tile * size_of(nest.types[kViewOfX]);
  const std::vector<Loop> kept = nest.loops_that(false);
  if (tile_bytes <= l2_bytes() / 4 && block.lanes_are_reduced && !kept.empty()) {
    of_x = ceil_div(kBytesAhead, tile_bytes) * kept.back().strides[kViewOfX];
  } else if (tile_bytes <= l2_bytes() / 4 && !block.lanes_are_reduced) {
    of_x = std::max(tile, ceil_div(kBytesAhead, nest.terms() * x86::kFloatBytes));
  } else if (!block.lanes_are_reduced) {
    of_x = std::max(of_x, kRowsAhead * nest.loops.back().strides[kViewOfX]);
  }
}

void LoopsBlocking::keep_exponentials() {
  std::vector<Loop> loops = block.nest.loops;
  int64_t floats = 1;
  for (auto loop = loops.rbegin(); loop != loops.rend() && loop->is_reduced(); ++loop) {
    loop->strides[kSideView] = floats;
    floats *= round_up(loop->extent, loop == loops.rbegin() ? vectors.lanes() : 1);
  }
  if (floats * x86::kFloatBytes > l2_bytes() / 4) return;
  block.nest.loops = loops;
  block.keeps_exponentials = true;
  exponentials_bytes = round_up(floats * x86::kFloatBytes, x86::kCacheLine);
}

std::string LoopsBlocking::parameters() const {
  return fmt::format("lanes={}{}", lanes_index, block.streams ? " streamed" : "");
}

int64_t LoopsBlocking::items() const {
  int64_t count = 1;
  for (std::size_t i = 0; i < parts.size(); ++i)
    count *= ceil_div(block.nest.loops[i].extent, parts[i]);
  return count;
}

/// What reading x in narrow strips costs besides, if they are too many for the prefetchers.
double LoopsBlocking::scattered_cycles() const {
  constexpr int64_t kFollowedStreams = 32;
  const Nest& nest = block.nest;
  const int64_t element = size_of(nest.types[kViewOfX]);
  const int64_t run = block.lanes_are_reduced ? block.lanes().extent : 1;
  const int64_t strips = nest.terms() / run;
  if (strips == 1) return 0;
  const int64_t width = block.lanes_are_reduced ? run
                                                : int64_t{vectors.lanes()} *
                                                      vectors_side_by_side(vectors.isa, nest.kind);
  const bool is_fetched_ahead =
      nest.normalizes() && !block.lanes_are_reduced && strips * width * element <= l2_bytes() / 16;
  const bool shares_sets =
      nest.loops_that(true).front().strides[kViewOfX] * element % kWayBytes == 0;
  const bool is_scattered = (strips > kFollowedStreams && !is_fetched_ahead) ||
                            (shares_sets && strips > l1_bytes() / kWayBytes);
  if (!is_scattered || (!block.lanes_are_reduced && block.lanes().extent <= width)) return 0;
  const double bytes = nest.bytes_of(kViewOfX);
  return fetch_cycles(bytes, bytes) * std::min(2.0 * x86::kCacheLine / real(width * element), 4.0);
}

Cycles LoopsBlocking::estimate() const {
  constexpr double kAcrossLanes = 8;
  constexpr double kAdditionLatency = 3;
  const Nest& nest = block.nest;
  const Loop& lanes = block.lanes();
  const int64_t filled = std::min<int64_t>(lanes.extent, vectors.lanes());
  const double terms = real(nest.terms());
  const double side_by_side = real(ceil_div(lanes.extent, filled));
  const double read = real(turns_of(nest.loops) / lanes.extent) * side_by_side;
  const double rows = real(turns_of(nest.loops)) / terms;
  double loading = access_cycles(lanes.strides[kViewOfX], is_transposed(nest) ? 4 : filled);
  if (block.lanes_are_reduced && nest.terms() > lanes.extent)
    loading = std::max(loading, kAdditionLatency / side_by_side - kOperation);
  const double written = nest.normalizes() ? read : block.lanes_are_reduced ? rows : read / terms;
  Cycles cycles = memory_cycles(problem, block.streams);
  cycles.moving = scattered_cycles();
  cycles.arithmetic =
      read * passes_cycles(nest, loading, block.keeps_exponentials ? 1 : 2) +
      written * finishing_cycles(nest, lanes, program.get(), vectors.lanes()) +
      (block.lanes_are_reduced ? rows * (nest.normalizes() ? 3 : 1) * kAcrossLanes : 0);
  return cycles;
}

std::unique_ptr<Executable> LoopsBlocking::emit(int threads, Listings* listings) const {
  auto loaded = std::make_unique<LoadedLoops>();
  x86::Assembler a(vectors);
  x86::NestBlock plain = block;
  plain.streams = false;
  const auto emit_shape = [&](x86::NestBlock shape) {
    if (interleaves) interleave(shape);
    return (shape.nest.kind == Nest::Kind::copy ? x86::emit_map : x86::emit_rows)(a, shape);
  };
  loaded->plain.emplace(plain, parts, emit_shape);
  if (block.streams) loaded->streamed.emplace(block, parts, emit_shape);
  loaded->keeps_exponentials = block.keeps_exponentials;
  loaded->scratch_bytes = exponentials_bytes;
  for (const Tabulation& one : tabulations) {
    loaded->tabulated.push_back({one.view, one.emit(a), loaded->scratch_bytes});
    loaded->scratch_bytes += one.bytes();
  }
  loaded->code = a.finish(listings);
  loaded->threads = threads;
  if (block.nest.gathers()) {
    const DType index = block.nest.types[kSideView];
    loaded->check = index == DType::s64 ? check_indices<int64_t> : check_indices<std::int32_t>;
    loaded->indices = static_cast<int64_t>(problem.nest.bytes_of(kSideView)) / size_of(index);
    loaded->table_rows = block.nest.table_rows;
  }
  return loaded;
}

}  // namespace shapejit::cpu

// Plans, specializes and runs templates/cpu/transpose_tiles.hpp, once for each move of a problem.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <set>

#include "jit/orc/linker.hpp"
#include "src/operations/transpose/box.hpp"
#include "src/operations/transpose/planners.hpp"
#include "src/targets/cpu/model.hpp"
#include "src/targets/cpu/specialize.hpp"
#include "src/targets/cpu/streaming.hpp"
#include "templates/cpu/transpose_nest.hpp"

namespace shapejit::transpose {
namespace {

static_assert(TransposeNest::kMostAxes >= kMostAxes);

void append(TransposeNest::Loops& loops, const MovedAxis& axis) {
  if (axis.extent == 1) return;
  loops.axes[loops.rank++] = axis;
  loops.count *= axis.extent;
}

TransposeNest::Runs runs_of(const Box& box, Side side) {
  TransposeNest::Runs runs{box.run(side), {}};
  for (std::size_t rank = box.axes_of_run(side); rank < box.axes.size(); ++rank) {
    const BoxAxis& axis = box.axes[box.order(side)[rank]];
    append(runs.starts, {axis.tile, axis.x_stride, axis.y_stride});
  }
  return runs;
}

/// The axis on which y's runs end, and the elements of it that make up a cache line.
struct SeamAxis {
  explicit SeamAxis(const Box& box) {
    if (box.axes_of_run(Side::y) == 0) return;
    const BoxAxis& last = box.axes[box.order(Side::y)[box.axes_of_run(Side::y) - 1]];
    if (last.tiles() == 1) return;
    const int64_t line = ceil_div(kLineBytes, last.y_stride * box.element_bytes);
    // A larger overlap would cost more than the lines that it joins.
    if (4 * line > last.tile || last.y_stride * box.element_bytes > 2 * kLineBytes) return;
    axis = &last;
    overlap = line;
  }

  int64_t overlapping_tiles(const Box& box) const {
    if (axis == nullptr) return box.tiles();
    return box.tiles() / axis->tiles() * ceil_div(axis->extent - overlap, axis->tile - overlap);
  }

  const BoxAxis* axis = nullptr;
  int64_t overlap = 0;
};

TransposeNest nest_of(const Box& box, bool streamed) {
  TransposeNest nest;
  const SeamAxis seam(box);
  // Streaming stores may go anywhere, which leaves the order to the loads.
  for (const std::size_t i : box.order(streamed ? Side::x : Side::y)) {
    const BoxAxis& axis = box.axes[i];
    if (axis.tiles() == 1) continue;
    if (streamed && &axis == seam.axis)
      nest.seam = {nest.whole.rank, seam.overlap, box.run_alignment(Side::y) < kLineBytes ? 1 : 0};
    nest.tile[nest.whole.rank] = axis.tile;
    nest.whole.axes[nest.whole.rank++] = {axis.extent, axis.x_stride, axis.y_stride};
  }
  const std::size_t across = std::max<std::size_t>(box.order(Side::x).front(), 1);
  int64_t in_buffer = 1;
  for (std::size_t i = 0; i < box.axes.size(); ++i) {
    const BoxAxis& axis = box.axes[i];
    const MovedAxis loop{axis.tile, axis.x_stride, streamed ? in_buffer : axis.y_stride};
    in_buffer *= axis.length(Side::y);
    if (i == 0 || i == across) {
      (i == 0 ? nest.along : nest.across) = loop;
    } else {
      append(nest.planes, loop);
    }
  }
  nest.padding = box.axes.front().padding;
  nest.streamed = streamed ? 1 : 0;
  nest.x_runs = runs_of(box, Side::x);
  nest.y_runs = runs_of(box, Side::y);
  return nest;
}

double output_bytes(const Box& box) {
  return real(box.tiles()) * real(box.bytes(Side::y));
}

double run_bytes(const Box& box, Side side) {
  return real(box.run(side) * box.element_bytes);
}

bool can_stream(const Box& box) {
  return output_bytes(box) >= cpu::kLeastStreamedBytes &&
         box.bytes(Side::y) <= TransposeNest::kBufferBytes && run_bytes(box, Side::y) >= kLineBytes;
}

/// How many times over the first lines of a tile's runs fill a set of L1.
double crowding_of_runs(const Box& box, Side side) {
  const MovedAxis first = runs_of(box, side).starts.axes[0];
  const int64_t stride = side == Side::x ? first.x_stride : first.y_stride;
  return real(lines_per_set(first.extent, stride * box.element_bytes)) / kWaysOfL1;
}

/// Measured on Ice Lake.
double streamed_cycles(const Box& box) {
  constexpr double kPerByte = 0.18;
  // What a run costs beyond its bytes; in y, much more if it starts within a line.
  constexpr double kPerRead = 40;
  constexpr double kPerWrite = 20;
  constexpr double kPerSplitWrite = 100;
  constexpr double kOfReading = 0.7;
  const double split = box.run_alignment(Side::y) < kLineBytes ? 1
                       : box.alignment < kLineBytes            ? 0.5
                                                               : 0;
  const SeamAxis seam(box);
  // Where tiles overlap, only the first and the last store a part of a line.
  const double split_writes = seam.axis != nullptr ? split / real(seam.axis->tiles()) : split;
  const double reread = split * (real(seam.overlapping_tiles(box)) / real(box.tiles()) - 1);
  // The hardware prefetches along only so many runs.
  const double streams = real(box.bytes(Side::x)) / run_bytes(box, Side::x);
  const double crowding = std::clamp((streams - 48) / 140, 0.0, 1.0);
  return output_bytes(box) * kPerByte *
         (1 + crowding + kOfReading * reread + kPerRead / run_bytes(box, Side::x) +
          (kPerWrite + split_writes * kPerSplitWrite) / run_bytes(box, Side::y));
}

/// Measured on Ice Lake and Zen 4.
double tiled_cycles(const Box& box) {
  constexpr double kPerByte = 0.1;
  constexpr double kPerTileByte = 1e-5;
  // What a run costs beyond its bytes, and how much more if the runs share a set.
  constexpr double kPerRun = 6;
  constexpr double kPerCrowdedRead = 4;
  constexpr double kPerCrowdedWrite = 16;
  // The order of the loops can spare one side only.
  constexpr double kBothCrowded = 0.1;
  const double reads = crowding_of_runs(box, Side::x);
  const double writes = crowding_of_runs(box, Side::y);
  const double bytes = output_bytes(box);
  return (bytes * kPerByte + cpu::fetch_cycles(3 * bytes, 2 * bytes)) *
         (1 + kPerTileByte * real(box.bytes(Side::y)) +
          (kPerRun + kPerCrowdedRead * std::min(reads, 1.0)) / run_bytes(box, Side::x) +
          (kPerRun + kPerCrowdedWrite * std::min(writes, 1.0)) / run_bytes(box, Side::y) +
          kBothCrowded * std::max(std::min(reads, writes) - 1, 0.0));
}

/// One move's code.
struct Part {
  TransposeFunction* entry;
  TransposeNest::Seam seam;
  int64_t items, overlapping_items, x_bytes, y_bytes;
  orc::LinkedObject object{};                   // If it is specialized,
  std::unique_ptr<const TransposeNest> nest{};  // and if it is generic.
};

class TiledTranspose final : public Executable {
 public:
  TiledTranspose(std::vector<Part> parts, int threads)
      : parts_(std::move(parts)), threads_(threads) {}

  Footprint footprint() const override {
    std::size_t bytes = 0;
    for (const Part& part : parts_)
      bytes += part.nest ? sizeof(TransposeNest) : part.object.code.size();
    return {.code_bytes = bytes, .useful_threads = threads_};
  }

  void run(const Call& call) const override {
    for (const Part& part : parts_) {
      const bool overlaps = part.seam.overlap_for(call.y() + part.y_bytes) > 0;
      call.team.share(overlaps ? part.overlapping_items : part.items,
                      [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
                        part.entry(part.nest.get(), call.x() + part.x_bytes,
                                   call.y() + part.y_bytes, begin, end);
                      });
    }
  }

 private:
  std::vector<Part> parts_;
  int threads_;
};

class TiledPlan final : public Plan {
 public:
  TiledPlan(std::vector<Box> boxes, bool streamed, bool generic, x86::Isa isa)
      : boxes_(std::move(boxes)), streamed_(streamed), generic_(generic), isa_(isa) {}

  std::string algorithm() const override { return streamed_ ? "streamed" : "tiled"; }
  std::string parameters() const override { return "tile=" + boxes_.front().name(); }
  bool is_generic() const override { return generic_; }

  bool fits() const {
    const Box& main = boxes_.front();
    return streamed_ ? can_stream(main) : main.bytes(Side::y) <= TransposeNest::kBufferBytes;
  }

  double estimated_seconds() const override {
    double cycles = 0;
    for (const Box& box : boxes_)
      cycles += streamed_ && can_stream(box) ? streamed_cycles(box) : tiled_cycles(box);
    return cycles / cpu::kHertz;
  }

  std::string reason() const override {
    const Box& main = boxes_.front();
    return fmt::format("{} tiles, with runs of {} and {} bytes", main.tiles(),
                       main.run(Side::x) * main.element_bytes,
                       main.run(Side::y) * main.element_bytes);
  }
  bool needs_compiler() const override { return !generic_; }

  Code compile(const std::string& /*symbol*/, Listings* listings) const override {
    Code code{orc::compiler_version(), {}};
    for (const Box& box : boxes_) {
      code.objects.push_back(cpu::specialize(templates::transpose_bitcode(),
                                             fmt::format("transpose_{}", box.element_bytes),
                                             "bound_nest", nest_for(box), isa_, listings));
    }
    return code;
  }

  std::unique_ptr<Executable> load(const Code& code, Listings* /*listings*/) const override {
    std::vector<Part> parts;
    for (const Box& box : boxes_) {
      const int64_t size = box.element_bytes;
      Part part{nullptr,
                nest_for(box).seam,
                box.tiles(),
                SeamAxis(box).overlapping_tiles(box),
                box.x_offset * size,
                box.y_offset * size};
      if (generic_) {
        part.nest = std::make_unique<TransposeNest>(nest_for(box));
        part.entry = kGenericTransposes[std::countr_zero<std::uint64_t>(size)];
      } else {
        part.object = orc::link(code.object(parts.size()));
        part.entry = part.object.entry<TransposeFunction>();
      }
      parts.push_back(std::move(part));
    }
    return std::make_unique<TiledTranspose>(
        std::move(parts), useful_threads(estimated_seconds(), boxes_.front().tiles()));
  }

 private:
  TransposeNest nest_for(const Box& box) const {
    return nest_of(box, streamed_ && can_stream(box));
  }

  std::vector<Box> boxes_;
  bool streamed_, generic_;
  x86::Isa isa_;
};

Plans plans_with_runs(const Transpose& op, std::initializer_list<int64_t> run_bytes, bool generic,
                      x86::Isa isa) {
  std::vector<Move> moves = moves_of(op);
  // A short axis that stays innermost is best moved as one element. x86 needs no alignment for it.
  for (Move& move : moves) {
    if (const Move wide = with_widest_elements(move, 16); wide.axes.size() < move.axes.size())
      move = wide;
  }

  Plans plans;
  std::set<std::string> names;
  for (const int64_t x_run : run_bytes) {
    for (const int64_t y_run : run_bytes) {
      std::vector<Box> boxes;
      boxes.reserve(moves.size());
      for (const Move& move : moves) boxes.emplace_back(move, op.align.value_or(1), x_run, y_run);
      for (const bool streamed : {false, true}) {
        auto plan = std::make_unique<TiledPlan>(boxes, streamed, generic, isa);
        if (plan->fits() && names.insert(plan->name()).second) plans.push_back(std::move(plan));
      }
    }
  }
  return plans;
}

}  // namespace

Plans plan_on_cpu(const Transpose& op, x86::Isa isa) {
  return plans_with_runs(op, {32, 64, 128, 256, 512, 1024, 4096, 16384}, false, isa);
}

std::unique_ptr<Plan> generic_plan_on_cpu(const Transpose& op, x86::Isa isa) {
  Plans plans = plans_with_runs(op, {32, 128, 512, 4096}, true, isa);
  return std::move(*std::ranges::min_element(plans, {}, &Plan::estimated_seconds));
}

}  // namespace shapejit::transpose

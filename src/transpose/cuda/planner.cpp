// Plans and launches templates/cuda/transpose.cu, once for each move of a problem.
// src/gpu/cost_model.hpp says where the constants come from.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "jit/nvrtc/compiler.hpp"
#include "src/core/operation.hpp"
#include "src/gpu/cost_model.hpp"
#include "src/gpu/templates.hpp"
#include "src/transpose/cuda/walks.hpp"
#include "src/transpose/planners.hpp"

namespace shapejit::transpose {
namespace {

// For a direct tile, and a staged one.
constexpr double kStart[] = {1700, 1900};
constexpr double kLatency[] = {500, 700};
constexpr double kPerPass[] = {100, 30};
constexpr double kPerRead[] = {1, 1.5};
constexpr double kMemoryFactor[] = {0.9, 0.9};
// For x, and for y: what a run costs beyond its bytes, and more if it starts within a sector or a
// line.
constexpr double kPerRun[] = {10, 10};
constexpr double kPerSplitSector[] = {16, 32};
constexpr double kPerSplitLine[] = {8, 8};

constexpr double kPerTile = 30;
constexpr double kPerAccess = 3;
constexpr double kPerScatteredRead = 0.5;
constexpr double kPerOddRead = 1;

constexpr int64_t kMostTileBytes = 48 << 10;

template <class Items, class Get>
std::vector<int64_t> each(const Items& items, const Get& get) {
  std::vector<int64_t> values(items.size());
  std::ranges::transform(items, values.begin(), get);
  return values;
}

/// One launch.
struct Part {
  Part(Box whole, bool is_staged, int way)
      : box(std::move(whole)), staged(is_staged), walks(box, staged), order(way) {}

  int64_t shared_bytes() const {
    return staged ? round_up(box.elements(Side::x) * box.element_bytes, 128) : 0;
  }

  int64_t threads() const {
    const int64_t work = count_of(walks.units) * walks.pack;
    const int64_t passes =
        ceil_div(count_of(walks.units), work >= 1024 || box.tiles() < 512 ? 256 : 128);
    return round_up(ceil_div(count_of(walks.units), passes), 32);
  }

  double moved_bytes() const {
    return real(box.tiles()) *
           real((box.elements(Side::x) + box.elements(Side::y)) * box.element_bytes);
  }

  gpu::Demand demand(const gpu::Architecture& gpu) const;
  cuda::Prelude prelude() const;

  Box box;
  bool staged;
  Walks walks;
  int order;
};

gpu::Demand Part::demand(const gpu::Architecture& gpu) const {
  const int mode = staged ? 1 : 0;
  double waste = 0;
  for (const Side side : {Side::x, Side::y}) {
    const int i = static_cast<int>(side);
    const int64_t alignment = box.run_alignment(side);
    waste += (kPerRun[i] + (alignment < 32 ? kPerSplitSector[i] : 0) +
              (alignment < 128 ? kPerSplitLine[i] : 0)) /
             real(box.run(side) * box.element_bytes);
  }
  const double units = real(count_of(walks.units));
  const double reads = units * real(walks.store.count);
  const double accesses = units * real(walks.pack) + (staged ? real(count_of(walks.loads)) : 0);
  const double apart =
      real(std::abs(box.axes[0].x_stride)) * real(walks.store.count * box.element_bytes);
  const double lines_per_read = staged ? 0 : std::min(apart / 4, 32.0);
  const double per_read = kPerRead[mode] + kPerScatteredRead * lines_per_read +
                          (walks.store.axes > 1 ? kPerOddRead : 0);
  return {.tiles = box.tiles(),
          .resident = gpu.resident_blocks(threads(), 40, shared_bytes()),
          .start = kStart[mode],
          .busy = kPerTile + (kPerAccess * accesses + per_read * reads) / 32,
          .latency = kLatency[mode] + kPerPass[mode] * (accesses + reads / 4) / real(threads()),
          .l2_bytes = 0,
          .memory_factor = kMemoryFactor[mode] * (1 + waste)};
}

cuda::Prelude Part::prelude() const {
  // Blocks that run together are then neighbours in both x and y.
  std::vector<BoxAxis> grid = box.axes;
  std::ranges::stable_sort(grid, {}, [&](const BoxAxis& axis) {
    const double x = real(axis.nearness_in_x()), y = real(std::abs(axis.y_stride));
    return real(axis.tile) * (order == 0 ? y : order == 1 ? x : std::min(x, y));
  });
  double reach = real(std::max(box.x_offset, box.y_offset));
  for (const BoxAxis& axis : grid) {
    reach += real(axis.extent + axis.padding) *
             real(std::max(std::abs(axis.x_stride), std::abs(axis.y_stride)));
  }
  Walks spread = walks;
  if (staged) spread.spread_over_banks();

  cuda::Prelude text(reach > real(kMaxExtent));
  return text.number("kElementBytes", box.element_bytes)
      .number("kAlignment", box.alignment)
      .number("kThreads", threads())
      .flag("kStaged", staged)
      .index("kOffsetOfX", box.x_offset)
      .index("kOffsetOfY", box.y_offset)
      .list("Tiles", each(grid, &BoxAxis::tiles))
      .list("Steps", each(grid, &BoxAxis::tile))
      .list("LastSteps", each(grid, [](const BoxAxis& axis) { return axis.extent - axis.tile; }))
      .list("StridesOfX", each(grid, &BoxAxis::x_stride))
      .list("StridesOfY", each(grid, &BoxAxis::y_stride))
      .number("kLoadCount", spread.load.count)
      .number("kLoads", count_of(spread.loads))
      .list("LoadExtents", each(spread.loads, &Digit::extent))
      .list("LoadStrides", each(spread.loads, &Digit::source))
      .number("kSwizzleBytes", spread.swizzle_bytes)
      .number("kStoreCount", spread.store.count)
      .number("kPack", spread.pack)
      .index("kPackStride", spread.pack_stride)
      .number("kUnits", count_of(spread.units))
      .list("UnitExtents", each(spread.units, &Digit::extent))
      .list("UnitSources", each(spread.units, &Digit::source))
      .list("UnitTargets", each(spread.units, &Digit::target))
      .list("UnitPositions", each(spread.units, &Digit::position))
      .list("RunExtents", each(spread.run, &Digit::extent))
      .list("RunSources", each(spread.run, &Digit::source))
      .number("kUnpadded", box.axes[0].tile)
      .number("kPadding", box.axes[0].padding);
}

class Launches final : public Executable {
 public:
  Footprint footprint() const override { return {.code_bytes = code_bytes}; }

  void run(const Call& call) const override {
    struct {
      const std::byte* x;
      std::byte* y;
    } operands{call.x, call.y};
    for (const auto& function : functions) function->launch(&operands, {}, call.stream);
  }

  std::vector<std::unique_ptr<cuda::Function>> functions;
  std::size_t code_bytes = 0;
};

class BoxPlan final : public Plan {
 public:
  BoxPlan(std::vector<Part> parts, const Machine& machine)
      : parts_(std::move(parts)), gpu_(machine), device_(machine.device) {}

  std::string name() const override {
    const Part& main = parts_.front();
    return fmt::format("{} tile={} order={}", main.staged ? "staged" : "direct", main.box.name(),
                       main.order);
  }

  double estimated_seconds() const override {
    double seconds = 0;
    for (const Part& part : parts_)
      seconds += gpu::estimate(gpu_, part.moved_bytes(), part.demand(gpu_)).seconds;
    return seconds;
  }

  std::string reason() const override {
    Part main = parts_.front();
    const int64_t size = main.box.element_bytes;
    std::string text = fmt::format(
        "{} tiles, with runs of {} and {} bytes, moved {} and {} at a time", main.box.tiles(),
        main.box.run(Side::x) * size, main.box.run(Side::y) * size,
        (main.staged ? main.walks.load.count : 1) * size, main.walks.store.count * size);
    if (!main.staged) return text;
    main.walks.spread_over_banks();
    return fmt::format("{}; {:.1f} passes to a read of shared memory", text,
                       main.walks.passes_per_read());
  }

  bool needs_compiler() const override { return true; }

  Code compile(Listings* listings) const override {
    Code code{cuda::compiler_version(), {}};
    for (const Part& part : parts_)
      code.objects.push_back(
          gpu::compile_template("transpose", part.prelude(), false, gpu_, listings));
    return code;
  }

  std::unique_ptr<Executable> load(const Code& code, Listings* /*listings*/) const override {
    auto launches = std::make_unique<Launches>();
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      launches->code_bytes += gpu::loaded_bytes(code.object(i));
      if (device_ < 0) continue;
      launches->functions.push_back(gpu::load_template(
          "transpose", code.object(i), {part.box.tiles(), part.threads(), part.shared_bytes()},
          gpu_, device_));
    }
    return launches;
  }

  bool fits() const {
    return std::ranges::all_of(parts_, [](const Part& part) {
      return part.box.elements(Side::y) * part.box.element_bytes <= kMostTileBytes &&
             (!part.staged || part.box.element_bytes <= part.box.alignment) &&
             part.box.tiles() <= kMaxExtent;
    });
  }

 private:
  std::vector<Part> parts_;
  gpu::Architecture gpu_;
  int device_;
};

}  // namespace

Plans plan_on_cuda(const Transpose& op, const Machine& machine) {
  const int64_t alignment = op.align.value_or(default_alignment(op.dtype, machine));
  std::vector<Move> moves;
  for (const Move& move : moves_of(op)) moves.push_back(with_widest_elements(move, alignment));

  Plans plans;
  std::set<std::string> names;
  constexpr int64_t kRunBytes[] = {32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384};
  for (const int64_t x_run : kRunBytes) {
    for (const int64_t y_run : kRunBytes) {
      for (const bool staged : {false, true})
        for (int order = 0; order < 3; ++order) {
          std::vector<Part> parts;
          parts.reserve(moves.size());
          for (const Move& move : moves)
            parts.emplace_back(Box(move, alignment, x_run, y_run), staged, order);
          auto plan = std::make_unique<BoxPlan>(std::move(parts), machine);
          if (plan->fits() && names.insert(plan->name()).second) plans.push_back(std::move(plan));
        }
    }
  }
  require<UnsupportedProblem>(!plans.empty(), "shape", "it needs more blocks than one launch has");
  return plans;
}

}  // namespace shapejit::transpose

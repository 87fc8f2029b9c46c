// Plans and launches the templates of templates/cuda/transpose, once for each move of a problem.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "jit/nvrtc/compiler.hpp"
#include "src/core/operation.hpp"
#include "src/operations/transpose/cuda/launch.hpp"
#include "src/operations/transpose/planners.hpp"
#include "src/targets/gpu/templates.hpp"

namespace shapejit::transpose {
namespace {

/// For 16-byte elements that are aligned only to 8.
Move in_halves(Move move) {
  for (MoveAxis& axis : move.axes)
    axis = {axis.extent, 2 * axis.x_stride, 2 * axis.y_stride, axis.padding};
  move.axes.insert(move.axes.end() - (move.is_padded() ? 1 : 0), {2, 1, 1});
  return {move.axes, move.element_bytes / 2, 2 * move.x_offset, 2 * move.y_offset};
}

class Launches final : public Executable {
 public:
  Footprint footprint() const override { return {.code_bytes = code_bytes}; }

  void run(const Call& call) const override {
    struct {
      const std::byte* x;
      std::byte* y;
    } operands{call.x(), call.y()};
    for (const gpu::Launcher& launcher : launchers) launcher.launch(&operands, {}, call.stream);
  }

  std::vector<gpu::Launcher> launchers;
  std::size_t code_bytes = 0;
};

class BoxPlan final : public Plan {
 public:
  BoxPlan(std::vector<Launch> parts, int device) : parts_(std::move(parts)), device_(device) {}

  bool is_generic() const override { return parts_.front().is_generic(); }
  std::string algorithm() const override {
    if (parts_.front().words) return "by_words";
    return parts_.front().is_staged() ? "staged" : "direct";
  }
  std::string parameters() const override {
    const Launch& main = parts_.front();
    return fmt::format("tile={}{}{}", main.box.name(), main.box.overlaps() ? " sectors" : "",
                       main.is_prefetched()  ? " prefetched"
                       : main.is_throttled() ? " throttled"
                       : main.words          ? fmt::format(" word={}", main.words->word_bytes)
                                             : "");
  }

  double estimated_seconds() const override {
    double seconds = 0;
    for (const Launch& part : parts_) seconds += part.estimated_seconds();
    return seconds;
  }

  std::string reason() const override {
    Launch main = parts_.front();
    const int64_t size = main.box.element_bytes;
    std::string text =
        fmt::format("{} tiles, with runs of {} and {} bytes, moved {} and {} at a time",
                    main.box.tiles(), main.box.run(Side::x) * size, main.box.run(Side::y) * size,
                    main.words ? main.words->piece_bytes
                               : (main.is_staged() ? main.walks.load.count : 1) * size,
                    main.words ? main.words->word_bytes : main.walks.store.count * size);
    if (!main.is_staged() && !main.words) return text;
    if (!main.words) main.walks.spread_over_banks();
    return fmt::format("{}; {:.1f} passes to a read of shared memory", text,
                       main.words ? real(main.words->passes * size) / real(main.words->word_bytes)
                                  : main.walks.passes_per_read());
  }

  bool needs_compiler() const override { return true; }

  Code compile(const std::string& symbol, Listings* listings) const override {
    Code code{cuda::compiler_version(), {}, symbol};
    for (const Launch& part : parts_)
      code.objects.push_back(gpu::compile_template(part.template_name(), symbol, part.prelude(),
                                                   part.leaves_room(), part.gpu, listings));
    return code;
  }

  std::unique_ptr<Executable> load(const Code& code, Listings* /*listings*/) const override {
    auto launches = std::make_unique<Launches>();
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Launch& part = parts_[i];
      launches->code_bytes += gpu::loaded_bytes(code.object(i));
      if (device_ < 0) continue;
      launches->launchers.push_back(
          {gpu::load_template(code, i, part.shape(), part.gpu, device_), given_words(part)});
    }
    return launches;
  }

  std::unique_ptr<Executable> load_sharing(const Executable& loaded) const override {
    auto launches = std::make_unique<Launches>();
    if (device_ < 0) return launches;
    const cuda::Function& code = dynamic_cast<const Launches&>(loaded).launchers.front().function;
    for (const Launch& part : parts_)
      launches->launchers.push_back({{code, part.shape()}, given_words(part)});
    return launches;
  }

  bool fits() const { return std::ranges::all_of(parts_, &Launch::fits); }

 private:
  static std::vector<int64_t> given_words(const Launch& part) {
    return part.is_generic() ? part.prelude().given_words() : std::vector<int64_t>();
  }

  std::vector<Launch> parts_;
  int device_;
};

}  // namespace

Plans plan_on_cuda(const Transpose& op, const Machine& machine) {
  const int64_t alignment = alignment_of(op, machine);
  std::vector<Move> moves = moves_of(op);
  for (Move& move : moves)
    move = move.element_bytes > alignment ? in_halves(move) : with_widest_elements(move, alignment);

  const gpu::Architecture gpu(machine);
  Plans plans;
  std::set<std::string> boxes;
  std::set<std::string> names;
  const auto add = [&](const std::vector<Box>& tiles, std::initializer_list<Launch::Way> ways) {
    for (const Launch::Way way : ways) {
      std::vector<Launch> parts;
      parts.reserve(tiles.size());
      for (const Box& tile : tiles) parts.emplace_back(tile, way, gpu);
      auto plan = std::make_unique<BoxPlan>(std::move(parts), machine.device);
      if (plan->fits() && names.insert(plan->name()).second) plans.push_back(std::move(plan));
    }
  };
  constexpr int64_t kRunBytes[] = {32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384};
  for (const int64_t x_run : kRunBytes) {
    for (const int64_t y_run : kRunBytes) {
      // Many lengths of runs give the same box.
      if (!boxes.insert(Box(moves.front(), alignment, x_run, y_run).name()).second &&
          moves.size() == 1)
        continue;
      std::vector<Box> tiles;
      tiles.reserve(moves.size());
      for (const Move& move : moves) tiles.emplace_back(move, alignment, x_run, y_run);
      using enum Launch::Way;
      add(tiles, {direct, staged, throttled, prefetched});
      if (tiles.front().overlap_by_a_sector(gpu::kSectorBytes))
        add(tiles, {staged, throttled, prefetched});
      add(tiles, {by_words, by_wide_words});
    }
  }
  require<UnsupportedProblem>(!plans.empty(), "shape", "it needs more blocks than one launch has");
  return plans;
}

std::unique_ptr<Plan> generic_plan_on_cuda(const Transpose& op, int64_t element_bytes,
                                           const Machine& machine) {
  if (alignment_of(op, machine) < element_bytes) return nullptr;
  const gpu::Architecture gpu(machine);
  std::vector<Launch> parts;
  for (const Move& move : moves_of(op))
    parts.push_back(
        Launch::generic(move.element_bytes > element_bytes ? in_halves(move) : move, gpu));
  auto plan = std::make_unique<BoxPlan>(std::move(parts), machine.device);
  if (!plan->fits()) return nullptr;
  return plan;
}

}  // namespace shapejit::transpose

// Plans, specializes and runs templates/cpu/transpose.cpp, once for each move of a problem.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "jit/orc/linker.hpp"
#include "jit/orc/specializer.hpp"
#include "src/cpu/model.hpp"
#include "src/transpose/moves.hpp"
#include "src/transpose/planners.hpp"
#include "templates/cpu/transpose_nest.hpp"
#include "templates/embedded.hpp"

namespace shapejit::transpose {
namespace {

/// A tile of x and one of y fit L1 together.
constexpr int64_t kTileBytes = 16384;
/// The largest register block of the template.
constexpr int64_t kLeastTileSide = 16;

struct Part {
  TransposeNest nest;
  int64_t items;
  int64_t x_bytes, y_bytes;
  bool zeros;
};

/// Removes and returns the axis with the smallest of some stride, or a unit axis if none is left.
TransposeNest::Axis take_fastest(std::vector<MoveAxis>& axes, int64_t MoveAxis::* stride) {
  if (axes.empty()) return {};
  const auto fastest = std::ranges::min_element(axes, {}, [&](const MoveAxis& axis) {
    return axis.*stride == 0 ? INT64_MAX : std::abs(axis.*stride);
  });
  const TransposeNest::Axis taken{fastest->extent, fastest->x_stride, fastest->y_stride};
  axes.erase(fastest);
  return taken;
}

Part arrange(Move move, int64_t element_bytes, bool zeros) {
  TransposeNest nest;
  nest.along = take_fastest(move.axes, &MoveAxis::y_stride);
  const bool copies_rows = nest.along.x_stride == 1 || zeros;
  nest.across = take_fastest(move.axes, copies_rows ? &MoveAxis::y_stride : &MoveAxis::x_stride);

  // Square where both axes are long; where one is short, the other gets its share.
  const int64_t elements = kTileBytes / element_bytes;
  const auto side =
      static_cast<int64_t>(std::uint64_t{1} << (std::bit_width<std::uint64_t>(elements) / 2));
  const auto fit = [&](int64_t extent, int64_t other_side) {
    return std::min(extent, round_up(ceil_div(elements, other_side), kLeastTileSide));
  };
  nest.tile_along = fit(nest.along.extent, copies_rows ? 1 : std::min(nest.across.extent, side));
  nest.tile_across = fit(nest.across.extent, nest.tile_along);

  int64_t items = nest.along.extent / nest.tile_along * (nest.across.extent / nest.tile_across);
  while (!move.axes.empty()) {
    nest.outer[nest.outer_rank] = take_fastest(move.axes, &MoveAxis::y_stride);
    items *= nest.outer[nest.outer_rank++].extent;
  }
  return {nest, items, move.x_offset * element_bytes, move.y_offset * element_bytes, zeros};
}

class TiledTranspose final : public Executable {
 public:
  TiledTranspose(std::vector<Part> parts, const Code& code, int threads)
      : parts_(std::move(parts)), threads_(threads) {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      code_bytes_ += objects_.emplace_back(orc::link(code.object(i))).code.size();
    }
  }

  Footprint footprint() const override {
    return {.code_bytes = code_bytes_, .useful_threads = threads_};
  }

  void run(const Call& call) const override {
    alignas(16) static constexpr std::array<std::byte, 16> kZero{};
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      const std::byte* x = part.zeros ? kZero.data() : call.x + part.x_bytes;
      std::byte* y = call.y + part.y_bytes;
      call.team.share(part.items, [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
        objects_[i].entry<TransposeFunction>()(x, y, begin, end);
      });
    }
  }

 private:
  std::vector<Part> parts_;
  std::vector<orc::LinkedObject> objects_;
  std::size_t code_bytes_ = 0;
  int threads_;
};

class TiledPlan final : public Plan {
 public:
  TiledPlan(const Transpose& op, x86::Isa isa) : isa_(isa), element_bytes_(size_of(op.dtype)) {
    for (Move move : moves_of(op)) {
      parts_.push_back(arrange(move, element_bytes_, false));
      if (!move.is_padded()) continue;
      move.y_offset += std::exchange(move.axes.back().extent, move.axes.back().padding);
      for (MoveAxis& axis : move.axes) axis.x_stride = 0;
      parts_.push_back(arrange(move, element_bytes_, true));
    }
    bytes_ = 2 * real(element_bytes_);
    for (const int64_t extent : op.shape) bytes_ *= real(extent);
  }

  std::string name() const override {
    const TransposeNest& nest = parts_.front().nest;
    return fmt::format("tiled tile={}x{} moves={}", nest.tile_across, nest.tile_along,
                       parts_.size());
  }

  double estimated_seconds() const override {
    constexpr double kL2BytesPerCycle = 32;
    return (bytes_ / kL2BytesPerCycle + cpu::fetch_cycles(bytes_, bytes_)) / cpu::kHertz;
  }

  std::string reason() const override {
    return fmt::format("{:.0f} bytes read and written", bytes_);
  }
  bool needs_compiler() const override { return true; }

  Code compile(Listings* listings) const override {
    Code code{orc::compiler_version(), {}};
    for (const Part& part : parts_) {
      const auto words = std::bit_cast<std::array<int64_t, sizeof(TransposeNest) / 8>>(part.nest);
      const orc::Instance instance{templates::transpose_bitcode().front().content,
                                   fmt::format("transpose_{}", element_bytes_), "nest", words};
      code.objects.push_back(orc::specialize(instance, isa_, listings));
    }
    return code;
  }

  std::unique_ptr<Executable> load(const Code& code, Listings* /*listings*/) const override {
    return std::make_unique<TiledTranspose>(
        parts_, code, useful_threads(estimated_seconds(), parts_.front().items));
  }

 private:
  x86::Isa isa_;
  int64_t element_bytes_;
  std::vector<Part> parts_;
  double bytes_;
};

}  // namespace

Plans plan_on_cpu(const Transpose& op, x86::Isa isa) {
  Plans plans;
  plans.push_back(std::make_unique<TiledPlan>(op, isa));
  return plans;
}

}  // namespace shapejit::transpose

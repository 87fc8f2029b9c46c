// f32 GEMM on the micro-kernel. A work item is a block of C's rows by one panel of its columns. A
// is read where it lies; B's panel is prepacked, packed into the thread's scratch, or read in
// place.
#include <algorithm>

#include "src/core/cpu_model.hpp"
#include "src/core/partition.hpp"
#include "src/gemm/planners.hpp"
#include "templates/x86/micro_kernel.hpp"
#include "templates/x86/panel_packer.hpp"

namespace shapejit::gemm {
namespace {

using x86::kFloatBytes;

constexpr int kPanelVectors = 2;

enum class PanelSource : std::uint8_t { in_place, scratch, prepacked };

struct Blocking {
  int64_t items() const { return geometry.gemm.batch * rows.count() * panels.count(); }
  int64_t panel_floats() const { return panels.part * geometry.gemm.k; }
  /// A broadcast B is packed once.
  int64_t distinct_bs() const { return geometry.b.batch_stride == 0 ? 1 : geometry.gemm.batch; }

  Geometry geometry;
  CpuModel cpu;
  PanelSource source;
  Partition rows;
  Partition panels;
};

class PanelGemm final : public Executable {
 public:
  PanelGemm(const Blocking& blocking, int threads, Listings* listings)
      : b_(blocking), threads_(threads) {
    const Matrices& b = b_.geometry.b;
    x86::Assembler a(b_.cpu.isa);
    for (int panel = 0; panel < b_.panels.kinds(); ++panel) {
      const int64_t columns = b_.panels.size_of_kind(panel);
      for (int rows = 0; rows < b_.rows.kinds(); ++rows) {
        products_[rows][panel] = emit_product(a, product(b_.rows.size_of_kind(rows), columns));
      }
      if (b_.source != PanelSource::in_place) {
        packers_[panel] =
            emit_panel_packer(a, {b.row_stride, b.column_stride}, b.rows, columns, b_.panels.part);
      }
    }
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    Footprint footprint{.code_bytes = code_.size(), .useful_threads = threads_};
    if (b_.source == PanelSource::scratch)
      footprint.scratch_bytes = b_.panel_floats() * kFloatBytes;
    if (b_.source == PanelSource::prepacked) {
      const Gemm& gemm = b_.geometry.gemm;
      footprint.packing = {.packed_bytes = packed_offset(b_.distinct_bs(), 0) * kFloatBytes,
                           .format = fmt::format("panels={} f32 {}x{}x{}", b_.panels.part,
                                                 b_.distinct_bs(), gemm.k, gemm.n)};
    }
    return footprint;
  }

  void pack(const void* weights, void* packed) const override {
    for (int64_t matrix = 0; matrix < b_.distinct_bs(); ++matrix) {
      for (int64_t panel = 0; panel < b_.panels.count(); ++panel) {
        pack_panel(static_cast<const float*>(weights), matrix, panel,
                   static_cast<float*>(packed) + packed_offset(matrix, panel));
      }
    }
  }

  void run(const Call& call) const override {
    const FloatOperands operands(call);
    const Geometry& geometry = b_.geometry;
    const bool reads_inputs = geometry.gemm.k > 0;
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t panel = item % b_.panels.count();
        const int64_t rows = item / b_.panels.count() % b_.rows.count();
        const int64_t matrix = item / b_.panels.count() / b_.rows.count();
        const int64_t offset =
            geometry.c.offset(matrix, b_.rows.begin(rows), b_.panels.begin(panel));
        code_.function_at<x86::ProductFunction>(
            products_[b_.rows.kind(rows)][b_.panels.kind(panel)])(
            reads_inputs ? operands.x + geometry.a.offset(matrix, b_.rows.begin(rows), 0) : nullptr,
            reads_inputs ? fetch_panel(operands.w, matrix, panel, scratch) : nullptr,
            operands.y + offset, operands.bias(b_.panels.begin(panel)), operands.residual(offset));
      }
    });
  }

 private:
  x86::Product product(int64_t rows, int64_t columns) const {
    const Geometry& geometry = b_.geometry;
    const Gemm& gemm = geometry.gemm;
    const bool in_place = b_.source == PanelSource::in_place;
    return {.rows = rows,
            .columns = columns,
            .depth = gemm.k,
            .a = {geometry.a.row_stride, geometry.a.column_stride},
            .panel_vectors = kPanelVectors,
            .b_row_stride = in_place ? geometry.b.row_stride : b_.panels.part,
            .b_panel_stride = b_.panel_floats(),
            .b_padded = !in_place,
            .prefetch_b = b_.source == PanelSource::prepacked &&
                          gemm.k * gemm.n * kFloatBytes > CpuModel::l2_bytes() / 2,
            .c = {geometry.c.row_stride},
            .epilogue = {static_cast<float>(gemm.alpha), static_cast<float>(gemm.beta), gemm.bias,
                         gemm.residual, gemm.act}};
  }

  int64_t packed_offset(int64_t matrix, int64_t panel) const {
    return (matrix * b_.panels.count() + panel) * b_.panel_floats();
  }

  void pack_panel(const float* b, int64_t matrix, int64_t panel, float* to) const {
    code_.function_at<x86::PackFunction>(packers_[b_.panels.kind(panel)])(
        b + b_.geometry.b.offset(matrix, 0, b_.panels.begin(panel)), to);
  }

  const float* fetch_panel(const float* b, int64_t matrix, int64_t panel,
                           std::byte* scratch) const {
    if (b_.source == PanelSource::in_place)
      return b + b_.geometry.b.offset(matrix, 0, b_.panels.begin(panel));
    if (b_.source == PanelSource::prepacked)
      return b + packed_offset(matrix % b_.distinct_bs(), panel);
    auto* packed = reinterpret_cast<float*>(scratch);
    pack_panel(b, matrix, panel, packed);
    return packed;
  }

  Blocking b_;
  int threads_;
  std::size_t products_[2][2] = {};
  std::size_t packers_[2] = {};
  x86::CodeBlock code_;
};

class PanelPlan final : public Plan {
 public:
  explicit PanelPlan(const Blocking& blocking) : blocking_(blocking) {
    const Gemm& gemm = blocking.geometry.gemm;
    const double b_vectors = real(gemm.batch * gemm.k) * real(ceil_div(gemm.n, blocking.cpu.lanes));
    const double b_bytes = real(gemm.k * gemm.n * kFloatBytes);
    products_ = b_vectors * real(gemm.m) / CpuModel::kFmasPerCycle;
    // Packing costs a pass over B. Left in place, a B that is larger than L1 is met piecemeal by
    // every register tile.
    constexpr double kL1Bytes = 32768;
    const double tiles =
        real(ceil_div(gemm.m, x86::max_tile_rows(blocking.cpu.isa, kPanelVectors)));
    const double in_place_passes = b_bytes > kL1Bytes ? tiles : 0;
    const double packing_passes =
        blocking.source == PanelSource::scratch ? 1.5 * real(blocking.rows.count()) : 0;
    fetches_ = 2 * b_vectors *
               (blocking.source == PanelSource::in_place ? in_place_passes : packing_passes);
  }

  std::string name() const override {
    constexpr std::string_view kSources[] = {"in_place", "scratch", "prepacked"};
    return fmt::format("panels rows={} b={}", blocking_.rows.part,
                       kSources[static_cast<int>(blocking_.source)]);
  }

  double estimated_seconds() const override { return (products_ + fetches_) / CpuModel::kHertz; }

  std::string reason() const override {
    return fmt::format("cycles: {:.0f} in products, {:.0f} fetching B", products_, fetches_);
  }

  std::unique_ptr<Executable> load(const Code& /*code*/, Listings* listings) const override {
    return std::make_unique<PanelGemm>(
        blocking_, useful_threads(estimated_seconds(), blocking_.items()), listings);
  }

 private:
  Blocking blocking_;
  double products_, fetches_;
};

}  // namespace

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  const Gemm& gemm = geometry.gemm;
  require<UnsupportedProblem>(gemm.dtype == DType::f32, "dtype", "gemm takes f32, not {}",
                              to_text(gemm.dtype));
  require<UnsupportedProblem>(!gemm.out_dtype, "out_dtype", "must be the same as dtype");
  require<UnsupportedProblem>(gemm.prepack == Prepack::none || gemm.prepack == Prepack::b,
                              "prepack", "only b can be prepacked");
  const CpuModel cpu(isa);
  // A block of A stays in half of L2 while the panels pass, unless that leaves too few rows to pay
  // for fetching a panel.
  const int64_t tile_rows = x86::max_tile_rows(isa, kPanelVectors);
  const int64_t fitting = CpuModel::l2_bytes() / 2 / kFloatBytes / std::max<int64_t>(gemm.k, 1);
  const int64_t rows =
      round_up(even_part(gemm.m, std::clamp<int64_t>(fitting, 128, 512)), tile_rows);

  Plans plans;
  const auto add = [&](PanelSource source) {
    plans.push_back(std::make_unique<PanelPlan>(Blocking{geometry,
                                                         cpu,
                                                         source,
                                                         {gemm.m, std::min(rows, gemm.m)},
                                                         {gemm.n, kPanelVectors * cpu.lanes}}));
  };
  if (gemm.prepack == Prepack::b) {
    add(PanelSource::prepacked);
  } else {
    if (geometry.b.column_stride == 1) add(PanelSource::in_place);
    add(PanelSource::scratch);
  }
  return plans;
}

}  // namespace shapejit::gemm

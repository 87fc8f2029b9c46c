// A product of a matrix and a few vectors, which are the rows of A or the columns of B.
//
// The matrix is read once, where it lies, and lanes run along its contiguous axis: as dot products
// if that is the reduction, and otherwise as the micro-kernel's columns. A work item is a stretch
// of the matrix's other axis, whose sums stay on the stack, so there is no workspace.
#include "src/operations/gemm/cpu/narrow.hpp"

#include <algorithm>
#include <array>

#include "src/targets/cpu/finisher.hpp"
#include "src/targets/cpu/model.hpp"
#include "src/targets/cpu/partition.hpp"
#include "templates/chains.hpp"
#include "templates/x86/dots.hpp"
#include "templates/x86/matrix_copy.hpp"

namespace shapejit::gemm {
namespace {

constexpr int64_t kSumsBytes = 16 << 10;
constexpr int64_t kCopiedBytes = 16 << 10;
/// With more vectors, the blocked plans fill their lanes as well.
constexpr int64_t kMostDots = 12;
/// The rows of the matrix that the micro-kernel reads side by side.
constexpr int64_t kStreams = 8;
constexpr int64_t kPageBytes = 4096;

/// A or B, by its axis that is not the reduction. Strides count elements.
struct Factor {
  static Factor of_a(const Matrices& a) {
    return {kFirstFactor, a.rows, a.row_stride, a.column_stride, a.batch_stride};
  }
  static Factor of_b(const Matrices& b) {
    return {kSecondFactor, b.columns, b.column_stride, b.row_stride, b.batch_stride};
  }

  int64_t offset(int64_t matrix, int64_t index, int64_t step) const {
    return matrix * batch_stride + index * stride + step * depth_stride;
  }

  std::size_t input;
  int64_t extent, stride, depth_stride, batch_stride;
};

struct NarrowBlocking {
  static std::string algorithm() { return "narrow"; }
  std::string parameters() const {
    return fmt::format("{} of {} block={}x{}", takes_dots() ? "dots" : "columns",
                       matrix.input == kFirstFactor ? "a" : "b", stretch.part, depth.part);
  }
  int64_t items() const { return geometry.gemm.batch * stretch.count(); }
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  bool takes_dots() const { return matrix.depth_stride == 1; }
  bool copies_vectors() const { return takes_dots() && few.depth_stride != 1; }
  /// What is read of the matrix in one piece.
  int64_t run_bytes() const {
    return (takes_dots() ? depth : stretch).size(0) * vectors.lane_bytes;
  }
  bool is_fetched_unaided() const {
    return !cpu::core().is_intel && run_bytes() > kPageBytes * (takes_dots() ? 3 : 2) / 4;
  }
  double matrix_bytes() const {
    return real(geometry.gemm.batch) * real(matrix.extent) * real(depth.total * vectors.lane_bytes);
  }
  /// How many steps apart the rows of a whole block are. Short ones that adjoin would be one
  /// stream.
  int64_t spread() const {
    constexpr double kLeastSpreadBytes = 16 << 20;
    const bool is_one_stream = matrix.depth_stride * vectors.lane_bytes <= 4 * kPageBytes;
    return !takes_dots() && depth.part == kStreams && is_one_stream &&
                   matrix_bytes() > kLeastSpreadBytes && cpu::favours_streams()
               ? depth.total / kStreams
               : 1;
  }
  int panel_vectors() const {
    const int64_t across = ceil_div(stretch.size(0), vectors.lanes());
    if (vectors.isa == x86::Isa::avx512) {
      const bool is_wide = few.extent == 1 && !is_fetched_unaided();
      return static_cast<int>(std::min<int64_t>(is_wide ? 8 : few.extent <= 6 ? 4 : 3, across));
    }
    // Each panel takes at least a multiplication's latency for a step, so there should be few.
    const int most = few.extent == 1 ? (across == 7 ? 7 : 6) : few.extent == 2 ? 4 : 3;
    return static_cast<int>(even_part(across, most));
  }

  int sum_sets() const {
    // Half a vector is better folded.
    const bool waits =
        few.extent == 1 && depth.size(0) > kStreams && 2 * stretch.size(0) > vectors.lanes();
    return waits ? std::clamp(8 / panel_vectors(), 1, 4) : 1;
  }

  Geometry geometry;
  x86::VectorType vectors;
  Factor matrix, few;
  cpu::Partition stretch{}, depth{};
};

cpu::Cycles NarrowBlocking::estimate() const {
  const cpu::Costs& costs = cpu::costs();
  const double outputs = real(matrix.extent * few.extent);
  const double bytes = real(matrix.extent + few.extent) * real(depth.total * vectors.lane_bytes);
  const double calls = real(stretch.count() * depth.count());
  const double products =
      takes_dots()
          ? calls * cpu::dots_cycles(few.extent, real(matrix.extent) / real(stretch.count()),
                                     depth.size(0), vectors)
          : costs.columns_product * stretch.real_count() * real(depth.count()) *
                cpu::product_cycles(
                    {1, few.extent, stretch.size(0), depth.size(0), panel_vectors()}, vectors);
  const double copied = copies_vectors() ? real(stretch.count() * depth.total) * costs.dots_copied *
                                               real(2 + few.extent)
                                         : 0;
  const Matrices& c = geometry.c;
  const bool transposes =
      few.extent > 1 && (matrix.input == kFirstFactor ? c.row_stride : c.column_stride) != 1;
  const double finishing = real(stretch.count()) * costs.narrow_item +
                           (transposes ? costs.narrow_transposed_row * real(matrix.extent) *
                                             real(ceil_div(few.extent, vectors.lanes()))
                                       : 0) +
                           costs.narrow_output_vector * outputs / vectors.lanes();
  const double batch = real(geometry.gemm.batch);
  const double c_bytes = outputs * vectors.lane_bytes;
  const double set_bytes = bytes * (matrix.batch_stride == 0 ? 1 : batch) + c_bytes * batch;
  const bool is_whole = (takes_dots() ? depth : stretch).count() == 1;
  return {batch * std::max(products, bytes > real(cpu::l1_bytes()) ? bytes * costs.l2_byte / 2 : 0),
          batch * (copied + finishing + cpu::store_cycles(c_bytes, set_bytes, c_bytes)),
          batch * (takes_dots() ? costs.dots_fetch : costs.columns_fetch) *
              cpu::fetch_cycles(bytes, set_bytes) *
              (is_whole ? 1 : cpu::scattering(real(run_bytes())))};
}

class NarrowGemm final : public Executable {
 public:
  NarrowGemm(const NarrowBlocking& blocking, int threads, Listings* listings)
      : b_(blocking), threads_(threads), finisher_(make_finisher()) {
    x86::Assembler a(b_.vectors);
    for (int depth = 0; depth < b_.depth.kinds(); ++depth) {
      const int64_t steps = b_.depth.size_of_kind(depth);
      if (b_.copies_vectors()) {
        copies_[depth] =
            emit_copy(a, {b_.few.extent, steps, view(b_.few.stride, b_.few.depth_stride),
                          view(copied_pitch_, 1), b_.vectors.lanes(), b_.vectors.bytes});
      }
      for (int stretch = 0; stretch < b_.stretch.kinds(); ++stretch)
        products_[depth][stretch] = emit_product(a, b_.stretch.size_of_kind(stretch), steps);
    }
    for (int stretch = 0; stretch < b_.stretch.kinds(); ++stretch)
      finisher_.emit(a, block_at(0, 0, b_.stretch.size_of_kind(stretch)));
    code_ = a.finish(listings);
  }

  Footprint footprint() const override { return {code_.size(), 0, threads_}; }

  void run(const Call& call) const override {
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      const int64_t stretches = b_.stretch.count();
      for (int64_t item = begin; item < end; ++item) {
        bytes_ == sizeof(double) ? multiply<double>(call, item / stretches, item % stretches)
                                 : multiply<float>(call, item / stretches, item % stretches);
      }
    });
  }

 private:
  x86::MatrixView view(int64_t row_stride, int64_t column_stride) const {
    return {row_stride, column_stride, 1, bytes_};
  }

  cpu::Finisher make_finisher() const {
    const Gemm& gemm = b_.geometry.gemm;
    return {b_.geometry.formula,
            b_.geometry.c_as_images(),
            {gemm.alpha, gemm.beta, gemm.bias, gemm.residual, function_of(gemm.act)},
            {b_.matrix.input == kFirstFactor ? view(1, sums_pitch_) : view(sums_pitch_, 1)}};
  }

  cpu::Finisher::Block block_at(int64_t matrix, int64_t first, int64_t length) const {
    if (b_.matrix.input == kFirstFactor) return {{matrix, 0, 0, first}, 1, length, b_.few.extent};
    return {{matrix, first, 0, 0}, 1, b_.few.extent, length};
  }

  /// Short rows end before the hardware has found their streams, so the next rows are fetched.
  int64_t lookahead_bytes() const {
    constexpr int64_t kAlongARow = 512;
    constexpr double kBytesInL3 = 10 << 20;
    const double bytes = b_.matrix_bytes();
    const bool dots = b_.takes_dots();
    // Zen 5 is slow to follow short rows even in L2.
    const bool fetches_from_l2 = !dots && x86::host_family() == x86::Family::zen5;
    if (bytes <= real(fetches_from_l2 ? cpu::l1_bytes() : cpu::l2_bytes()) || spread_ > 1) return 0;
    const int64_t run_bytes = b_.run_bytes();
    const bool is_one_row_in_l3 = dots && b_.matrix.extent == 1 && bytes < kBytesInL3 / 2;
    if (b_.is_fetched_unaided() && !is_one_row_in_l3) return 0;
    // Several long rows are enough streams to hide the latency of L3.
    if (dots && b_.matrix.extent > 1 && run_bytes > kPageBytes / 2 && bytes < kBytesInL3) return 0;
    if (run_bytes > kPageBytes) return dots ? kAlongARow : 0;
    const int64_t rows =
        dots ? x86::Dots::tile_rows(b_.vectors.isa, static_cast<int>(b_.few.extent)) : kStreams;
    return rows * ceil_div(kPageBytes, rows * run_bytes) *
           (dots ? b_.matrix.stride : b_.matrix.depth_stride) * bytes_;
  }

  /// A DotsFunction or a MicroKernelFunction, whose first arguments are the same.
  std::size_t emit_product(x86::Assembler& a, int64_t length, int64_t steps) const {
    if (b_.takes_dots()) {
      return emit_dots(a, {static_cast<int>(b_.few.extent), length, steps,
                           (b_.copies_vectors() ? copied_pitch_ : b_.few.stride) * bytes_,
                           b_.matrix.stride * bytes_, sums_pitch_ * bytes_, lookahead_bytes(),
                           cpu::core().is_intel && lookahead_bytes() != 0});
    }
    const int64_t spread = steps == b_.depth.part ? spread_ : 1;
    return emit_micro_kernel(a, {.rows = b_.few.extent,
                                 .columns = length,
                                 .steps = steps,
                                 .sum_sets = b_.sum_sets(),
                                 .a = view(b_.few.stride, spread * b_.few.depth_stride),
                                 .panel_vectors = b_.panel_vectors(),
                                 .b = view(spread * b_.matrix.depth_stride, 1),
                                 .b_panel_bytes = int64_t{b_.panel_vectors()} * b_.vectors.bytes,
                                 .b_packed = false,
                                 .b_lookahead_bytes = lookahead_bytes(),
                                 .c = view(sums_pitch_, 1),
                                 .epilogue = {.beta = 1}});
  }

  template <class Float>
  void multiply(const Call& call, int64_t matrix, int64_t stretch) const {
    alignas(64) std::array<Float, kSumsBytes / sizeof(Float)> sums;
    alignas(64) std::array<Float, kSumsBytes / sizeof(Float)> totals;
    alignas(64) std::array<std::byte, kCopiedBytes> copied;
    const int64_t count = b_.few.extent * sums_pitch_;
    const int64_t first = b_.stretch.begin(stretch);
    const int64_t blocks = b_.depth.count();
    const bool carries = blocks > kLongestChain;
    std::fill_n(sums.begin(), count, 0);
    if (carries) std::fill_n(totals.begin(), count, 0);
    for (int64_t block = 0; block < blocks; ++block) {
      const int kind = b_.depth.kind(block);
      const int64_t step = spread_ > 1 && kind == 0 ? block : b_.depth.begin(block);
      const std::byte* few = call.input(b_.few.input) + b_.few.offset(matrix, 0, step) * bytes_;
      if (b_.copies_vectors()) {
        code_.function_at<x86::CopyFunction>(copies_[kind])(few, copied.data());
        few = copied.data();
      }
      code_.function_at<x86::DotsFunction>(products_[kind][b_.stretch.kind(stretch)])(
          few, call.input(b_.matrix.input) + b_.matrix.offset(matrix, first, step) * bytes_,
          sums.data());
      if (carries && block % kLongestChain == kLongestChain - 1) {
        for (int64_t i = 0; i < count; ++i) carry(sums[i], totals[i]);
      }
    }
    for (int64_t i = 0; carries && i < count; ++i) sums[i] += totals[i];
    finisher_.run(code_, call, block_at(matrix, first, b_.stretch.size(stretch)), sums.data());
  }

  NarrowBlocking b_;
  int threads_;
  int64_t bytes_ = b_.vectors.lane_bytes;
  int64_t spread_ = b_.spread();
  int64_t sums_pitch_ = round_up(b_.stretch.size(0), b_.vectors.lanes());
  int64_t copied_pitch_ = round_up(b_.depth.size(0), b_.vectors.lanes());
  cpu::Finisher finisher_;
  std::size_t products_[2][2] = {};  // By the kind of depth and of stretch.
  std::size_t copies_[2] = {};
  x86::CodeBlock code_;
};

std::unique_ptr<Executable> NarrowBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<NarrowGemm>(*this, threads, listings);
}

void add_plan(NarrowBlocking b, Plans& plans) {
  const int64_t k = b.geometry.gemm.k;
  // Loads are the limit with one vector, and a wide one of a ragged row always crosses a cache
  // line.
  const bool is_ragged =
      b.few.extent == 1 && b.matrix.extent > 1 && b.matrix.stride % b.vectors.lanes() != 0;
  const bool is_short = k * b.vectors.lane_bytes <= 32;
  const bool suits_halves = b.takes_dots() && (is_short || is_ragged);
  // The cuts name the plan, so they are the same on every core.
  const int64_t lanes = suits_halves ? 32 / b.vectors.lane_bytes : b.vectors.lanes();
  if (suits_halves && (is_short || cpu::core().is_intel)) b.vectors.bytes = 32;
  const int64_t few_bytes = b.few.extent * b.vectors.lane_bytes;
  // The stack holds whole vectors, so a part must not be rounded up past its limit.
  const auto cut = [&](int64_t extent, int64_t most) {
    return cpu::cut(extent, most / lanes * lanes, lanes);
  };
  if (b.few.extent > (b.takes_dots() ? kMostDots : x86::registers_of(b.vectors.isa) / 4)) return;
  if (b.takes_dots()) {
    // Threads need several items, and a copy of the vectors many rows to serve.
    constexpr int64_t kEnoughItems = 8;
    constexpr int64_t kLeastItemBytes = 64 << 10;
    const int64_t shared =
        std::max({b.matrix.extent * b.geometry.gemm.batch / kEnoughItems,
                  kLeastItemBytes / (k * b.vectors.lane_bytes), b.copies_vectors() ? 128 : lanes});
    b.stretch = cut(b.matrix.extent, std::min(shared, kSumsBytes / few_bytes));
    const bool rereads =
        b.stretch.size(0) > x86::Dots::tile_rows(b.vectors.isa, static_cast<int>(b.few.extent));
    b.depth = b.copies_vectors() || rereads
                  ? cut(k, (b.copies_vectors() ? kCopiedBytes : cpu::l2_bytes() / 8) / few_bytes)
                  : cpu::Partition{k, k};
  } else {
    b.stretch = cut(b.matrix.extent, kSumsBytes / few_bytes);
    // Prefetchers follow a few streams. Short rows that adjoin are one stream.
    constexpr int64_t kShortRowBytes = 512;
    const bool is_one_stream = b.matrix.depth_stride * b.vectors.lane_bytes <= kShortRowBytes;
    b.depth = {k, std::min(k, is_one_stream ? 8 * kStreams : kStreams)};
  }
  plans.push_back(cpu::plan_of(b));
}

}  // namespace

void add_narrow_plans(const Geometry& geometry, x86::Isa isa, Plans& plans) {
  const Gemm& gemm = geometry.gemm;
  if (is_quantized(gemm.dtype) || gemm.prepack != Prepack::none || gemm.k == 0) return;
  const x86::VectorType vectors(isa, size_of(gemm.dtype));
  const Factor a = Factor::of_a(geometry.a);
  const Factor b = Factor::of_b(geometry.b);
  add_plan({geometry, vectors, a, b}, plans);
  add_plan({geometry, vectors, b, a}, plans);
}

}  // namespace shapejit::gemm

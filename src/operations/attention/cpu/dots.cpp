// Attention for very few queries, as in decoding. An item is one head of keys with all the queries
// of its group, whose rows of scores are kept whole. Lanes run along the width in both products, so
// keys and values are read once, in order.
#include "templates/x86/dots.hpp"

#include <algorithm>

#include "src/operations/attention/cpu/algorithms.hpp"

namespace shapejit::attention {
namespace {

constexpr int64_t kMostRows = 16;

struct DotsBlocking {
  int64_t rows() const { return geometry.group() * geometry.op.queries; }
  int64_t width() const { return geometry.op.width; }
  int64_t score_row() const { return round_up(geometry.keys, vectors.lanes()); }
  int64_t scratch_floats() const { return rows() * (score_row() + width() + 1); }
  int panel_vectors() const {
    return static_cast<int>(even_part(ceil_div(width(), vectors.lanes()),
                                      rows() <= 2 ? registers_of(vectors.isa) / 4 : 3));
  }

  static std::string algorithm() { return "dots"; }
  static std::string parameters() { return {}; }
  int64_t items() const { return geometry.op.batch * geometry.kv_heads; }
  cpu::Cycles estimate() const {
    constexpr double kWeight = 8;
    const double bytes = real(2 * items() * geometry.keys) * real(width() * x86::kFloatBytes);
    return {.arithmetic = real(items()) *
                          (cpu::dots_cycles(rows(), real(geometry.keys), width(), vectors) +
                           cpu::product_cycles({1, rows(), width(), geometry.keys, panel_vectors()},
                                               vectors) +
                           kWeight * real(rows() * score_row() / vectors.lanes())),
            .fetching = cpu::fetch_cycles(bytes, bytes)};
  }
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  Geometry geometry;
  x86::VectorType vectors;
};

class LoadedDots final : public Executable {
 public:
  LoadedDots(const DotsBlocking& blocking, int threads, Listings* listings)
      : b_(blocking), threads_(threads) {
    const Geometry& g = b_.geometry;
    const int64_t queries = g.op.queries;
    const int64_t width = b_.width();
    const int64_t row = b_.score_row();
    x86::Assembler a(b_.vectors);
    pack_ = emit_step(a,
                      {loop_of(g.group(), g.q.head(), queries * width),
                       loop_of(queries, g.q.token(), width), loop_of(width, 1, 1)},
                      fmt::format("acc * {}", g.scale));
    score_ = emit_dots(a, {static_cast<int>(b_.rows()), g.keys, width, width * x86::kFloatBytes,
                           g.k.token() * x86::kFloatBytes, row * x86::kFloatBytes});
    if (g.has_mask()) {
      mask_ = emit_masking(
          a, g,
          {loop_of(g.group(), g.mask.head(), queries * row, queries * row),
           loop_of(queries, g.mask.token(), row, row), loop_of(g.keys, g.mask.column(), 1, 1)});
    }
    const auto emit_reduction = [&](Nest::Kind kind) {
      const Nest nest{kind,
                      {loop_of(b_.rows(), row, 1), {g.keys, {1}, Loop::Role::reduced}},
                      {DType::f32, DType::f32, DType::f32}};
      return emit_rows(a, {.nest = nest, .lanes_are_reduced = true});
    };
    find_largest_ = emit_reduction(Nest::Kind::max);
    weigh_ = emit_step(a, {loop_of(b_.rows(), row, row, 1), loop_of(g.keys, 1, 1)},
                       "exp(acc - max(largest, -3.4028234663852886e38))");
    add_weights_ = emit_reduction(Nest::Kind::sum);
    add_values_ =
        emit_micro_kernel(a, {.rows = b_.rows(),
                              .columns = width,
                              .steps = g.keys,
                              .a = {row},
                              .panel_vectors = b_.panel_vectors(),
                              .b = {g.v.token()},
                              .b_panel_bytes = int64_t{b_.panel_vectors()} * b_.vectors.bytes,
                              .b_packed = false,
                              .c = {width}});
    store_ = emit_step(a,
                       {loop_of(g.group(), queries * width, g.y.head(), queries),
                        loop_of(queries, width, g.y.token(), 1), loop_of(width, 1, 1)},
                       "acc * factor");
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    return {.code_bytes = code_.size(),
            .scratch_bytes = b_.scratch_floats() * x86::kFloatBytes,
            .useful_threads = threads_};
  }

  void run(const Call& call) const override {
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t item = begin; item < end; ++item)
        attend(call, item / b_.geometry.kv_heads, item % b_.geometry.kv_heads,
               reinterpret_cast<float*>(scratch));
    });
  }

 private:
  void attend(const Call& call, int64_t sample, int64_t key_head, float* scores) const {
    const Geometry& g = b_.geometry;
    const int64_t head = key_head * g.group();
    float* const rows = scores + b_.rows() * b_.score_row();  // The queries, and then the outputs.
    float* const statistics = rows + b_.rows() * b_.width();
    std::fill(scores, rows, 0.0F);
    run_step(code_, pack_, {floats_of(call.input(kQueries)) + g.q.offset(sample, head, 0), rows});
    code_.function_at<x86::DotsFunction>(score_)(
        rows, floats_of(call.input(kKeys)) + g.k.offset(sample, key_head, 0), scores);
    if (g.has_mask()) {
      const int64_t corner = g.mask.offset(sample, head, 0) * size_of(g.mask_type());
      run_step(code_, mask_, {call.input(kMask) + corner, scores, nullptr, scores});
    }
    run_step(code_, find_largest_, {scores, statistics});
    run_step(code_, weigh_, {scores, scores, nullptr, statistics});
    run_step(code_, add_weights_, {scores, statistics});
    code_.function_at<x86::MicroKernelFunction>(add_values_)(
        scores, floats_of(call.input(kValues)) + g.v.offset(sample, key_head, 0), rows, nullptr,
        nullptr, nullptr);
    invert_totals({statistics, statistics + b_.rows()});
    run_step(code_, store_,
             {rows, floats_of(call.y()) + g.y.offset(sample, head, 0), nullptr, statistics});
  }

  DotsBlocking b_;
  int threads_;
  x86::CodeBlock code_;
  std::size_t pack_, score_, mask_ = 0, find_largest_, weigh_, add_weights_, add_values_, store_;
};

std::unique_ptr<Executable> DotsBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<LoadedDots>(*this, threads, listings);
}

}  // namespace

void add_dots_plans(const Geometry& geometry, x86::Isa isa, Plans& plans) {
  const DotsBlocking b{geometry, isa};
  if (!geometry.op.causal && b.rows() <= kMostRows &&
      b.scratch_floats() * x86::kFloatBytes <= cpu::kMostScratchBytes)
    plans.push_back(cpu::plan_of(b));
}

}  // namespace shapejit::attention

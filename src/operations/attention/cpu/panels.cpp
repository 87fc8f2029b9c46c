// Attention with lanes along the queries. An item is one panel of a head's queries.
//
// Everything in scratch is transposed, with a row for each key or column and a lane for each query.
// So the keys and values are the first factors of their products, and need no packing, and
// softmax needs no sums across lanes.
#include <algorithm>
#include <cfloat>

#include "src/operations/attention/cpu/algorithms.hpp"
#include "src/targets/cpu/partition.hpp"
#include "templates/x86/running_softmax.hpp"

namespace shapejit::attention {
namespace {

struct PanelBlocking {
  int64_t panel() const { return int64_t{panel_vectors} * vectors.lanes(); }
  cpu::Partition queries() const { return {geometry.op.queries, panel()}; }
  /// Of those that a panel's queries see.
  int64_t key_blocks(int64_t query_block) const {
    return ceil_div(
        geometry.op.causal ? std::min(keys.total, (query_block + 1) * panel()) : keys.total,
        keys.part);
  }

  static std::string algorithm() { return "panels"; }
  std::string parameters() const {
    return fmt::format("queries={} keys={}{}", panel(), keys.part, copies ? " copied" : "");
  }
  /// From one key or value to the next, as the products read them.
  int64_t key_stride() const { return copies ? geometry.op.width : geometry.k.token(); }
  int64_t value_stride() const { return copies ? geometry.op.width : geometry.v.token(); }
  int64_t floats_of_copy() const { return copies ? keys.total * geometry.op.width : 0; }
  int64_t items() const { return geometry.op.batch * geometry.op.heads * queries().count(); }
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  Geometry geometry;
  x86::VectorType vectors;
  int panel_vectors;
  cpu::Partition keys;
  /// Whether a head's keys and values go to scratch first. Rows that lie far apart use few of the
  /// caches' sets.
  bool copies = false;
};

class LoadedPanels final : public Executable {
 public:
  LoadedPanels(const PanelBlocking& blocking, int threads, Listings* listings)
      : b_(blocking), threads_(threads), is_seen_(2 * (b_.keys.part + b_.panel())) {
    std::fill(is_seen_.begin() + b_.keys.part + b_.panel(), is_seen_.end(), 1.0F);
    x86::Assembler a(b_.vectors);
    const cpu::Partition queries = b_.queries();
    functions_[0] = emit_panel(a, queries.size(0));
    const int64_t last = queries.size(queries.count() - 1);
    functions_[1] = last == queries.size(0) ? functions_[0] : emit_panel(a, last);
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    return {.code_bytes = code_.size(),
            .scratch_bytes = (floats_of_panel() + 2 * b_.floats_of_copy()) * x86::kFloatBytes,
            .useful_threads = threads_};
  }

  void run(const Call& call) const override {
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      const int64_t panels = b_.queries().count();
      const Geometry& g = b_.geometry;
      auto* const floats = reinterpret_cast<float*>(scratch);
      Head head{};
      for (int64_t item = begin; item < end; ++item) {
        if (item == begin || item % panels == 0)
          head = head_at(call, item / panels / g.op.heads, item / panels % g.op.heads,
                         floats + floats_of_panel());
        // Causal panels alternate between few keys and many, which evens out the threads' shares.
        const int64_t turn = item % panels;
        const int64_t panel = !b_.geometry.op.causal ? turn
                              : turn % 2 == 0        ? turn / 2
                                                     : panels - 1 - turn / 2;
        attend(call, head, panel, floats);
      }
    });
  }

 private:
  struct Head {
    int64_t sample, index;
    const float *keys, *values;
  };
  struct KeyFunctions {
    std::size_t score, mask, hide_later, weigh, add_values;
  };
  struct PanelFunctions {
    std::size_t pack, store;
    std::array<KeyFunctions, 2> by_block;  ///< For any block of keys, and the last.
  };

  int64_t floats_of_panel() const {
    return (2 * b_.geometry.op.width + b_.keys.part + 2) * b_.panel();
  }

  Head head_at(const Call& call, int64_t sample, int64_t index, float* copies) const {
    const Geometry& g = b_.geometry;
    const auto rows_of = [&](std::size_t input, const auto& view, float* copy) -> const float* {
      const float* first = floats_of(call.input(input)) + view.offset(sample, index / g.group(), 0);
      for (int64_t key = 0; b_.copies && key < b_.keys.total; ++key)
        std::copy_n(first + key * view.token(), g.op.width, copy + key * g.op.width);
      return b_.copies ? copy : first;
    };
    return {sample, index, rows_of(kKeys, g.k, copies),
            rows_of(kValues, g.v, copies + b_.floats_of_copy())};
  }

  KeyFunctions emit_keys(x86::Assembler& a, int64_t queries, int64_t keys) const {
    const Geometry& g = b_.geometry;
    const int64_t panel = b_.panel();
    const auto vectors = static_cast<int>(ceil_div(queries, a.lanes()));
    const auto product = [&](int64_t rows, int64_t steps, x86::MatrixView first, double beta) {
      return emit_micro_kernel(a, {.rows = rows,
                                   .columns = int64_t{vectors} * a.lanes(),
                                   .steps = steps,
                                   .a = first,
                                   .panel_vectors = vectors,
                                   .b = {panel},
                                   .b_panel_bytes = 0,
                                   .c = {panel},
                                   .epilogue = {.beta = beta}});
    };
    const auto over_scores = [&](int64_t key_stride, int64_t query_stride) {
      return std::vector{loop_of(keys, key_stride, panel, panel),
                         loop_of(queries, query_stride, 1, 1)};
    };
    return {product(keys, g.op.width, {b_.key_stride(), 1}, 0),
            g.has_mask() ? emit_masking(a, g, over_scores(g.mask.column(), g.mask.token())) : 0,
            g.op.causal ? emit_step(a, over_scores(-1, 1), "where(acc, score, -inf)") : 0,
            emit_running_softmax(a, {keys, g.op.width, vectors, panel}),
            product(g.op.width, keys, {1, b_.value_stride()}, 1)};
  }

  PanelFunctions emit_panel(x86::Assembler& a, int64_t queries) const {
    const Geometry& g = b_.geometry;
    const int64_t width = g.op.width;
    const KeyFunctions usual = emit_keys(a, queries, b_.keys.part);
    const int64_t last = b_.keys.size(b_.keys.count() - 1);
    return {emit_step(a, {loop_of(width, 1, b_.panel()), loop_of(queries, g.q.token(), 1)},
                      fmt::format("acc * {}", g.scale)),
            emit_step(a, {loop_of(queries, 1, g.y.token(), 1), loop_of(width, b_.panel(), 1)},
                      "acc * factor"),
            {usual, last == b_.keys.part ? usual : emit_keys(a, queries, last)}};
  }

  void multiply(std::size_t function, const float* a, const float* b, float* c) const {
    code_.function_at<x86::MicroKernelFunction>(function)(a, b, c, nullptr, nullptr, nullptr);
  }

  void attend(const Call& call, const Head& of, int64_t panel, float* scratch) const {
    const auto [sample, head, keys, values] = of;
    const Geometry& g = b_.geometry;
    const int64_t lanes = b_.panel();
    const int64_t first_query = panel * lanes;
    const bool is_last = panel == b_.queries().count() - 1;
    const PanelFunctions& functions = functions_[is_last ? 1 : 0];
    float* const queries = scratch;
    float* const outputs = queries + g.op.width * lanes;
    float* const totals = outputs + g.op.width * lanes;
    float* const largest = totals + lanes;
    float* const scores = largest + lanes;
    // Lanes past the last query must hold numbers.
    std::fill(is_last ? queries : outputs, largest, 0.0F);
    std::fill_n(largest, lanes, -FLT_MAX);
    run_step(code_, functions.pack,
             {floats_of(call.input(kQueries)) + g.q.offset(sample, head, first_query), queries});
    for (int64_t block = 0; block < b_.key_blocks(panel); ++block) {
      const KeyFunctions& own = functions.by_block[block == b_.keys.count() - 1 ? 1 : 0];
      const int64_t first_key = block * b_.keys.part;
      multiply(own.score, keys + first_key * b_.key_stride(), queries, scores);
      if (g.has_mask()) {
        const int64_t corner =
            g.mask.offset(sample, head, first_query) + first_key * g.mask.column();
        run_step(code_, own.mask,
                 {call.input(kMask) + corner * size_of(g.mask_type()), scores, nullptr, scores});
      }
      if (g.op.causal && first_key + b_.keys.part - 1 > first_query) {
        run_step(
            code_, own.hide_later,
            {&is_seen_[is_seen_.size() / 2 + first_query - first_key], scores, nullptr, scores});
      }
      code_.function_at<x86::RunningSoftmaxFunction>(own.weigh)(scores, largest, totals, outputs);
      multiply(own.add_values, values + first_key * b_.value_stride(), scores, outputs);
    }
    invert_totals({totals, largest});
    run_step(
        code_, functions.store,
        {outputs, floats_of(call.y()) + g.y.offset(sample, head, first_query), nullptr, totals});
  }

  PanelBlocking b_;
  int threads_;
  std::vector<float> is_seen_;  // By how far a query is after a key, counted from the middle.
  x86::CodeBlock code_;
  std::array<PanelFunctions, 2> functions_{};  // For any panel, and the last.
};

cpu::Cycles PanelBlocking::estimate() const {
  // Estimates, for each vector.
  constexpr double kWeight = 6;
  constexpr double kTransposed = 8;
  constexpr double kCopied = 4;
  const int64_t width = geometry.op.width;
  const auto of_panel = [&](int64_t count, int64_t blocks) {
    const int64_t columns = round_up(count, vectors.lanes());
    const auto own_vectors = static_cast<int>(columns / vectors.lanes());
    const auto product = [&](int64_t rows, int64_t steps) {
      return cpu::product_cycles({.scanlines = 1,
                                  .rows = rows,
                                  .columns = columns,
                                  .steps = steps,
                                  .panel_vectors = own_vectors},
                                 vectors);
    };
    const double block = product(keys.part, width) + product(width, keys.part) +
                         own_vectors * (real(keys.part) * kWeight + real(width));
    return real(blocks) * block + 2 * kTransposed * own_vectors * real(width);
  };
  const int64_t last = queries().count() - 1;
  const double heads = real(geometry.op.batch * geometry.op.heads);
  const double of_a_head = 2 * real(keys.total * width * x86::kFloatBytes);
  // On Zen 3, rows with gaps between them made the products 15 to 25% slower.
  const double scattering = std::max(key_stride(), value_stride()) > width ? 1.15 : 1;
  const double copying = 2 * real(floats_of_copy()) / vectors.lanes() * kCopied;
  return {
      .arithmetic = heads * (scattering * (real(last) * of_panel(panel(), key_blocks(last / 2)) +
                                           of_panel(queries().size(last), key_blocks(last))) +
                             copying),
      .fetching = heads * (real(last) * cpu::fetch_cycles(of_a_head, of_a_head) +
                           cpu::fetch_cycles(of_a_head, heads * of_a_head))};
}

std::unique_ptr<Executable> PanelBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<LoadedPanels>(*this, threads, listings);
}

}  // namespace

void add_panel_plans(const Geometry& geometry, x86::Isa isa, Plans& plans) {
  constexpr int64_t kMostCopiedFloats = 1 << 20;
  const x86::VectorType vectors(isa);
  const auto widest = static_cast<int>(std::min<int64_t>(
      ceil_div(geometry.op.queries, vectors.lanes()), isa == x86::Isa::avx2 ? 3 : 4));
  for (int panel_vectors = std::min(widest, 2); panel_vectors <= widest; ++panel_vectors) {
    int64_t previous = 0;
    for (const int64_t most : {48, 64, 128}) {
      const int64_t part = even_part(geometry.keys, most);
      if (part == std::exchange(previous, part)) continue;
      PanelBlocking blocking{geometry, vectors, panel_vectors, {geometry.keys, part}};
      plans.push_back(cpu::plan_of(blocking));
      blocking.copies = std::max(geometry.k.token(), geometry.v.token()) > geometry.op.width &&
                        geometry.keys * geometry.op.width <= kMostCopiedFloats;
      if (blocking.copies) plans.push_back(cpu::plan_of(blocking));
    }
  }
}

}  // namespace shapejit::attention

// Plans templates/cuda/product/thin_product.cu.
#include <algorithm>
#include <bit>

#include "src/targets/gpu/product_plans.hpp"
#include "src/targets/gpu/strip.hpp"

namespace shapejit::gpu {
namespace {

struct Warps {
  int64_t count() const { return m * k; }
  int64_t rows() const { return 16 * bands * m; }

  int64_t m, k, bands;
};

constexpr Warps kWarpGrids[] = {{1, 1, 1}, {1, 4, 1}, {1, 8, 1}, {1, 1, 2}, {1, 4, 2}, {1, 8, 2},
                                {2, 2, 2}, {2, 4, 2}, {4, 1, 1}, {4, 1, 2}, {4, 2, 2}, {8, 1, 2}};

/// A product as the template takes it.
struct Operands {
  /// Images whose pixels do not follow on from each other become samples.
  explicit Operands(const SharedProduct& given) : product(given), b(given->b) {
    if (!given->a.row_stride() && given->samples == 1) {
      Product images = *given;
      images.samples = given->a.extents.n;
      images.a = given->a.by_image();
      if (given->y.is_of_images) {
        images.y = given->y.by_image();
      } else {
        images.y.extents.n = images.a.rows();
        images.y.sample_stride = images.a.rows() * images.y.strides.n;
      }
      product = std::make_shared<const Product>(images);
    }
    if (!given->packed_b.empty()) {
      const int64_t length = round_up(b.extents.c, b.widest_access());
      b = View({b.rows(), length, 1, 1}, {length, 1}, given->arithmetic.in, 16);
      b.group_stride = b.rows() * length;
    }
  }

  bool long_is_b() const { return b.rows() > product->a.rows(); }
  const View& longer() const { return long_is_b() ? b : product->a; }
  const View& shorter() const { return long_is_b() ? product->a : b; }
  /// A packed operand may be padded.
  int64_t reduction() const { return std::min(product->a.extents.c, b.extents.c); }
  bool uses_fma() const { return product->arithmetic.in == DType::f32; }
  int64_t turn_depth() const { return 32 / b.element_bytes; }

  SharedProduct product;
  View b;  ///< As the kernel finds it, packed or not.
};

struct Cut {
  Cut(const Operands& operands, const Warps& grid, int64_t step_depth)
      : warps(grid),
        depth(step_depth),
        steps(ceil_div(operands.reduction(), depth)),
        long_tiles(ceil_div(operands.longer().rows(), warps.rows())),
        many(operands.longer(), warps.rows(), depth, operands.reduction()),
        few(operands.shorter(), round_up(operands.shorter().rows(), 8), depth,
            operands.reduction()) {}

  Warps warps;
  int64_t depth, steps, long_tiles;
  Strip many, few;
};

class ThinPlan final : public TemplatePlan {
 public:
  ThinPlan(std::shared_ptr<const Operands> operands, const Cut& cut, int64_t slices)
      : TemplatePlan(operands->product),
        operands_(std::move(operands)),
        cut_(cut),
        slices_(slices) {}

  std::string algorithm() const override { return "thin"; }
  std::string parameters() const override {
    return fmt::format("tile={} warps={}x{} depth={}", cut_.warps.rows(), cut_.warps.m,
                       cut_.warps.k, cut_.depth);
  }

  bool fits() const { return resident() > 0 && std::max(blocks(), cut_.steps) < kMaxExtent / 2; }

 private:
  int64_t threads() const { return 32 * cut_.warps.count(); }
  int64_t blocks() const { return product().parts() * cut_.long_tiles * slices_; }
  int64_t block_steps() const { return ceil_div(cut_.steps, slices_); }
  int64_t stages() const { return std::min<int64_t>(block_steps(), 4); }
  int64_t stage_bytes() const { return cut_.many.bytes + cut_.few.bytes; }
  int64_t shared_bytes() const {
    const int64_t channel_bytes = 4 * (3 + product().arithmetic.formula_cost.channel_operands);
    return std::max(stages() * stage_bytes(),
                    cut_.warps.k * cut_.few.rows * (cut_.warps.rows() + 4) * 4 +
                        std::max(cut_.many.rows, cut_.few.rows) * channel_bytes);
  }
  /// Whether an SM's blocks all read the same short operand, and L1 can hold that.
  bool shares_short() const {
    return slices_ == 1 && cut_.steps * cut_.few.bytes <= 16 << 10 && cut_.long_tiles >= 32;
  }
  /// Of a thread.
  int64_t sums() const {
    return cut_.warps.bands *
           (operands_->uses_fma() ? 2 * cut_.few.rows : 4 * ceil_div(cut_.few.rows, 8));
  }
  int64_t resident() const {
    const int64_t pieces = ceil_div(cut_.many.pieces() + cut_.few.pieces(), threads());
    const int64_t registers = 56 + (block_steps() > 1 ? 2 : 1) * sums() + 3 * pieces +
                              product().arithmetic.formula_cost.registers(4);
    return product().gpu.resident_blocks(threads(), std::min<int64_t>(registers, 255),
                                         shared_bytes());
  }

  std::string_view template_name() const override { return "product/thin_product"; }
  bool leaves_room() const override {
    return 2 * blocks() <= product().gpu.multiprocessors * std::min<int64_t>(resident(), 2);
  }

  int64_t packed_bytes() const {
    const View& b = operands_->b;
    return product().groups * b.group_stride * b.element_bytes;
  }
  Packer weight_packer() const override {
    const View& b = operands_->b;
    return {product(),
            product().b,
            layout::RowOrder{b.rows(), b.extents.c * b.element_bytes},
            {product().groups, b.rows(), b.extents.c, b.extents.c},
            product().packed_b + " rows",
            packed_bytes()};
  }

  cuda::Prelude prelude() const override {
    const Product& whole = product();
    cuda::Prelude text = whole.prelude(1, whole.packed_b.empty() ? 0 : packed_bytes());
    whole.a.specialize(text, "A", 1);
    operands_->b.specialize(text, "B", 1);
    whole.y.specialize(text, "Y", 1);
    cut_.many.specialize(text, "LongShape", 0);
    cut_.few.specialize(text, "ShortShape", cut_.many.bytes);
    return text.fixed_bool("kLongIsB", operands_->long_is_b())
        .fixed_bool("kSharesShort", shares_short())
        .fixed_int("kWarpsM", cut_.warps.m)
        .fixed_int("kWarpsK", cut_.warps.k)
        .fixed_int("kBands", cut_.warps.bands)
        .fixed_int("kLongTiles", cut_.long_tiles)
        .fixed_index("kReduction", operands_->reduction())
        .fixed_int("kDepth", cut_.depth)
        .fixed_int("kSteps", cut_.steps)
        .fixed_int("kSlices", slices_)
        .fixed_int("kBlockSteps", block_steps())
        .fixed_int("kStages", stages())
        .fixed_int("kStageBytes", stage_bytes())
        .fixed_int("kSharedBytes", shared_bytes())
        .fixed_int("kEarlyBlocks",
                   whole.gpu.is_hopper_or_later() ? whole.gpu.multiprocessors * resident() : 0)
        .fixed_int("kBlocksPerSm", resident());
  }

  cuda::LaunchShape launch_shape(int64_t /*multiprocessors*/) const override {
    return {blocks(), threads(), shared_bytes()};
  }

  double memory_bytes() const override { return product().memory_bytes(slices_); }

  Demand demand() const override {
    const auto& cost = costs().thin;
    const auto& [warps, depth, steps, long_tiles, many, few] = cut_;
    const bool uses_fma = operands_->uses_fma();
    const auto word_loads = [&](const Strip& strip) {
      return real(strip.passes) * (uses_fma || strip.has_pairs ? 1 : 2);
    };
    const double halves = real(warps.bands) * (many.rows > 8 ? 2 : 1);
    const double loads =
        2 * halves * word_loads(many) +
        2 * (uses_fma ? real(few.rows) : real(ceil_div(few.rows, 8)) * word_loads(few));
    const double products = uses_fma ? 2 * halves * real(few.rows) : real(sums());
    const double positions = real(std::min(block_steps() * depth, operands_->reduction()));
    const double turns = std::ceil(positions / real(operands_->turn_depth() * warps.k));
    const double pieces = real(block_steps() * (many.pieces() + few.pieces()));
    const double outputs = real(many.rows * few.rows);
    const double finishing = outputs * real(warps.k + 8) + real(4 * sums() * threads());
    const int64_t lookahead = stages() == block_steps() ? stages() : stages() - 1;
    return {
        .tiles = blocks(),
        .resident = resident(),
        .start = cost.start,
        .busy = cost.block + cost.warp * real(warps.count()) + cost.piece * pieces +
                cost.request * real(block_steps() * (many.requests + few.requests)) +
                turns * real(warps.count()) * (cost.load * loads + cost.fma * products / 4) +
                cost.output * finishing / 8,
        .latency = cost.block_latency +
                   real(block_steps()) * (cost.load_latency / real(lookahead) + cost.step_latency) +
                   cost.instruction_latency *
                       (turns * (loads + products) + (8 * pieces + finishing) / real(threads())),
        .l2_bytes = 16 * pieces,
        .memory_factor = cost.memory * (1 + cost.run_start / real(many.run_bytes)),
        .overlap = cost.overlap};
  }

  std::shared_ptr<const Operands> operands_;
  Cut cut_;
  int64_t slices_;
};

/// The depths at which a stage has about 8 and 16 KB.
std::vector<int64_t> depths_for(const Operands& operands, const Warps& warps) {
  const int64_t few = operands.shorter().rows();
  const int64_t position_bytes =
      (std::min(warps.rows(), operands.longer().rows()) + few) * operands.b.element_bytes;
  const int64_t round = operands.turn_depth() * warps.k;
  // A step is unrolled.
  const int64_t most_turns =
      operands.uses_fma() ? std::clamp<int64_t>(256 / (few * warps.bands), 1, 16) : 16;
  std::vector<int64_t> depths;
  for (const int64_t bytes : {12 << 10, 24 << 10}) {
    const int64_t per_warp = std::min<int64_t>(bytes, 6144 * warps.count());
    const int64_t turns = std::bit_floor<uint64_t>(
        std::clamp<int64_t>(per_warp / (position_bytes * round), 1, most_turns));
    // A reduction that nearly fits is taken in one step.
    const int64_t whole = ceil_div(operands.reduction(), round);
    const int64_t depth = round * (whole <= std::min(2 * turns - 1, most_turns) ? whole : turns);
    if (depths.empty() || depths.back() != depth) depths.push_back(depth);
  }
  return depths;
}

}  // namespace

void add_thin_plans(const Route& route, Plans& plans) {
  const Product& product = *route.product();
  // A gemm's packed b must suit the kernels of every m.
  const bool may_repack = product.packed_b.empty() || product.a.is_of_images;
  const int64_t most_rows = product.a.element_bytes == 2 ? 32 : 16;
  if (product.arithmetic.is_quantized() || !may_repack || !product.a.is_matrix() ||
      product.b.windows || product.y.block != 1 ||
      std::min(product.a.rows(), product.b.rows()) > most_rows ||
      (!product.packed_b.empty() && product.b.rows() > most_rows))
    return;
  const auto whole = std::make_shared<const Operands>(route.product());
  if (whole->reduction() == 0 || !Strip::can_hold(whole->product->a) ||
      !Strip::can_hold(whole->b) || whole->shorter().rows() > most_rows)
    return;

  std::shared_ptr<const Operands> sliced;
  for (const Warps& warps : kWarpGrids) {
    const bool has_idle_warps =
        (warps.rows() > 16 && warps.rows() >= 2 * whole->longer().rows()) ||
        (warps.k > 1 && warps.k * whole->turn_depth() >= 2 * whole->reduction());
    if (has_idle_warps) continue;
    for (const int64_t depth : depths_for(*whole, warps)) {
      const Cut cut(*whole, warps, depth);
      const auto add = [&](const std::shared_ptr<const Operands>& operands, int64_t slices) {
        auto plan = std::make_unique<ThinPlan>(operands, cut, slices);
        if (plan->fits()) route.add(std::move(plan), slices, plans);
      };
      add(whole, 1);
      for (const int64_t slices :
           route.slice_counts(whole->product->parts() * cut.long_tiles, cut.steps, 1)) {
        if (!sliced) sliced = std::make_shared<const Operands>(route.product(slices));
        add(sliced, slices);
      }
    }
  }
}

}  // namespace shapejit::gpu

// A transposed convolution as a launch for each of its sublayers. Those of one kind share their
// code. They write to y, after a launch that fills any gaps between them; or else to sums in the
// workspace, which a last launch takes to y.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "src/operations/conv/calls.hpp"
#include "src/operations/conv/cuda/algorithms.hpp"
#include "src/operations/conv2d/cuda/algorithms.hpp"

namespace shapejit::conv {
namespace {

using SharedPlan = std::shared_ptr<const Plan>;

/// What all the plans of one way to cut the layer have in common.
struct Cut {
  struct Launch {
    std::size_t kind;
    Sizes input, output;
    int64_t first_weight;
  };

  Cut(Geometry its_geometry, const Machine& its_machine, bool merges)
      : geometry(std::move(its_geometry)),
        machine(its_machine),
        phases(geometry, merges),
        has_gaps(std::ranges::count(phases.has_gaps, true) > 0),
        has_own_sums(merges || (has_gaps && geometry.may_read_output())),
        target(has_own_sums
                   ? phases.room_for_sums(geometry, geometry.out.n, geometry.out.size[kDepth])
                   : geometry.out) {
    std::map<std::array<decltype(Phase().kind()), kAxes>, std::size_t> index_of;
    for (const Phase& depth : phases.along[kDepth]) {
      for (const Phase& height : phases.along[kHeight]) {
        for (const Phase& width : phases.along[kWidth]) {
          if (depth.is_idle || height.is_idle || width.is_idle) continue;
          const Sublayer sublayer{depth, height, width};
          const auto [place, is_new] =
              index_of.insert({{depth.kind(), height.kind(), width.kind()}, kinds.size()});
          if (is_new) kinds.push_back(sublayer);
          launches.push_back({place->second, firsts_of(sublayer, &Phase::first_input),
                              firsts_of(sublayer, &Phase::first_output),
                              SublayerFilters(geometry, sublayer).origin});
          launches.back().output[kWidth] += phases.margin;
        }
      }
    }
  }

  Geometry geometry;
  Machine machine;
  Phases phases;
  bool has_gaps, has_own_sums;
  Volumes target;
  std::vector<Sublayer> kinds{};
  std::vector<Launch> launches{};
};

gpu::View view_of_sums(const Cut& cut, const Volumes& sums, int64_t alignment) {
  gpu::View view = output_view(sums, cut.geometry.conv, DType::f32, alignment);
  view.is_in_workspace = true;
  return view;
}

gpu::SharedProduct product_of(const Cut& cut, const Sublayer& sublayer) {
  const Geometry& geometry = cut.geometry;
  const Conv& conv = geometry.conv;
  gpu::Product product = product_of(geometry, cut.machine);
  const int64_t size = size_of(cut.has_own_sums ? DType::f32 : product.arithmetic.out);
  int64_t x_alignment = conv.align.value();
  int64_t y_alignment = cut.has_own_sums ? 16 : x_alignment;
  for (const Cut::Launch& launch : cut.launches) {
    x_alignment =
        std::gcd(x_alignment, geometry.in.strides.offset(launch.input) * size_of(conv.dtype));
    y_alignment = std::gcd(y_alignment, cut.target.strides.offset(launch.output) * size);
    for (const Strides& operand : geometry.operands) {
      if (!cut.has_own_sums && operand.c == 1)
        y_alignment = std::gcd(y_alignment, operand.offset(launch.output) * size);
    }
  }
  Volumes x = geometry.in;
  Volumes y = cut.target;
  std::array<Slide, kAxes> window;
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    window[axis] = sublayer[axis].slide;
    x.size[axis] = sublayer[axis].inputs;
    y.size[axis] = sublayer[axis].outputs;
    y.strides.along[axis] *= y.size[axis] > 1 ? cut.phases.output_step[axis] : 0;
  }
  y.c *= sublayer[kWidth].merged;
  product.a = input_view(x, conv, x_alignment);
  set_window(product.a, window);
  product.y = cut.has_own_sums ? view_of_sums(cut, y, y_alignment)
                               : output_view(y, conv, product.arithmetic.out, y_alignment);
  product.arithmetic =
      cut.has_own_sums
          ? product.arithmetic.without_epilogue()
          : gpu::Arithmetic::of(conv, formula_of_sublayer(geometry, cut.phases.output_step, false));

  const SublayerFilters filters(geometry, sublayer);
  gpu::View& w = product.b;
  if (sublayer[kWidth].merged > 1) w.runs = {w.extents.n, filters.merged_step};
  w.extents = {product.y.extents.c, w.extents.c, window[kHeight].taps, window[kWidth].taps};
  w.strides = {filters.filter, filters.channel, filters.taps[kHeight], filters.taps[kWidth]};
  w.depth = {window[kDepth].taps, filters.taps[kDepth]};
  set_window(w, {{{window[kDepth].taps}, {window[kHeight].taps}, {window[kWidth].taps}}});
  w.origin = 0;
  return flattened(product);
}

/// Of the sums if the cut has its own, and else of y.
SharedPlan filling_plan(const Cut& cut) {
  gpu::Product product = product_of(cut.geometry, cut.machine);
  if (cut.has_own_sums) {
    product.y = view_of_sums(cut, cut.target, 16);
    product.arithmetic = product.arithmetic.without_epilogue();
  }
  product.a = product.y;
  return gpu::finishing_plan(product, false);
}

SharedPlan finishing_plan(const Cut& cut) {
  gpu::Product product = product_of(cut.geometry, cut.machine);
  Volumes sums = cut.target;
  sums.size = cut.geometry.out.size;
  product.a = view_of_sums(cut, sums, 16);
  product.a.group_stride = std::exchange(product.a.group_channels, 0) * sums.strides.c;
  return gpu::finishing_plan(product, true);
}

class Sublayers final : public Executable {
 public:
  /// A kernel for each kind, and then those that fill and finish, if there are any.
  Sublayers(std::shared_ptr<const Cut> cut, std::vector<std::unique_ptr<Executable>> kernels,
            std::string format)
      : cut_(std::move(cut)), kernels_(std::move(kernels)) {
    const Geometry& geometry = cut_->geometry;
    Packing& weights = needs_.inner.packed[kSecondFactor];
    weights = {.source_bytes = geometry.weight_count() * size_of(geometry.conv.dtype),
               .format = std::move(format)};
    for (const Cut::Launch& launch : cut_->launches) {
      packed_offsets_.push_back(weights.packed_bytes);
      weights.packed_bytes +=
          round_up(kernels_[launch.kind]->footprint().packed[kSecondFactor].packed_bytes,
                   layout::kLineBytes);
    }
    weights.packed_bytes = std::max<int64_t>(weights.packed_bytes, layout::kLineBytes);
    for (const auto& kernel : kernels_) add_needs(needs_.inner, kernel->footprint());
    if (cut_->has_own_sums) needs_.bytes = cut_->target.elements() * size_of(DType::f32);
  }

  Footprint footprint() const override { return needs_.whole(); }

  void pack(std::size_t input, const std::byte* source, std::byte* packed,
            void* stream) const override {
    for (std::size_t i = 0; const Cut::Launch& launch : cut_->launches) {
      kernels_[launch.kind]->pack(input,
                                  source + launch.first_weight * size_of(cut_->geometry.conv.dtype),
                                  packed + packed_offsets_[i++], stream);
    }
  }

  void run(const Call& given) const override {
    const Room sums(given, needs_);
    const auto sums_at = [&](const Sizes& pixel) {
      return offset_by(sums.data, cut_->target.strides.offset(pixel) * size_of(DType::f32));
    };
    const auto launch_at = [&](std::size_t kernel, const Sizes& input, const Sizes& output,
                               int64_t packed_offset) {
      Call own = moved(sums.call, cut_->geometry, 0, input, cut_->has_own_sums ? Sizes{} : output);
      if (cut_->has_own_sums) own.pointers[Call::kOutputs] = sums_at(output);
      own.pointers[Call::kInputs + kSecondFactor] += packed_offset;
      kernels_[kernel]->run(own);
    };
    if (cut_->has_gaps) launch_at(cut_->kinds.size(), {}, {}, 0);
    for (std::size_t i = 0; const Cut::Launch& launch : cut_->launches)
      launch_at(launch.kind, launch.input, launch.output, packed_offsets_[i++]);
    if (!cut_->has_own_sums) return;
    Call last = sums.call;
    last.pointers[Call::kInputs + kFirstFactor] = sums_at({0, 0, cut_->phases.margin});
    kernels_.back()->run(last);
  }

 private:
  std::shared_ptr<const Cut> cut_;
  std::vector<std::unique_ptr<Executable>> kernels_;
  std::vector<int64_t> packed_offsets_;
  Room::Needs needs_{{}, 0, true, cut_->machine.device};
};

/// In its code, an empty object follows those of each kernel.
class SublayersPlan final : public Plan {
 public:
  /// In the order of Sublayers.
  SublayersPlan(std::shared_ptr<const Cut> cut, std::vector<SharedPlan> plans)
      : cut_(std::move(cut)), plans_(std::move(plans)) {}

  std::string algorithm() const override { return plans_.front()->algorithm(); }
  std::string parameters() const override {
    std::string text = plans_.front()->parameters();
    for (std::size_t i = 1; i < cut_->kinds.size(); ++i) text += " | " + plans_[i]->name();
    return text + (cut_->phases.are_merged ? " merged" : " sublayers");
  }
  double estimated_seconds() const override {
    double seconds = 0;
    for (const Cut::Launch& launch : cut_->launches)
      seconds += plans_[launch.kind]->estimated_seconds();
    for (const SharedPlan& plan : std::span(plans_).subspan(cut_->kinds.size()))
      seconds += plan->estimated_seconds();
    // Later launches find x in L2.
    constexpr double kShareOfSeveral = 0.88;
    return cut_->launches.size() + plans_.size() > 2 ? kShareOfSeveral * seconds : seconds;
  }
  std::string reason() const override {
    return fmt::format("{} sublayers; the first has {}", cut_->launches.size(),
                       plans_[0]->reason());
  }
  std::string packed_format() const override {
    std::string format = fmt::format("cuda sublayers {}", cut_->geometry.weights_name());
    for (const Cut::Launch& launch : cut_->launches)
      format += fmt::format(" {}:{}", launch.kind, launch.first_weight);
    for (std::size_t i = 0; i < cut_->kinds.size(); ++i)
      format += fmt::format("; {} {}", cut_->kinds[i][kWidth].merged, plans_[i]->packed_format());
    return format;
  }

  bool needs_compiler() const override { return true; }
  Code compile(const std::string& symbol, Listings* listings) const override {
    Code all{.compiler = {}, .objects = {}, .symbol = symbol};
    for (const SharedPlan& plan : plans_) {
      Code own = plan->compile(symbol, std::exchange(listings, nullptr));
      all.compiler = own.compiler;
      std::ranges::move(own.objects, std::back_inserter(all.objects));
      all.objects.emplace_back();
    }
    return all;
  }

  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    std::vector<std::unique_ptr<Executable>> kernels;
    for (std::size_t next = 0; const SharedPlan& plan : plans_) {
      Code own{code.compiler, {}, code.symbol};
      for (; !code.object(next).empty(); ++next) own.objects.push_back(code.object(next));
      ++next;
      kernels.push_back(plan->load(own, listings));
    }
    return std::make_unique<Sublayers>(cut_, std::move(kernels), packed_format());
  }

 private:
  std::shared_ptr<const Cut> cut_;
  std::vector<SharedPlan> plans_;
};

/// Each kind gets its best plan, or its second best, and so on; or its best of some algorithm.
void add_plans_of(const std::shared_ptr<const Cut>& cut, Plans& plans) {
  constexpr std::size_t kMostPlaces = 6;
  std::vector<std::vector<SharedPlan>> rankings;
  std::set<std::string> algorithms;
  for (const Sublayer& kind : cut->kinds) {
    Plans own;
    conv2d::add_plans(product_of(*cut, kind), own);
    if (own.empty()) return;
    std::multimap<double, SharedPlan> by_time;
    for (auto& plan : own) {
      algorithms.insert(plan->algorithm());
      const double seconds = plan->estimated_seconds();
      by_time.emplace(seconds, std::move(plan));
    }
    auto& ranking = rankings.emplace_back();
    for (const auto& [seconds, plan] : by_time) ranking.push_back(plan);
  }
  std::set<std::string> names;
  const auto add = [&](const auto& choose) {
    std::vector<SharedPlan> chosen;
    std::ranges::transform(rankings, std::back_inserter(chosen), choose);
    if (cut->has_gaps) chosen.push_back(filling_plan(*cut));
    if (cut->has_own_sums) chosen.push_back(finishing_plan(*cut));
    auto plan = std::make_unique<SublayersPlan>(cut, std::move(chosen));
    if (names.insert(plan->name()).second) plans.push_back(std::move(plan));
  };
  for (std::size_t place = 0; place < kMostPlaces; ++place)
    add([&](const auto& ranking) { return ranking[std::min(place, ranking.size() - 1)]; });
  for (const std::string& algorithm : algorithms) {
    add([&](const auto& ranking) {
      const auto found = std::ranges::find(ranking, algorithm, &Plan::algorithm);
      return found != ranking.end() ? *found : ranking.front();
    });
  }
}

}  // namespace

void add_sublayer_plans(const Geometry& geometry, const Machine& machine, Plans& plans) {
  add_plans_of(std::make_shared<const Cut>(geometry, machine, false), plans);
  if (Phases::may_merge(geometry))
    add_plans_of(std::make_shared<const Cut>(geometry, machine, true), plans);
}

}  // namespace shapejit::conv

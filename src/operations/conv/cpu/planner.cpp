// Chooses among the plans that conv2d's planner has for each call of sublayers.hpp.
#include <algorithm>
#include <set>

#include "src/operations/conv/calls.hpp"
#include "src/operations/conv/cpu/sublayers.hpp"
#include "src/operations/conv/planners.hpp"
#include "src/operations/conv2d/cpu/algorithms.hpp"
#include "src/operations/conv2d/planners.hpp"
#include "src/targets/cpu/model.hpp"

namespace shapejit::conv {
namespace {

using Variety = CpuSublayers::Variety;
using Candidates = std::vector<std::shared_ptr<const Plan>>;

/// Each tap of the depth is a pass over the sums, and a term of their chain.
Geometry with_few_taps_deep(Geometry geometry) {
  constexpr int64_t kManyTaps = 32;
  for (const SpatialAxis other : {kHeight, kWidth}) {
    const Sizes taps = geometry.kernel();
    if (taps[other] < taps[kDepth] &&
        (taps[kDepth] > kManyTaps || (other == kHeight && taps[other] == 1)))
      geometry.swap_axes(kDepth, other);
  }
  const Slide& depth = geometry.window[kDepth];
  if (geometry.in.size[kDepth] > 1 || geometry.out.size[kDepth] > 1 || depth.taps > 1 ||
      depth.before > 0)
    return geometry;
  geometry.window[kDepth] = {};
  for (Volumes* volumes : {&geometry.in, &geometry.out}) {
    volumes->size[kDepth] = std::exchange(volumes->n, 1);
    volumes->strides.along[kDepth] = volumes->strides.n;
  }
  for (Strides& operand : geometry.operands) operand.along[kDepth] = operand.n;
  return geometry;
}

/// As many slices as stay in L2 from one call to the next, but enough to pay for reading the
/// weights.
int64_t run_of(const Geometry& geometry, const Phases& phases, bool is_one_pass) {
  constexpr int64_t kLeastPixels = 512;
  int64_t interior = 1;
  for (const Phase& depth : phases.along[kDepth])
    interior = std::max(interior, axis_of(depth).interior().size());
  if (is_one_pass) return interior;
  const auto slice_bytes = [](const Volumes& volumes) {
    return volumes.c * volumes.size[kHeight] * volumes.size[kWidth] * x86::kFloatBytes;
  };
  const int64_t pixels = phases.along[kHeight][0].outputs * phases.along[kWidth][0].outputs;
  const int64_t wanted =
      std::max(cpu::l2_bytes() / 2 / (slice_bytes(geometry.in) + slice_bytes(geometry.out)),
               kLeastPixels / pixels);
  int64_t best = 1;
  for (int64_t run = 2; run <= std::min(wanted + wanted / 2, interior); ++run) {
    if (interior / run + interior % run < interior / best + interior % best) best = run;
  }
  return best;
}

/// The rows of a phase for which all the passes stay in L2, if the weights leave them room.
int64_t band_rows_of(const Geometry& geometry, const Phases& phases) {
  constexpr int64_t kWinogradRows = 6;
  const auto is_plain = [](const Phase& phase) {
    return !phase.is_idle && std::max(phase.slide.before, phase.slide.after) < phase.slide.reach();
  };
  const int64_t room = cpu::l2_bytes() / 2 / x86::kFloatBytes;
  if (geometry.weight_count() > room / 8 || !std::ranges::all_of(phases.along[kHeight], is_plain))
    return kMaxExtent;
  const Phase& height = phases.along[kHeight][0];
  const double row =
      real(geometry.in.c * geometry.in.size[kWidth]) *
          real(height.slide.stride * phases.along[kDepth][0].slide.taps) +
      real(geometry.out.c * geometry.out.size[kWidth]) * real(phases.output_step[kHeight]);
  const int64_t most = std::max(static_cast<int64_t>(real(room) / row), kWinogradRows);
  if (most >= height.outputs) return kMaxExtent;
  return round_up(even_part(height.outputs, most / kWinogradRows * kWinogradRows), kWinogradRows);
}

CpuSublayers sublayers_of(const Geometry& geometry, bool merges, x86::Isa isa) {
  const Phases phases(geometry, merges);
  const bool adds_up = phases.along[kDepth][0].slide.taps > 1;
  const bool has_gaps = phases.has_gaps[kHeight] || phases.has_gaps[kWidth];
  const bool has_own_sums =
      merges || (adds_up && geometry.formula) || (has_gaps && geometry.may_read_output());
  const bool is_one_pass = !adds_up && !has_gaps && !has_own_sums &&
                           phases.along[kHeight].size() * phases.along[kWidth].size() == 1;
  return {geometry,
          phases,
          isa,
          has_own_sums,
          run_of(geometry, phases, is_one_pass),
          is_one_pass || has_own_sums || has_gaps ? kMaxExtent : band_rows_of(geometry, phases)};
}

conv2d::Geometry call_of(const CpuSublayers& all, const Phase& height, const Phase& width,
                         const Variety& variety, ConvAlgo algo) {
  const Geometry& geometry = all.geometry;
  const Conv& conv = geometry.conv;
  const Slide& down = height.slide;
  const Slide& across = width.slide;
  // A step that is never taken may be too large to multiply.
  const auto times = [](int64_t count, int64_t step, int64_t stride) {
    return count > 1 ? step * stride : 0;
  };
  const Strides& x = geometry.in.strides;
  const Strides y = all.target().strides;
  const Sizes& step = all.phases.output_step;
  const bool starts_y = variety.is_first && !all.has_own_sums;
  return conv2d::Geometry(
      {.x = {variety.slices, geometry.in.c, height.inputs, width.inputs},
       .k = geometry.out.c * width.merged,
       .kernel = {down.taps, across.taps},
       .stride = {down.stride, across.stride},
       .dilation = {down.dilation, across.dilation},
       .pad = {down.before, across.before, down.after, across.after},
       .groups = conv.groups,
       .layout = conv.layout,
       .x_strides =
           Nchw{times(variety.slices, all.phases.along[kDepth][0].slide.stride, x.along[kDepth]),
                x.c, x.along[kHeight], x.along[kWidth]},
       .y_strides =
           Nchw{times(variety.slices, all.has_own_sums ? 1 : step[kDepth], y.along[kDepth]), y.c,
                times(height.outputs, step[kHeight], y.along[kHeight]),
                times(width.outputs, step[kWidth], y.along[kWidth])},
       .algo = algo,
       .bias = conv.bias && starts_y,
       .residual = !variety.is_first || (conv.residual && starts_y),
       .act = variety.is_last && !all.has_own_sums ? conv.act : Activation::none},
      all.has_own_sums ? nullptr : formula_of_sublayer(geometry, step, true));
}

/// Planes whose filters have one shape. They are packed alike.
struct Family {
  struct Member {
    void add(const std::shared_ptr<const Plan>& plan) {
      const auto [place, is_new] = best.insert({plan->packed_format(), plan});
      if (is_new) formats.push_back(place->first);
      if (plan->estimated_seconds() < place->second->estimated_seconds()) place->second = plan;
    }

    double calls = 0;                                         ///< In one call of the whole.
    std::vector<std::string> formats;                         ///< In the planner's order.
    std::map<std::string, std::shared_ptr<const Plan>> best;  ///< For each format.
  };

  const Member& busiest() const {
    return std::ranges::max_element(
               members, {},
               [](const auto& entry) { return entry.second.calls * real(entry.first.slices); })
        ->second;
  }

  /// Infinite if some member has no plan for it.
  double seconds_with(const std::string& format) const {
    double seconds = 0;
    for (const auto& [variety, member] : members) {
      const auto found = member.best.find(format);
      if (found == member.best.end()) return INFINITY;
      seconds += member.calls * found->second->estimated_seconds();
    }
    return seconds;
  }

  /// Those that all the members have, in the planner's order.
  std::vector<std::string> formats() const {
    std::vector<std::string> all = busiest().formats;
    std::erase_if(all, [&](const std::string& format) { return seconds_with(format) == INFINITY; });
    return all;
  }

  std::map<Variety, Member> members;
};

/// How often a plane is called in each way. One that is not called stands for the plane's packing.
std::map<Variety, double> calls_of_a_plane(const CpuSublayers& all) {
  std::map<Variety, double> calls;
  const auto add = [&](int64_t slices, int64_t taps, int64_t count) {
    const double all_samples = real(count * all.geometry.out.n);
    if (count == 0 || taps == 0) return;
    calls[{{}, {}, slices, true, taps == 1}] += all_samples;
    if (taps > 1) calls[{{}, {}, slices, false, true}] += all_samples;
    if (taps > 2) calls[{{}, {}, slices, false, false}] += all_samples * real(taps - 2);
  };
  for (const Phase& depth : all.phases.along[kDepth]) {
    if (depth.is_idle) continue;
    const x86::SlidingAxis axis = axis_of(depth);
    const x86::Range interior = axis.interior();
    add(all.run, axis.taps, interior.size() / all.run);
    add(1, axis.taps, interior.size() % all.run);
    constexpr int64_t kMostCounted = 64;
    const int64_t borders = axis.outputs - interior.size();
    for (int64_t i = 0; borders <= kMostCounted && i < borders; ++i)
      add(1, axis.taps_inside(i < interior.begin ? i : i + interior.size()).size(), 1);
    for (const int64_t taps : {int64_t{1}, axis.taps}) {
      if (borders > kMostCounted) add(1, taps, borders / 2);
    }
  }
  if (calls.empty()) calls[{{}, {}, 1, true, true}] = 0;
  return calls;
}

/// With the most taps first.
std::vector<Family> families_of(const CpuSublayers& all) {
  std::map<Sizes, Family, std::greater<>> by_filters;
  const auto shape_of = [](const Phase& height, const Phase& width) {
    return Sizes{height.slide.taps, width.slide.taps, width.merged};
  };
  all.for_each_plane(
      [&](const Phase& height, const Phase& width) { by_filters[shape_of(height, width)]; });
  // The bound on the error is that of one algorithm.
  const ConvAlgo given = all.geometry.conv.algo;
  const ConvAlgo algo =
      by_filters.size() > 1 && given == ConvAlgo::automatic ? ConvAlgo::direct : given;
  const std::map<Variety, double> ways = calls_of_a_plane(all);
  all.for_each_plane([&](const Phase& height, const Phase& width) {
    for (const auto& [way, calls] : ways) {
      const Variety variety{height.kind(), width.kind(), way.slices, way.is_first, way.is_last};
      Family::Member& member = by_filters[shape_of(height, width)].members[variety];
      if (!height.is_idle && !width.is_idle) member.calls += calls;
      if (!member.formats.empty()) continue;
      const conv2d::Geometry call = call_of(all, height, width, variety, algo);
      Plans plans = conv2d::plan_on_cpu(call, all.vectors.isa);
      if (algo == ConvAlgo::automatic) add_row_winograd_plans(call, all.vectors.isa, plans);
      for (auto& plan : plans) member.add(std::move(plan));
    }
  });
  std::vector<Family> families;
  for (auto& [shape, family] : by_filters) families.push_back(std::move(family));
  return families;
}

class SublayersPlan final : public Plan {
 public:
  /// With a format for each family.
  SublayersPlan(CpuSublayers sublayers, const std::vector<Family>& families,
                const std::vector<std::string>& formats)
      : all_(std::move(sublayers)) {
    all_.packed_format = fmt::format("sublayers {} merged={}: {}", all_.geometry.weights_name(),
                                     all_.phases.are_merged, fmt::join(formats, "; "));
    for (std::size_t i = 0; i < families.size(); ++i) {
      for (const auto& [variety, member] : families[i].members)
        all_.calls[variety] = member.best.at(formats[i]);
      seconds_ += families[i].seconds_with(formats[i]);
      leaders_.push_back(families[i].busiest().best.at(formats[i]));
    }
    if (all_.has_own_sums) {
      const double bytes = real(all_.geometry.out.elements()) * x86::kFloatBytes;
      seconds_ += (bytes / 16 + cpu::fetch_cycles(bytes, bytes)) / cpu::kHertz;
    }
  }

  std::string algorithm() const override { return leaders_.front()->algorithm(); }
  std::string parameters() const override {
    std::string text = leaders_.front()->parameters();
    for (const auto& plan : std::span(leaders_).subspan(1)) text += " | " + plan->name();
    return text + (all_.phases.are_merged ? " merged" : "");
  }
  double estimated_seconds() const override { return seconds_; }
  std::string reason() const override { return "for its busiest call, " + leaders_[0]->reason(); }
  std::string packed_format() const override { return all_.packed_format; }
  std::unique_ptr<Executable> load(const Code& /*code*/, Listings* listings) const override {
    return load_sublayers(all_, listings);
  }

 private:
  CpuSublayers all_;
  Candidates leaders_;
  double seconds_ = 0;
};

/// The fastest format of each family, and choices that do not depend on the estimates. A run-time
/// extent needs one of those.
std::set<std::vector<std::string>> choices_of(const std::vector<Family>& families) {
  std::set<std::vector<std::string>> choices;
  std::vector<std::string> fastest;
  std::map<std::string, std::vector<std::vector<std::string>>> by_algorithm;
  for (std::size_t i = 0; i < families.size(); ++i) {
    const Family& family = families[i];
    const std::vector<std::string> formats = family.formats();
    fastest.push_back(
        std::ranges::min(formats, {}, [&](const auto& own) { return family.seconds_with(own); }));
    for (const std::string& format : formats) {
      auto& lists = by_algorithm[family.busiest().best.at(format)->algorithm()];
      lists.resize(families.size());
      lists[i].push_back(format);
    }
  }
  choices.insert(fastest);
  for (const auto& [algorithm, lists] : by_algorithm) {
    if (std::ranges::any_of(lists, &std::vector<std::string>::empty)) continue;
    for (std::size_t place = 0; place < lists.front().size(); ++place) {
      std::vector<std::string> choice;
      for (const auto& list : lists) choice.push_back(list[std::min(place, list.size() - 1)]);
      choices.insert(choice);
    }
  }
  return choices;
}

}  // namespace

Plans plan_on_cpu(const Geometry& given, x86::Isa isa) {
  Plans plans;
  if (auto in_one_pass = plan_depthwise_volumes(given, isa)) {
    plans.push_back(std::move(in_one_pass));
    return plans;
  }
  const Geometry geometry = with_few_taps_deep(given);
  for (const bool merges : {false, true}) {
    if (merges && !Phases::may_merge(geometry)) continue;
    const CpuSublayers all = sublayers_of(geometry, merges, isa);
    const std::vector<Family> families = families_of(all);
    for (const auto& formats : choices_of(families))
      plans.push_back(std::make_unique<SublayersPlan>(all, families, formats));
  }
  return plans;
}

}  // namespace shapejit::conv

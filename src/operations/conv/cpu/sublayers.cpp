#include "src/operations/conv/cpu/sublayers.hpp"

#include <algorithm>
#include <cstring>

#include "src/operations/conv/calls.hpp"
#include "src/operations/conv2d/cpu/algorithms.hpp"

namespace shapejit::conv {
namespace {

using x86::kFloatBytes;

class Sublayers final : public Executable {
 public:
  Sublayers(const CpuSublayers& plan, Listings* listings) : p_(plan) {
    std::map<CpuSublayers::Variety, std::size_t> index_of;
    for (const auto& [variety, call] : p_.calls) {
      index_of[variety] = kernels_.size();
      kernels_.push_back({call->load({}, std::exchange(listings, nullptr))});
      const Footprint own = kernels_.back().code->footprint();
      kernels_.back().threads = own.useful_threads;
      kernels_.back().packed_bytes =
          round_up(own.packed[kSecondFactor].packed_bytes, x86::kCacheLine);
      add_needs(needs_.inner, own);
    }
    p_.calls.clear();
    int64_t packed_bytes = 0;
    std::map<std::pair<int64_t, int64_t>, int64_t> offset_of_taps;
    for (int64_t band = 0; band < p_.bands(); ++band) {
      bands_.emplace_back();
      p_.for_each_plane_of(band, [&](const Phase& height, const Phase& width) {
        const auto [place, is_new] =
            offset_of_taps.insert({{height.first_tap, width.first_tap}, packed_bytes});
        Plane& plane = bands_.back().emplace_back(Plane{height, width, place->second});
        for (std::size_t i = 0; i < plane.kernels.size(); ++i) {
          const auto found = index_of.find(
              {height.kind(), width.kind(), i / 4 == 1 ? p_.run : 1, i / 2 % 2 == 1, i % 2 == 1});
          if (found != index_of.end()) plane.any = plane.kernels[i] = found->second;
        }
        if (is_new) packed_bytes += g_.window[kDepth].taps * kernels_[plane.any].packed_bytes;
      });
    }
    needs_.inner.packed[kSecondFactor] = {.packed_bytes = packed_bytes, .format = p_.packed_format};
    if (p_.has_own_sums) needs_.bytes = target_.elements() * kFloatBytes;
    std::ranges::sort(p_.phases.along[kDepth], {}, &Phase::first_output);
    std::erase_if(p_.phases.along[kDepth], [](const Phase& phase) { return phase.is_idle; });

    x86::Assembler a(p_.vectors);
    for (int kind = 0; kind < pixels_.kinds(); ++kind) {
      const cpu::Finisher::Block block{{}, 1, pixels_.size_of_kind(kind), g_.out.c};
      if (p_.has_own_sums) of_sums_.emit(a, block);
      if (may_have_empty_sums()) of_nothing_.emit(a, block);
    }
    if (a.getSize() > 0) code_ = a.finish(nullptr);
    needs_.inner.code_bytes += code_.size();
  }

  Footprint footprint() const override { return needs_.whole(); }

  void pack(std::size_t input, const std::byte* source, std::byte* packed,
            void* /*stream*/) const override {
    std::vector<float> filters;
    for (const Plane& plane : bands_.front()) {
      const Kernel& kernel = kernels_[plane.any];
      for (int64_t tap = 0; tap < g_.window[kDepth].taps; ++tap) {
        collect(reinterpret_cast<const float*>(source),
                {{{.first_tap = tap}, plane.height, plane.width}}, filters);
        kernel.code->pack(input, reinterpret_cast<const std::byte*>(filters.data()),
                          packed + plane.packed_offset + tap * kernel.packed_bytes, nullptr);
      }
    }
  }

  void run(const Call& call) const override {
    const Room sums(call, needs_);
    const int64_t slices = g_.out.size[kDepth];
    const int64_t step = p_.phases.output_step[kDepth];
    for (int64_t n = 0; n < g_.out.n; ++n) {
      const Call sample = moved(call, g_, n, {}, {});
      for (const Band& band : bands_) {
        for (const Phase& depth : p_.phases.along[kDepth])
          run_phase(sample, depth, band, sums.data);
      }
      auto phase = p_.phases.along[kDepth].begin();
      for (int64_t first = 0; first < std::min(step, slices); ++first) {
        if (phase != p_.phases.along[kDepth].end() && phase->first_output == first) {
          ++phase;
        } else {
          finish(of_nothing_, sample, {first, ceil_div(slices - first, step)}, nullptr);
        }
      }
    }
  }

 private:
  struct Kernel {
    std::unique_ptr<Executable> code;
    int threads = 1;
    int64_t packed_bytes = 0;
  };
  /// The sublayers that differ only along the depth.
  struct Plane {
    Phase height, width;
    int64_t packed_offset;
    /// By whether the call has a whole run, its first tap, and its last.
    std::array<std::size_t, 8> kernels{};
    std::size_t any = 0;
  };
  using Band = std::vector<Plane>;
  /// Of y, an output step apart.
  struct Slices {
    int64_t first, count;
  };

  bool may_have_empty_sums() const {
    const Slide& depth = g_.window[kDepth];
    return std::ranges::count(p_.phases.has_gaps, true) > 0 || depth.taps > 1 ||
           depth.before + depth.after > 0 || (g_.scatters() && g_.rank == kAxes);
  }

  cpu::Finisher finisher_of(const cpu::Finisher::Sums& sums) const {
    return finisher_of_slices(g_, conv2d::kF32.epilogue(g_.conv), sums);
  }

  /// In oihw.
  void collect(const float* weights, const Sublayer& sublayer, std::vector<float>& filters) const {
    const SublayerFilters from(g_, sublayer);
    const int64_t outputs = g_.group_outputs();
    const int64_t rows = sublayer[kHeight].slide.taps;
    const int64_t columns = sublayer[kWidth].slide.taps;
    filters.resize(sublayer[kWidth].merged * g_.out.c * g_.group_inputs() * rows * columns);
    auto to = filters.begin();
    for (int64_t k = 0; k < sublayer[kWidth].merged * g_.out.c; ++k) {
      const float* filter = weights + from.origin + k / g_.out.c * from.merged_step +
                            k % g_.out.c / outputs * from.group + k % outputs * from.filter;
      for (int64_t c = 0; c < g_.group_inputs(); ++c) {
        for (int64_t row = 0; row < rows; ++row) {
          for (int64_t column = 0; column < columns; ++column)
            *to++ =
                filter[c * from.channel + row * from.taps[kHeight] + column * from.taps[kWidth]];
        }
      }
    }
  }

  void run_phase(const Call& call, const Phase& depth, const Band& band, std::byte* sums) const {
    const x86::SlidingAxis axis = axis_of(depth);
    const x86::Range interior = axis.interior();
    const auto& gaps = p_.phases.has_gaps;
    for (int64_t output = 0; output < depth.outputs;) {
      const bool is_whole = interior.contains(output) && output + p_.run <= interior.end;
      const Slices slices{depth.first_output + output * p_.phases.output_step[kDepth],
                          is_whole ? p_.run : 1};
      const x86::Range taps = axis.taps_inside(output);
      const bool has_gaps = gaps[kHeight] || gaps[kWidth];
      if (taps.size() == 0 || (has_gaps && !p_.has_own_sums)) {
        if (&band == bands_.data()) finish(of_nothing_, call, slices, nullptr);
      } else if (has_gaps) {
        std::memset(sums, 0, needs_.bytes);
      }
      for (const Plane& plane : band) {
        if (plane.height.is_idle || plane.width.is_idle) continue;
        add_taps(call, depth, plane, output, is_whole, sums);
      }
      if (p_.has_own_sums && taps.size() > 0) finish(of_sums_, call, slices, sums);
      output += slices.count;
    }
  }

  /// All those of the depth, for one output of its phase or a whole run from there.
  void add_taps(const Call& call, const Phase& depth, const Plane& plane, int64_t output,
                bool is_whole, std::byte* sums) const {
    const x86::SlidingAxis axis = axis_of(depth);
    const x86::Range taps = axis.taps_inside(output);
    const int64_t slice = depth.first_output + output * p_.phases.output_step[kDepth];
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const Sizes input{depth.first_input + axis.pixel_of(output, tap), plane.height.first_input,
                        plane.width.first_input};
      const Kernel& kernel =
          kernels_[plane.kernels[(is_whole ? 4 : 0) + (tap == taps.begin ? 2 : 0) +
                                 (tap == taps.end - 1 ? 1 : 0)]];
      Call own = call_for(call, plane, input, slice, sums, tap == taps.begin);
      own.pointers[Call::kInputs + kSecondFactor] +=
          plane.packed_offset + (depth.first_tap + tap * depth.tap_step) * kernel.packed_bytes;
      run_on_enough_threads(*kernel.code, kernel.threads, own);
    }
  }

  Call call_for(const Call& call, const Plane& plane, const Sizes& input, int64_t slice,
                std::byte* sums, bool is_first) const {
    const Sizes output{slice, plane.height.first_output, plane.width.first_output};
    Call own = moved(call, g_, 0, input, p_.has_own_sums ? Sizes{} : output);
    if (p_.has_own_sums) {
      own.pointers[Call::kOutputs] =
          sums + target_.strides.offset({0, output[kHeight], output[kWidth] + p_.phases.margin}) *
                     kFloatBytes;
    }
    if (p_.has_own_sums || !is_first) {
      own.pointers[Call::kBias] = nullptr;
      own.pointers[Call::kResidual] = is_first ? nullptr : own.y();
    }
    return own;
  }

  /// `sums` are those of a run, or null for sums of nothing.
  void finish(const cpu::Finisher& finisher, const Call& call, const Slices& slices,
              const std::byte* sums) const {
    static constexpr float kNothing = 0;
    const int64_t rows = g_.out.size[kHeight];
    const int64_t items = slices.count * rows * pixels_.count();
    Team team = call.team;
    team.threads = std::min(team.threads,
                            useful_threads(real(items * pixels_.part * g_.out.c) * 1e-10, items));
    team.share(items, [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t part = item % pixels_.count();
        const Sizes at{item / pixels_.count() / rows, item / pixels_.count() % rows,
                       pixels_.begin(part) + p_.phases.margin};
        const int64_t slice = slices.first + at[kDepth] * p_.phases.output_step[kDepth];
        finisher.run(
            code_, call,
            {{slice, 0, at[kHeight], pixels_.begin(part)}, 1, pixels_.size(part), g_.out.c},
            sums != nullptr ? sums + target_.strides.offset(at) * kFloatBytes
                            : static_cast<const void*>(&kNothing));
      }
    });
  }

  CpuSublayers p_;
  const Geometry& g_ = p_.geometry;
  Volumes target_ = p_.target();
  std::vector<Kernel> kernels_;
  std::vector<Band> bands_;
  Room::Needs needs_{{}, 0, false, -1};
  cpu::Partition pixels_ = cpu::cut(g_.out.size[kWidth], 1024, 16);
  cpu::Finisher of_sums_ = finisher_of({{target_.strides.along[kWidth], target_.strides.c}});
  cpu::Finisher of_nothing_ = finisher_of({{0, 0}});
  x86::CodeBlock code_;
};

}  // namespace

cpu::Finisher finisher_of_slices(const Geometry& geometry, const x86::Epilogue& epilogue,
                                 const cpu::Finisher::Sums& sums) {
  const Volumes& y = geometry.out;
  Nchw strides = y.strides.of_images();
  strides.n = y.strides.along[kDepth];
  return {
      formula_of_sublayer(geometry, {1, 1, 1}, true),
      Images({y.size[kDepth], y.c, y.size[kHeight], y.size[kWidth]}, geometry.conv.layout, strides),
      epilogue, sums};
}

int64_t CpuSublayers::bands() const {
  return ceil_div(std::ranges::max(phases.along[kHeight], {}, &Phase::outputs).outputs, band_rows);
}

Phase CpuSublayers::rows_of(const Phase& height, int64_t band) const {
  if (band_rows >= height.outputs) return height;
  Phase rows = height;
  const Slide& slide = height.slide;
  rows.outputs = std::min(band_rows, height.outputs - band * band_rows);
  rows.first_output += band * band_rows * phases.output_step[kHeight];
  const int64_t begin = band * band_rows * slide.stride - slide.before;
  const int64_t end = begin + (rows.outputs - 1) * slide.stride + slide.reach();
  rows.slide.before = std::max<int64_t>(-begin, 0);
  rows.slide.after = std::max<int64_t>(end - height.inputs, 0);
  rows.first_input += begin + rows.slide.before;
  rows.inputs = end - rows.slide.after - begin - rows.slide.before;
  return rows;
}

std::unique_ptr<Executable> load_sublayers(const CpuSublayers& sublayers, Listings* listings) {
  return std::make_unique<Sublayers>(sublayers, listings);
}

}  // namespace shapejit::conv

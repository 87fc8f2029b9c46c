#include "src/checking/verify/trial.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>

#include "jit/nvrtc/device.hpp"

namespace shapejit::verify {
namespace {

/// Scales under which most outputs fall inside an 8-bit range, and some saturate.
Quantization random_quantization(const Reference& reference, const TrialOptions& options) {
  const auto zero = [&](DType dtype, int salt) {
    if (!options.zero_points) return 0;
    return static_cast<std::int32_t>(scramble(options.seed * 3 + salt) % 256) -
           (dtype == DType::s8 ? 128 : 0);
  };
  return {.x_scale = 3e-4F / std::sqrt(static_cast<float>(reference.terms_per_output)),
          .x_zero = zero(reference.dtype, 0),
          .r_scale = 0.011F,
          .r_zero = zero(reference.out_dtype, 1),
          .y_scale = 0.023F,
          .y_zero = zero(reference.out_dtype, 2)};
}

Inputs make_inputs(const Reference& reference, const TrialOptions& options) {
  int operand = 0;
  const auto random = [&](bool present, const Shape& shape, DType dtype) {
    return Tensor::random(present ? shape : Shape::none(), dtype, options.seed * 8 + operand++,
                          reference.source ? Values::any_bits : options.values);
  };
  const bool quantized = reference.is_quantized();
  const Shape channels = Shape::dense({reference.channels});
  Inputs inputs{random(true, reference.x, reference.dtype),
                random(true, reference.w, quantized ? DType::s8 : reference.dtype),
                random(reference.bias, channels, quantized ? DType::s32 : reference.dtype),
                random(reference.residual, reference.y, reference.out_dtype),
                reference.reads_y ? random(true, reference.y, reference.out_dtype)
                                  : Tensor(reference.y, reference.out_dtype),
                random(quantized, channels, DType::f32),
                quantized ? random_quantization(reference, options) : Quantization{}};
  if (reference.residual && options.residual_in_place) inputs.y = inputs.residual;
  return inputs;
}

double largest(DType dtype) {
  if (dtype == DType::f16) return 65504;
  return dtype == DType::f64 ? std::numeric_limits<double>::max() : 3.38e38;
}

double unit_roundoff(DType dtype) {
  if (dtype == DType::f16) return 0x1p-11;
  if (dtype == DType::bf16) return 0x1p-8;
  return dtype == DType::f32 ? 0x1p-24 : 0x1p-53;
}

}  // namespace

Tolerance Tolerance::of(DType dtype, std::string_view plan) {
  // Tensor cores truncate where they add.
  if (size_of(dtype) == 2) return {4e-6, 0};
  if (dtype == DType::f64) return {2e-15, 0};
  if (plan.starts_with("winograd6") || plan.starts_with("winograd5")) return {1e-6, 2e-4};
  if (plan.starts_with("winograd4")) return {1e-6, 1e-4};
  if (plan.starts_with("winograd2")) return {1e-6, 1e-5};
  return {1e-6, 0};
}

int sets_beyond_l2(const Problem& problem, const Target& target) {
  if (!target.is_cuda()) return 1;
  const Reference shapes = reference_of(problem);
  const int64_t bytes =
      (shapes.x.count() + shapes.w.count() + shapes.y.count()) * size_of(shapes.dtype);
  const auto l2 = static_cast<int64_t>(cuda::devices()[device_of(target)].l2_bytes);
  // A set takes the whole span of each view, however few its elements.
  const int64_t room =
      (shapes.x.span() + shapes.w.span() + shapes.y.span()) * size_of(shapes.dtype);
  const int64_t most = std::clamp<int64_t>((int64_t{2} << 30) / (room + 1), 1, 256);
  return static_cast<int>(std::min(std::max<int64_t>(2 * l2 / (bytes + 1) + 1, 2), most));
}

Trial::Trial(const Problem& problem, const Target& target, const TrialOptions& options)
    : problem_(problem),
      target_(target),
      options_(options),
      reference_(reference_of(problem)),
      inputs_(make_inputs(reference_, options)),
      output_(inputs_.y),
      packed_w_(options.sets),
      sample_shift_(std::bit_width<std::uint64_t>(
          reference_.y.count() /
          std::max<int64_t>(options.most_terms / reference_.terms_per_output, 1))),
      expected_(reference_.compute ? (reference_.y.count() >> sample_shift_) + 1 : 0) {
  const int64_t usual = target.is_cuda() ? 16 : std::min(size_of(reference_.dtype), 8);
  const auto place = [&](const Tensor& tensor) {
    const Memory memory(target, tensor.bytes.size(), options.guard, tensor.origin,
                        std::max<int64_t>(reference_.alignment != 0 ? reference_.alignment : usual,
                                          std::min(tensor.element_bytes(), 8)));
    memory.write(tensor.bytes);
    return memory;
  };
  for (int set = 0; set < options.sets; ++set) {
    const Memory y = place(inputs_.y);
    const bool in_place = reference_.residual && options.residual_in_place;
    sets_.push_back({place(inputs_.x), place(inputs_.w), place(inputs_.bias),
                     in_place ? y : place(inputs_.residual), y, place(inputs_.w_scale)});
  }
}

Packed Trial::packed_weights(const Kernel& kernel, std::size_t set) const {
  for (const Packed& packed : packed_w_[set]) {
    if (kernel.accepts(packed)) return packed;
  }
  return packed_w_[set].emplace_back(kernel.pack(sets_[set].w.pointer()));
}

Launch Trial::bind(const Kernel& kernel, std::size_t set) const {
  const Placed placed = sets_.at(set);
  const Packed packed_x = reference_.packs_x ? kernel.pack_a(placed.x.pointer()) : Packed();
  const Packed packed = reference_.packs_w ? packed_weights(kernel, set) : Packed();
  const Operand weights = reference_.packs_w ? Operand(packed) : Operand(placed.w.pointer());
  Operands operands{.bias = placed.bias.pointer(),
                    .residual = placed.residual.pointer(),
                    .quantization = inputs_.quantization};
  operands.quantization.w_scale = static_cast<const float*>(placed.w_scale.pointer());
  if (reference_.matrices) {
    operands.a = reference_.packs_x ? Operand(packed_x) : Operand(placed.x.pointer());
    operands.b = weights;
    operands.c = placed.y.pointer();
  } else if (problem_.as<Local2dBackwardData>() != nullptr) {
    operands = {.dy = placed.x.pointer(), .w = weights, .dx = placed.y.pointer()};
  } else if (problem_.as<Local2dBackwardWeights>() != nullptr) {
    operands = {.x = placed.x.pointer(), .dy = placed.w.pointer(), .dw = placed.y.pointer()};
  } else {
    operands.x = placed.x.pointer();
    operands.w = weights;
    operands.y = placed.y.pointer();
  }
  const Memory scratch(target_, kernel.workspace_size(), options_.guard);
  scratch.write(std::vector(kernel.workspace_size(), Tensor::kPoison));
  const Workspace workspace(scratch.pointer(), kernel.workspace_size());
  return [kernel, operands, workspace, keep = std::tuple(placed, packed_x, packed, scratch)](
             void* stream) { kernel(operands, {workspace, stream}); };
}

std::vector<Launch> Trial::bind_all(const Kernel& kernel) const {
  std::vector<Launch> launches(sets_.size());
  in_parallel(std::ssize(sets_), reference_.w.count(), [&](int64_t begin, int64_t end) {
    for (int64_t set = begin; set < end; ++set) launches[set] = bind(kernel, set);
  });
  return launches;
}

double Trial::error_share(const Coordinates& at, int64_t offset, int64_t index,
                          const Tolerance& tolerance) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  const std::byte* got = output_.element(offset);
  const int size = size_of(reference_.out_dtype);
  if (reference_.y.is_padding(at))
    return std::count(got, got + size, std::byte{0}) == size ? 0 : kWrong;
  if (reference_.source)
    return std::memcmp(got, inputs_.x.element(reference_.source(at)), size) == 0 ? 0 : kWrong;

  const double value = output_.at(offset);
  if (std::isnan(value)) return kWrong;
  if (std::isinf(value)) {
    const double exact = reference_.compute(inputs_, at, offset).value;
    return exact * value > 0 && std::abs(exact) > 0.999 * largest(reference_.out_dtype) ? 0
                                                                                        : kWrong;
  }
  const int64_t run = index >> sample_shift_;
  if (((index ^ scramble(run + options_.seed)) & ((int64_t{1} << sample_shift_) - 1)) != 0)
    return 0;

  std::optional<Expected>& expected = expected_[run];
  if (!expected) expected = reference_.compute(inputs_, at, offset);
  if (reference_.out_dtype == DType::s32) return value == expected->value ? 0 : kWrong;
  if (size == 1) return std::abs(value - expected->value) / (0.5 + expected->slack);
  // The smooth activations are approximated to within this.
  const double activation_error = reference_.dtype == DType::f64 ? 1e-15 : 2e-7;
  const double bound =
      tolerance.of_terms * expected->terms + tolerance.of_filter * expected->filter_norm +
      unit_roundoff(reference_.out_dtype) * std::abs(expected->value) + activation_error;
  return std::abs(value - expected->value) / bound;
}

std::string Trial::describe(const Coordinates& at, int64_t offset) const {
  const std::string element =
      fmt::format("y[{}]", fmt::join(std::span(at).first(reference_.y.extents.size()), ","));
  if (reference_.y.is_padding(at)) return element + " is padding, and not zero";
  if (reference_.source) return fmt::format("{} is not x[{}]", element, reference_.source(at));
  return fmt::format("{} is {}, expected {}", element, output_.at(offset),
                     reference_.compute(inputs_, at, offset).value);
}

Verdict Trial::check(const Launch& launch, const Tolerance& tolerance) {
  const Memory& y = sets_.front().y;
  y.write(inputs_.y.bytes);
  launch(nullptr);
  y.read(output_.bytes);

  std::atomic<double> worst = 0;
  std::mutex mutex;
  std::string fault;
  const int size = size_of(reference_.out_dtype);
  const bool has_gaps = reference_.y.count() * size < std::ssize(output_.bytes);
  Tensor gaps = has_gaps ? output_ : Tensor(Shape::none(), reference_.out_dtype);
  const int64_t work = (reference_.terms_per_output >> sample_shift_) + 1;
  reference_.y.for_each(work, [&](const Coordinates& at, int64_t offset, int64_t index) {
    if (has_gaps) std::fill_n(gaps.element(offset), size, Tensor::kPoison);
    const double share = error_share(at, offset, index, tolerance);
    if (share <= worst) return;
    const std::scoped_lock lock(mutex);
    if (share <= worst) return;
    worst = share;
    if (!(share <= 1)) fault = describe(at, offset);
  });
  if (std::ranges::count(gaps.bytes, Tensor::kPoison) != std::ssize(gaps.bytes)) {
    fault = "memory between the elements of y was written";
  }
  if (fault.empty()) return {"", "", worst};
  return {fault,
          fmt::format("{}  # on {}, seed {}: {}", problem_.line(), target_.name(), options_.seed,
                      fault),
          worst};
}

Verdict Trial::check(const Kernel& kernel) {
  // tf32 rounds both factors of each term to 11 bits.
  const bool rounds = reference_.tf32 && target_.is_cuda();
  Verdict verdict = check(
      bind(kernel), rounds ? Tolerance{1e-3, 0} : Tolerance::of(reference_.dtype, kernel.plan()));
  if (!verdict.failure.empty()) verdict.failure += fmt::format(" ({})", kernel.plan());
  return verdict;
}

}  // namespace shapejit::verify

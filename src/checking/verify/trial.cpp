#include "src/checking/verify/trial.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>
#include <stdexcept>

#include "jit/nvrtc/device.hpp"

namespace shapejit::verify {
namespace {

constexpr double kWrong = std::numeric_limits<double>::infinity();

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

/// An operation's own operands have the reference's shapes, which puts the table to the test.
Shape shape_of(std::size_t row, const std::vector<OperandInfo>& table, const Reference& reference) {
  const OperandInfo& operand = table[row];
  Shape listed{operand.shape, operand.strides};
  const bool is_input = operand.role == Role::input;
  if (!is_input && !is_like_output(operand, table)) return listed;
  const Shape& own = is_input ? reference.inputs.at(row) : reference.y;
  if (own.count() != listed.count() || own.span() != listed.span())
    throw std::logic_error("the table of operands and the reference disagree on " + operand.name);
  return own;
}

/// The row that is to be the output too, or else the output's own.
std::size_t row_in_place(const std::vector<OperandInfo>& table, const TrialOptions& options) {
  const auto out = std::ranges::find(table, Role::output, &OperandInfo::role);
  const auto found = std::ranges::find_if(table, [&](const OperandInfo& operand) {
    return options.in_place &&
           (operand.role == Role::residual || operand.role == Role::expression) &&
           operand.dtype == out->dtype && is_like_output(operand, table);
  });
  return (found != table.end() ? found : out) - table.begin();
}

Inputs make_inputs(const std::vector<OperandInfo>& table, const Reference& reference,
                   const TrialOptions& options) {
  Inputs inputs;
  for (std::size_t row = 0; row < table.size(); ++row) {
    const std::size_t source = table[row].role == Role::output ? row_in_place(table, options) : row;
    const Shape shape = shape_of(source, table, reference);
    const DType dtype = table[row].dtype;
    if (reference.drawn_inputs.contains(row)) {
      inputs.add(Role::input, Tensor::drawn(shape, dtype, options.seed * 32 + row,
                                            reference.drawn_inputs.at(row)));
      continue;
    }
    inputs.add(table[row].role,
               table[source].is_read
                   ? Tensor::random(shape, dtype, options.seed * 32 + source,
                                    reference.source ? Values::any_bits : options.values)
                   : Tensor(shape, dtype));
  }
  if (reference.is_quantized()) inputs.quantization = random_quantization(reference, options);
  return inputs;
}

/// In terms of a sum. An expression is evaluated on intervals, in software.
int64_t work_per_output(const Problem& problem, const Reference& reference) {
  return reference.terms_per_output + 32 * std::ssize(problem.epilogue());
}

/// The least magnitude that may round to infinity.
double overflow_of(DType dtype) {
  const Type& type = type_of(dtype);
  return std::ldexp(2 - std::ldexp(1, -type.fraction_bits()), type.exponent_bias());
}

/// How far an output is from what is expected, as a share of the bound.
double share_of(double value, const Expected& expected, DType dtype) {
  if (std::isinf(expected.bound) || value == expected.value) return 0;
  if (std::isnan(value)) return kWrong;
  if (!std::isinf(value)) return std::abs(value - expected.value) / expected.bound;
  return std::copysign(1, value) * expected.value + expected.bound > overflow_of(dtype) ? 0
                                                                                        : kWrong;
}

}  // namespace

int sets_beyond_l2(const Problem& problem, const Target& target) {
  if (!target.is_cuda()) return 1;
  int64_t bytes = 0;
  // A set takes the whole span of each view, however few its elements.
  int64_t room = 0;
  for (const OperandInfo& operand : problem.operands()) {
    const Shape shape{operand.shape, operand.strides};
    if (operand.role == Role::input || operand.role == Role::output)
      bytes += shape.count() * size_of(operand.dtype);
    room += shape.span() * size_of(operand.dtype);
  }
  const auto l2 = static_cast<int64_t>(cuda::devices()[device_of(target)].l2_bytes);
  const int64_t most = std::clamp<int64_t>((int64_t{2} << 30) / (room + 1), 1, 256);
  return static_cast<int>(std::min(std::max<int64_t>(2 * l2 / (bytes + 1) + 1, 2), most));
}

Trial::Trial(const Problem& problem, const Target& target, const TrialOptions& options)
    : problem_(problem),
      target_(target),
      options_(options),
      table_(problem.operands()),
      reference_(reference_of(problem)),
      epilogue_(problem, reference_),
      inputs_(make_inputs(table_, reference_, options)),
      output_(inputs_.y()),
      packed_w_(options.sets),
      sample_shift_(std::bit_width<std::uint64_t>(
          reference_.y.count() /
          std::max<int64_t>(options.most_terms / work_per_output(problem, reference_), 1))),
      samples_(reference_.compute
                   ? (reference_.y.count() >> sample_shift_) + reference_.outputs_together
                   : 0) {
  const int64_t usual = target.is_cuda() ? 16 : std::min(size_of(reference_.dtype), 8);
  const auto place = [&](const Tensor& tensor) {
    const Memory memory(target, tensor.bytes.size(), options.guard, tensor.origin,
                        std::max<int64_t>(reference_.alignment != 0 ? reference_.alignment : usual,
                                          std::min(tensor.element_bytes(), 8)));
    memory.write(tensor.bytes);
    return memory;
  };
  const std::size_t in_place = row_in_place(table_, options);
  for (int set = 0; set < options.sets; ++set) {
    Placed& placed = sets_.emplace_back();
    for (std::size_t row = 0; row < table_.size(); ++row) {
      const Role role = table_[row].role;
      placed.add(role, row == in_place && role != Role::output ? placed.y() : place(inputs_[row]));
    }
  }
}

Packed Trial::packed(const Kernel& kernel, std::size_t set, std::size_t row) const {
  // A GPU packs from either kind of memory, so trials try both.
  const Memory& own = sets_[set][row];
  const Memory memory = target_.is_cuda() && options_.in_place ? own.on_host(options_.guard) : own;
  const void* const source = memory.pointer();
  if (row == 0) return kernel.pack_a(source);
  for (const Packed& earlier : packed_w_[set]) {
    if (kernel.accepts(earlier)) return earlier;
  }
  return packed_w_[set].emplace_back(kernel.pack(source));
}

Launch Trial::bind(const Kernel& kernel, std::size_t set) const {
  const Memory scratch(target_, kernel.workspace_size(), options_.guard);
  scratch.write(std::vector(kernel.workspace_size(), Tensor::kPoison));
  return bind(kernel, set, scratch);
}

Launch Trial::bind(const Kernel& kernel, std::size_t set, const Memory& scratch) const {
  const Placed placed = sets_.at(set);
  Operands operands{.quantization = inputs_.quantization};
  std::vector<Packed> packs;
  for (std::size_t row = 0; row < table_.size(); ++row) {
    operands.named.push_back({"", table_[row].is_packed
                                      ? Operand(packs.emplace_back(packed(kernel, set, row)))
                                      : Operand(placed[row].pointer())});
  }
  const Workspace workspace(scratch.pointer(), kernel.workspace_size());
  std::optional<int64_t> extent;
  if (const std::string_view name = kernel.problem().varying_extent(); !name.empty())
    extent = problem_.varying(name).typical_extent();
  return [kernel, operands, workspace, extent, keep = std::tuple(placed, packs, scratch)](
             void* stream) { kernel(operands, {workspace, stream, extent}); };
}

std::vector<Launch> Trial::bind_all(const Kernel& kernel) const {
  std::vector<Launch> launches(sets_.size());
  const Memory scratch(target_, kernel.workspace_size(), options_.guard);
  in_parallel(std::ssize(sets_), std::ssize(inputs_.w().bytes), [&](int64_t begin, int64_t end) {
    for (int64_t set = begin; set < end; ++set) launches[set] = bind(kernel, set, scratch);
  });
  return launches;
}

double Trial::error_share(const Coordinates& at, int64_t offset, int64_t index,
                          const Tolerance& tolerance) {
  const std::byte* got = output_.element(offset);
  const int size = size_of(reference_.out_dtype);
  if (reference_.y.is_padding(at))
    return std::count(got, got + size, std::byte{0}) == size ? 0 : kWrong;
  if (reference_.source)
    return std::memcmp(got, inputs_.x().element(reference_.source(at)), size) == 0 ? 0 : kWrong;

  const double value = output_.at(offset);
  const int64_t together = reference_.outputs_together;
  const int64_t row = together == 1 ? index : index / together;
  const int64_t run = row >> sample_shift_;
  const bool is_sampled =
      ((row ^ scramble(run + options_.seed)) & ((int64_t{1} << sample_shift_) - 1)) == 0;
  if (!is_sampled && std::isfinite(value)) return 0;

  Sample extra;
  Sample& sample = is_sampled ? samples_[index - (row - run) * together] : extra;
  if (!sample.sum) sample.sum = reference_.compute(inputs_, at, offset);
  if (std::exchange(sample.tolerance, tolerance) != tolerance)
    sample.expected = epilogue_(inputs_, *sample.sum, at, offset, tolerance);
  return share_of(value, sample.expected, reference_.out_dtype);
}

std::string Trial::describe(const Coordinates& at, int64_t offset,
                            const Tolerance& tolerance) const {
  const std::string element =
      fmt::format("y[{}]", fmt::join(std::span(at).first(reference_.y.extents.size()), ","));
  if (reference_.y.is_padding(at)) return element + " is padding, and not zero";
  if (reference_.source) return fmt::format("{} is not x[{}]", element, reference_.source(at));
  return fmt::format(
      "{} is {}, expected {}", element, output_.at(offset),
      epilogue_(inputs_, reference_.compute(inputs_, at, offset), at, offset, tolerance).value);
}

Verdict Trial::check(const Launch& launch, const Tolerance& tolerance) {
  const Memory& y = sets_.front().y();
  y.write(inputs_.y().bytes);
  launch(nullptr);
  y.read(output_.bytes);

  std::atomic<double> worst = 0;
  std::mutex mutex;
  std::string fault;
  const int size = size_of(reference_.out_dtype);
  const bool has_gaps = reference_.y.count() * size < std::ssize(output_.bytes);
  Tensor gaps = has_gaps ? output_ : Tensor();
  const int64_t work = (work_per_output(problem_, reference_) >> sample_shift_) + 1;
  reference_.y.for_each(work, [&](const Coordinates& at, int64_t offset, int64_t index) {
    if (has_gaps) std::fill_n(gaps.element(offset), size, Tensor::kPoison);
    const double share = error_share(at, offset, index, tolerance);
    if (share <= worst) return;
    const std::scoped_lock lock(mutex);
    if (share <= worst) return;
    worst = share;
    if (!(share <= 1)) fault = describe(at, offset, tolerance);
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
  const DType arithmetic = reference_.is_product ? reference_.dtype : DType::f32;
  Tolerance tolerance = rounds ? Tolerance{1e-3, 0} : Tolerance::of(arithmetic, kernel.algorithm());
  if (target_.is_cuda() && reference_.gpu_tolerance != 0)
    tolerance.of_terms = reference_.gpu_tolerance;
  Verdict verdict = check(bind(kernel), tolerance);
  if (!verdict.failure.empty()) verdict.failure += fmt::format(" ({})", kernel.plan());
  return verdict;
}

}  // namespace shapejit::verify

#include "src/checking/sweep/function_errors.hpp"

#include <fmt/format.h>

#include <cmath>

#include "src/checking/sweep/random.hpp"
#include "src/checking/verify/meanings.hpp"

namespace shapejit::sweep {
namespace {

using verify::Real;

/// Every combination of the special values comes first.
template <class Float>
std::vector<Float> arguments_at(int place, int64_t points) {
  using Limits = std::numeric_limits<Float>;
  const Float special[] = {0,
                           -Float{0},
                           1,
                           -1,
                           Limits::infinity(),
                           -Limits::infinity(),
                           Limits::quiet_NaN(),
                           Limits::max(),
                           -Limits::max(),
                           Limits::min(),
                           Limits::denorm_min()};
  const auto kinds = std::ssize(special);
  Random random(place);
  const auto fraction = [&] {
    return std::ldexp(static_cast<Real>(random.between(-(1LL << 60), 1LL << 60)), -60);
  };
  std::vector<Float> values(points);
  for (int64_t i = 0; i < points; ++i) {
    const int64_t exponent =
        i % 4 == 0 ? random.between(Limits::min_exponent - Limits::digits, Limits::max_exponent - 1)
                   : random.between(-3, i % 4 == 1 ? 24 : 5);
    values[i] = i < kinds * kinds * kinds
                    ? special[std::array{i, i / kinds, i / kinds / kinds}[place] % kinds]
                    : static_cast<Float>(std::ldexp(fraction(), static_cast<int>(exponent)));
  }
  return values;
}

std::string text_of(const expression::Function& function) {
  constexpr std::string_view kArguments[] = {"", "(p)", "(p, q)", "(p, q, r)"};
  if (function.is_operator() && function.arity == 2) return fmt::format("p {} q", function.name);
  return fmt::format("{}{}", function.name, kArguments[function.arity]);
}

template <class Float>
std::vector<Float> results_of(const Kernel& kernel,
                              const std::vector<std::vector<Float>>& arguments) {
  std::vector<Float> results(arguments.front().size());
  const auto buffer = [&] { return Buffer(kernel.target(), results.size() * sizeof(Float)); };
  std::vector<Buffer> buffers = {buffer()};
  Operands operands{.c = buffers.front().data()};
  for (char name = 'p'; const std::vector<Float>& values : arguments) {
    buffers.emplace_back(buffer()).upload(values.data());
    operands.named.push_back({{name++}, buffers.back().data()});
  }
  const Buffer workspace = kernel.make_workspace();
  kernel(operands, {workspace});
  buffers.front().download(results.data());
  return results;
}

template <class Float>
FunctionError measure_as(const expression::Function& function, const Kernel& kernel,
                         int64_t points) {
  std::vector<std::vector<Float>> arguments(function.arity);
  for (int place = 0; place < function.arity; ++place)
    arguments[place] = arguments_at<Float>(place, points);
  const std::vector<Float> results = results_of(kernel, arguments);

  const auto precision = verify::Precision::of(kernel.problem().as<Gemm>()->dtype);
  const verify::Meaning& meaning = verify::meaning_of_function(function.name, function.arity);
  FunctionError error{.is_absolute = meaning.absolute_error > 0};
  for (int64_t i = 0; i < points && error.fault.empty(); ++i) {
    std::vector<Real> given(function.arity);
    for (int place = 0; place < function.arity; ++place) given[place] = arguments[place][i];
    const Real exact = meaning.exact(given.data());
    const Real got = results[i];
    if (got == static_cast<Float>(exact) && !std::isnormal(results[i])) continue;
    if (std::isnan(got) && std::isnan(exact)) continue;
    if (meaning.is_out_of_range(given.data(), precision) &&
        (std::isnan(got) || function.is_operator()))
      continue;
    const Real allowed = meaning.allowed_error(exact, precision);
    if (std::isinf(got) && got * exact > 0 && std::abs(exact) + allowed > precision.largest)
      continue;
    const Real off = std::abs(got - exact);
    if (!(off <= allowed) || std::isinf(exact))
      error.fault =
          fmt::format("{} of {} is {}, not {}", function.name, fmt::join(given, ", "), got, exact);
    const Real scale = std::max<Real>(std::abs(exact), error.is_absolute ? 1 : 0);
    if (scale * precision.roundoff > precision.least_normal)
      error.worst = std::max(error.worst, static_cast<double>(off / scale / precision.roundoff));
  }
  return error;
}

}  // namespace

FunctionError measure(const expression::Function& function, DType dtype, const Runtime& runtime,
                      const Target& target, int64_t points) {
  constexpr int64_t kColumns = 256;
  const DType values = type_of(dtype).sum;
  std::vector<std::string> operands(function.arity);
  for (char name = 'p'; std::string & operand : operands)
    operand = fmt::format("{}:tensor:{}", name++, type_of(values).name);
  const Problem empty_sums =
      Gemm{.m = points / kColumns, .n = kColumns, .dtype = dtype, .out_dtype = values};
  const Kernel kernel = runtime.compile(
      empty_sums.with_epilogue(text_of(function), fmt::format("{}", fmt::join(operands, ","))),
      target);
  points -= points % kColumns;
  return dtype == DType::f64 ? measure_as<double>(function, kernel, points)
                             : measure_as<float>(function, kernel, points);
}

}  // namespace shapejit::sweep

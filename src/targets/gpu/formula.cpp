#include "src/targets/gpu/formula.hpp"

#include <numeric>

namespace shapejit::gpu {
namespace {

using expression::Dialect;
using expression::Primitive;

constexpr int kNoFunction = -1;
constexpr const char* kUnchanged = "  return inputs[0];\n";

/// As templates/cuda/epilogue/primitives.cuh has it.
std::string_view name_of(Primitive primitive) {
#define NAMED(name)     \
  case Primitive::name: \
    return #name
  switch (primitive) {
    NAMED(input);
    NAMED(constant);
    NAMED(add);
    NAMED(subtract);
    NAMED(multiply);
    NAMED(divide);
    NAMED(multiply_add);
    NAMED(square_root);
    NAMED(min);
    NAMED(max);
    NAMED(less);
    NAMED(less_equal);
    NAMED(equal);
    NAMED(not_equal);
    NAMED(select);
    NAMED(bit_and);
    NAMED(bit_or);
    NAMED(bit_xor);
    NAMED(shift_left);
    NAMED(shift_right);
    NAMED(negate);
    NAMED(absolute);
    NAMED(reciprocal);
    NAMED(exp2);
    NAMED(log2);
    NAMED(sine);
    NAMED(cosine);
  }
#undef NAMED
  return {};
}

/// Statements that return the program's result, given the array `inputs`. They hold only numbers
/// and the names of primitives, and so nothing that a user wrote.
std::string statements_of(const expression::Program& program) {
  std::string text;
  int index = 0;
  for (const auto& [primitive, arguments, immediate] : program.instructions) {
    std::vector<std::string> terms;
    for (const int argument : arguments) {
      if (argument != expression::Instruction::kNone) terms.push_back(fmt::format("v{}", argument));
    }
    if (primitive == Primitive::constant || immediate != 0)
      terms.push_back(fmt::format("{:#x}", immediate));
    text += fmt::format(
        "  const auto v{} = {};\n", index++,
        primitive == Primitive::input
            ? fmt::format("inputs[{}]", immediate)
            : fmt::format("primitive::{}({})", name_of(primitive), fmt::join(terms, ", ")));
  }
  return text + fmt::format("  return v{};\n", index - 1);
}

std::string_view real_type_for(DType dtype) {
  return dtype == DType::f64 ? "double" : "float";
}

expression::Program program_for(const Formula& formula, DType dtype) {
  // The hardware has no function of doubles.
  if (dtype == DType::f64) return formula.expression.program(Dialect::x86_f64);
  return formula.expression.program(type_of(dtype).is_half() ? Dialect::cuda_rough : Dialect::cuda);
}

int index_of(const expression::Function* function) {
  return function != nullptr ? static_cast<int>(function - expression::functions().data())
                             : kNoFunction;
}

std::string generic_functions() {
  std::string text =
      "DEVICE float apply_function(int function, const float* inputs) {\n switch (function) {\n";
  for (const expression::Function& function : expression::functions()) {
    text += fmt::format(" case {}: {{  // {}\n{} }}\n", index_of(&function), function.name,
                        statements_of(program_of(function, Dialect::cuda)));
  }
  text +=
      " }\n return inputs[0];\n}\nDEVICE float activate(float value) {\n const float inputs[] = "
      "{value};\n";
  for (const std::string_view name : names_of(Activation())) {
    if (const auto* function = expression::find_function(name, 1)) {
      text += fmt::format(" if (kActivation == {}) {{  // {}\n{} }}\n", index_of(function), name,
                          statements_of(program_of(*function, Dialect::cuda)));
    }
  }
  return text + " return value;\n}\n";
}

/// The most channels that one load can take, if y's own accesses allow as many.
int64_t access_of(const Broadcast& operand, const View& y, int64_t channels) {
  const int64_t size = size_of(operand.dtype);
  int64_t access = std::clamp<int64_t>(y.aligned_bytes / size, 1, 16 / size);
  if (operand.is_like_output) return access;
  const Nchw& strides = operand.strides;
  for (const int64_t step : {channels, strides.n, operand.depth_stride, strides.h, strides.w})
    access = std::gcd(access, step);
  return strides.c == 1 ? access : 1;
}

void declare_operands(cuda::Prelude& prelude, std::span<const Broadcast> operands, const View& y,
                      int64_t channels) {
  std::vector<std::string> names;
  int slots = 0;
  for (const Broadcast& operand : operands) {
    const int64_t index = std::ssize(names);
    prelude.open_struct(names.emplace_back(fmt::format("FormulaOperand{}", index)))
        .fixed_int("kIndex", index)
        .fixed_int("kType", format_of(operand.dtype))
        .fixed_int("kSlot", operand.varies_only_by_channel() ? slots++ : -1)
        .fixed_bool("kIsLikeY", operand.is_like_output)
        .variable_index("kStrideN", operand.strides.n)
        .fixed_index("kStrideC", operand.block > 1 ? 1 : operand.strides.c)
        .variable_index("kStrideD", operand.depth_stride)
        .variable_index("kStrideH", operand.strides.h)
        .fixed_index("kStrideW", operand.strides.w)
        .fixed_int("kAccess", access_of(operand, y, channels))
        .close_struct();
  }
  prelude.code(fmt::format("using FormulaOperands = OperandList<{}>;\n", fmt::join(names, ", ")));
}

}  // namespace

void declare_types(cuda::Prelude& prelude, DType factor, DType out) {
  const Type& in = type_of(factor);
  const auto in_ptx = [](DType dtype, bool is_factor) {
    return fmt::format("\".{}\"", is_factor && dtype == DType::f32 ? "tf32" : type_of(dtype).name);
  };
  prelude.fixed_int("kType", format_of(in.dtype))
      .fixed_int("kWeightType", format_of(in.second_factor))
      .fixed_int("kSumType", format_of(in.sum))
      .fixed_int("kBiasType", format_of(in.bias()))
      .fixed_int("kOutType", format_of(out))
      .macro("MMA_INPUT", in_ptx(in.dtype, true))
      .macro("MMA_WEIGHT", in_ptx(in.second_factor, true))
      .macro("MMA_SUM", in_ptx(in.sum, false))
      .macro("MMA_DEPTH", fmt::format("\"k{}\"", 256 / in.bits))
      .macro("SUMS_ARE_INTEGERS", in.is_quantized() ? 1 : 0)
      .macro("FACTORS_ARE_HALVES", in.is_half() ? 1 : 0);
}

FormulaCost FormulaCost::of(const Formula* formula, DType dtype) {
  if (formula == nullptr) return {};
  FormulaCost cost{program_for(*formula, dtype).operations()};
  for (const Broadcast& operand : formula->operands) {
    require<UnsupportedProblem>(operand.dtype != DType::f64 || dtype == DType::f64, "operands",
                                "on CUDA only a gemm of f64 reads f64");
    if (operand.varies_only_by_channel()) {
      ++cost.channel_operands;
    } else if (operand.strides.c != 0) {
      cost.bytes_per_output += size_of(operand.dtype);
    }
  }
  return cost;
}

void define_formula(cuda::Prelude& prelude, const Formula* formula, DType dtype) {
  prelude.code(
      fmt::format("DEVICE {0} formula(const {0}* inputs) {{\n{1}}}\n", real_type_for(dtype),
                  formula != nullptr ? statements_of(program_for(*formula, dtype)) : kUnchanged));
}

void define_activation(cuda::Prelude& prelude, Activation act, DType dtype) {
  const expression::Function* activation = function_of(act);
  const Dialect dialect = dtype == DType::f64 ? Dialect::x86_f64 : Dialect::cuda;
  prelude.code(fmt::format(
      "DEVICE {0} activate({0} value) {{\n  const {0} inputs[] = {{value}};\n{1}}}\n",
      real_type_for(dtype),
      activation != nullptr ? statements_of(program_of(*activation, dialect)) : kUnchanged));
}

void define_epilogue(cuda::Prelude& prelude, const Formula* formula, DType dtype, Activation act,
                     const View& y, int64_t channels) {
  if (prelude.is_generic()) formula = nullptr;
  const FormulaCost cost = FormulaCost::of(formula, dtype);
  const expression::Function* activation = function_of(act);
  prelude.code("#include \"templates/cuda/epilogue/primitives.cuh\"\n")
      .fixed_int("kNoFunction", kNoFunction)
      .variable_int("kActivation", index_of(activation))
      .fixed_int("kFormulaOperations", cost.operations)
      .fixed_int("kChannelOperands", cost.channel_operands)
      .fixed_int("kFormulaBytesPerOutput", cost.bytes_per_output);
  declare_operands(prelude, formula != nullptr ? formula->operands : std::span<const Broadcast>(),
                   y, channels);
  define_formula(prelude, formula, dtype);
  if (prelude.is_generic()) {
    static const auto* const functions = new std::string(generic_functions());
    prelude.code(*functions);
    return;
  }
  define_activation(prelude, act, dtype);
}

layout::Script script_of(const Formula* formula) {
  using layout::Script;
  using Kind = Expression::Node::Kind;
  Script script{};
  if (formula == nullptr) return script;
  for (const Broadcast& operand : formula->operands) {
    const auto [n, c, h, w] = operand.strides;
    script.operands[script.operand_count++] = {
        n, c, h, w, static_cast<int>(operand.block), format_of(operand.dtype)};
  }
  std::vector<unsigned char> values;
  int numbers = 0;
  for (const Expression::Node& node : formula->expression.nodes) {
    if (node.kind == Kind::call) {
      Script::Call& call = script.calls[script.call_count];
      call.function = index_of(node.function);
      std::ranges::transform(node.arguments, call.arguments,
                             [&](int argument) { return values[argument]; });
      values.push_back(Script::kFirstResult + script.call_count++);
    } else if (node.kind == Kind::number) {
      script.numbers[numbers] = static_cast<float>(node.number);
      values.push_back(Script::kFirstNumber + numbers++);
    } else {
      values.push_back(node.kind == Kind::acc ? 0 : 1 + formula->expression.index_of(node));
    }
  }
  script.result = values.back();
  return script;
}

}  // namespace shapejit::gpu

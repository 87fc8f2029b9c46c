#include "src/operations/linear/operation.hpp"

#include "src/operations/linear/planners.hpp"

namespace shapejit {
namespace {

using linear::Geometry;

bool is_short_float(DType dtype) {
  return type_of(dtype).is_float() && type_of(dtype).bits <= 32;
}

void check_types(const Geometry& g) {
  const Linear& op = g.op;
  check_enum("dtype", op.dtype);
  check_enum("w_dtype", op.w_dtype.value_or(op.dtype));
  check_enum("out_dtype", g.out_dtype());
  require(is_short_float(op.dtype) || g.is_fp8(), "dtype",
          "expected f32, f16, bf16 or e4m3, got {}", to_text(op.dtype));
  require(op.out_dtype || !g.is_fp8(), "out_dtype", "is missing; e4m3 needs it");
  require(is_short_float(g.out_dtype()), "out_dtype", "expected f32, f16 or bf16, got {}",
          to_text(g.out_dtype()));
  require(op.bits == 0 || op.bits == 4 || op.bits == 8, "bits", "expected 4 or 8, got {}", op.bits);
  require(!g.is_low_bit() || !g.is_fp8(), "bits", "such weights need an x of f32, f16 or bf16");
  require(!g.is_low_bit() || !op.w_dtype, "w_dtype", "cannot be combined with bits");
  require(g.is_low_bit() || g.w_dtype() == op.dtype || (!g.is_fp8() && is_short_float(g.w_dtype())),
          "w_dtype", "an x of {} cannot have weights of {}", to_text(op.dtype),
          to_text(g.w_dtype()));
  check_alignment(
      op.align,
      std::ranges::min({op.dtype, op.w_dtype.value_or(op.dtype), g.out_dtype()}, {}, size_of));
}

void check_scales(const Geometry& g) {
  const Linear& op = g.op;
  require(!op.zeros || g.is_low_bit(), "zeros", "needs bits");
  require(op.group == 0 || g.has_scales(), "group", "needs bits, or dtype=e4m3");
  require(
      op.group == 0 || op.group == 128 || (g.is_low_bit() && (op.group == 32 || op.group == 64)),
      "group", "expected {}128, or 0 for a whole column, got {}", g.is_fp8() ? "" : "32, 64, ",
      op.group);
  require(op.x_scales_strides.empty() || g.is_fp8(), "x_scales_strides", "is only for e4m3");
  require(op.w_scales_strides.empty() || g.is_fp8(), "w_scales_strides", "is only for e4m3");
  require(!g.is_fp8() || op.group == 0 || g.halves() == 1 || op.n % linear::kScaleBlock == 0, "n",
          "a gate must end with a block of {} scaled rows, got {}", linear::kScaleBlock, op.n);
  check_input_view("x_scales_strides", g.x_scales());
  check_input_view("w_scales_strides", g.w_scales());
}

void check_leading(std::string_view field, std::optional<int64_t> leading, int64_t columns) {
  if (leading) check_range(field, {*leading}, columns);
}

}  // namespace

void Operation<Linear>::validate(const Linear& op) {
  check_enum("gate", op.gate);
  check_range("m", {op.m}, 0);
  // Tiles past the end still have 32-bit coordinates, in either half.
  check_range("n", {op.n}, 0, 1 << 29);
  check_range("k", {op.k}, 1, 1 << 20);
  check_range("experts", {op.experts}, 0, 1 << 20);
  const Geometry g(op);
  check_types(g);
  check_size("m", {op.m, std::max(op.n, op.k)});
  check_size("n", g.w_shape());
  check_scales(g);
  check_leading("ldx", op.ldx, op.k);
  check_leading("ldy", op.ldy, op.n);
  check_input_view("ldx", g.x());
  check_output_view("ldy", g.y());
  check_input_view("w_strides", g.w());
}

Linear Operation<Linear>::normalize(Linear op) {
  const Geometry g(op);
  if (op.ldx == op.k) op.ldx.reset();
  if (op.ldy == op.n) op.ldy.reset();
  normalize_view(g.w_shape(), op.w_strides);
  normalize_view(g.x_scales_shape(), op.x_scales_strides);
  normalize_view(g.w_scales_shape(), op.w_scales_strides);
  if (g.is_low_bit()) op.prepack = false;
  if (op.w_dtype == op.dtype) op.w_dtype.reset();
  normalize_epilogue(op);
  return op;
}

OperandTable Operation<Linear>::operands(const Linear& op) {
  const Geometry g(op);
  OperandTable table = {input("x", op.dtype, g.x()),
                        input("w", g.w_dtype(), g.w(), g.is_low_bit() || op.prepack)};
  if (g.is_fp8()) table.push_back(input("x_scales", DType::f32, g.x_scales()));
  if (g.has_scales())
    table.push_back(input("w_scales", g.is_fp8() ? DType::f32 : op.dtype, g.w_scales()));
  if (op.zeros) table.push_back(input("w_zeros", DType::u8, g.w_scales()));
  if (op.experts > 0) table.push_back(input("offsets", DType::s32, {{op.experts, 1}}));
  table.push_back(output("y", g.out_dtype(), g.y()));
  return table;
}

EpilogueOutput Operation<Linear>::epilogue_output(const Linear& op) {
  return {Geometry(op).y_as_images(), {&Nchw::w, &Nchw::c}};
}

Plans Operation<Linear>::plan(const Linear& op, const SharedFormula& formula,
                              const Machine& machine) {
  const Geometry geometry(op, formula);
  return machine.is_cuda() ? plan_on_cuda(geometry, machine) : plan_on_cpu(geometry, machine.isa());
}

std::unique_ptr<Plan> Operation<Linear>::plan_varying(const RunTimeExtent& extent,
                                                      const Resize<Linear>& resize,
                                                      const Machine& machine) {
  return linear::varying_plan_on_cuda(extent, resize, machine);
}

}  // namespace shapejit

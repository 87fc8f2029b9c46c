#include "src/operations/attention/operation.hpp"

#include <limits>

#include "src/operations/attention/planners.hpp"

namespace shapejit {
namespace {

using attention::Geometry;

void check_strides(std::string_view field, const std::vector<int64_t>& strides,
                   std::initializer_list<int64_t> extents) {
  require(strides.size() != 1 && strides.size() <= 3, field,
          "expected BATCHxHEADxTOKEN or HEADxTOKEN, got {} numbers", strides.size());
  // Before a batch's stride is made of them.
  if (strides.size() == 2)
    check_input_view(field,
                     {{extents.begin()[0] + 1, strides[0]}, {extents.begin()[1] + 1, strides[1]}});
}

void check_mask(const Attention& op) {
  check_enum("mask", op.mask);
  require(op.mask != Mask::none || (op.mask_axes.empty() && op.mask_strides.empty()), "mask",
          "is missing; mask_axes and mask_strides need it");
  require(op.mask_axes.empty() || op.mask_strides.empty(), "mask_strides",
          "cannot be combined with mask_axes");
  require(op.mask_strides.empty() || op.mask_strides.size() == 4, "mask_strides",
          "expected BATCHxHEADxQUERYxKEY, got {} numbers", op.mask_strides.size());
}

/// Empty if they are dense, and else one for each of the first `count` axes.
std::vector<int64_t> normal_strides(const attention::View& view, std::size_t count) {
  std::vector<int64_t> extents;
  for (const Axis& axis : view.axes) extents.push_back(axis.extent);
  std::vector<int64_t> strides = strides_of(view.axes);
  normalize_view(extents, strides);
  strides.resize(std::min(strides.size(), count));
  return strides;
}

}  // namespace

void Operation<Attention>::validate(const Attention& op) {
  check_enum("dtype", op.dtype);
  require(type_of(op.dtype).is_f32_or_half(), "dtype", "expected f32, f16 or bf16, got {}",
          to_text(op.dtype));
  check_alignment(op.align, op.dtype);
  const int64_t kv_heads = op.kv_heads.value_or(op.heads);
  const int64_t keys = op.keys.value_or(op.queries);
  check_range("batch", {op.batch}, 0);
  check_range("heads", {op.heads}, 1);
  check_range("kv_heads", {kv_heads}, 1);
  require(op.heads % kv_heads == 0, "kv_heads", "{} must divide the {} heads", kv_heads, op.heads);
  check_range("queries", {op.queries}, 0);
  check_range("keys", {keys}, op.queries > 0 ? 1 : 0);
  check_range("width", {op.width}, 1);
  check_size("queries", {op.batch, op.heads, op.queries, op.width});
  check_size("keys", {op.batch, op.heads, keys, std::max(op.queries, op.width)});
  require(std::abs(op.scale.value_or(1)) <= 1e30, "scale", "must be finite, and at most 1e30");
  check_mask(op);
  check_strides("q_strides", op.q_strides, {op.heads, op.queries});
  check_strides("k_strides", op.k_strides, {kv_heads, keys});
  check_strides("v_strides", op.v_strides, {kv_heads, keys});
  check_strides("y_strides", op.y_strides, {op.heads, op.queries});
  const Geometry geometry(op);
  check_input_view("q_strides", geometry.q.axes);
  check_input_view("k_strides", geometry.k.axes);
  check_input_view("v_strides", geometry.v.axes);
  check_input_view("mask_strides", geometry.mask.axes);
  check_output_view("y_strides", geometry.y.axes);
}

Attention Operation<Attention>::normalize(Attention op) {
  const Geometry geometry(op);
  if (op.kv_heads == op.heads) op.kv_heads.reset();
  if (op.keys == op.queries) op.keys.reset();
  if (static_cast<float>(geometry.scale) == static_cast<float>(1 / std::sqrt(real(op.width))))
    op.scale.reset();
  op.q_strides = normal_strides(geometry.q, 3);
  op.k_strides = normal_strides(geometry.k, 3);
  op.v_strides = normal_strides(geometry.v, 3);
  op.y_strides = normal_strides(geometry.y, 3);
  op.mask_strides = normal_strides(geometry.mask, 4);
  op.mask_axes.clear();
  return op;
}

OperandTable Operation<Attention>::operands(const Attention& op) {
  const Geometry geometry(op);
  OperandTable table = {input("q", op.dtype, geometry.q.axes),
                        input("k", op.dtype, geometry.k.axes),
                        input("v", op.dtype, geometry.v.axes)};
  if (geometry.has_mask()) table.push_back(input("mask", geometry.mask_type(), geometry.mask.axes));
  table.push_back(output("y", op.dtype, geometry.y.axes));
  return table;
}

Plans Operation<Attention>::plan(const Attention& op, const SharedFormula& /*formula*/,
                                 const Machine& machine) {
  const Geometry geometry(op);
  return machine.is_cuda() ? plan_on_cuda(geometry, machine) : plan_on_cpu(geometry, machine.isa());
}

std::vector<Varying> Operation<Attention>::varying_axes(const Attention& op) {
  if (op.keys) return {Varying::batch, Varying::queries, Varying::keys};
  return {Varying::batch, Varying::queries};
}

int64_t& Operation<Attention>::extent(Attention& op, Varying axis) {
  if (axis != Varying::keys) return axis == Varying::batch ? op.batch : op.queries;
  return op.keys.emplace(op.keys.value_or(op.queries));
}

std::unique_ptr<Plan> Operation<Attention>::plan_varying(const RunTimeExtent& extent,
                                                         const Resize<Attention>& resize,
                                                         const Machine& machine) {
  return attention::varying_plan_on_cuda(extent, resize, machine);
}

}  // namespace shapejit

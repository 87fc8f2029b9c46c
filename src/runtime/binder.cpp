#include "src/runtime/binder.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "jit/cache/hash.hpp"
#include "src/runtime/loaded_kernel.hpp"

namespace shapejit {
namespace {

/// In the order of Binder::run. Operands that are added later go by name alone.
constexpr std::string_view kMembers[] = {"x",        "dy", "w", "a",  "b",  "bias",
                                         "residual", "y",  "c", "dx", "dw", "w_scale"};

/// The device is part of the format: one GPU cannot use another's packed weights.
std::uint64_t format_id(const Packing& packing, const Machine& machine) {
  if (packing.format.empty()) return 0;
  return cache::hash64(fmt::format("{} on {}", packing.format, machine.device)) | 1U;
}

std::size_t first_slot(Role role) {
  switch (role) {
    case Role::input:
      return Call::kInputs;
    case Role::output:
      return Call::kOutputs;
    case Role::bias:
      return Call::kBias;
    case Role::residual:
      return Call::kResidual;
    case Role::w_scale:
      return Call::kWScale;
    case Role::expression:
      break;
  }
  return Call::kFormulaOperands;
}

const OperandInfo& first_output(const OperandTable& table) {
  return *std::ranges::find(table, Role::output, &OperandInfo::role);
}

bool must_be_apart(const OperandInfo& operand, const OperandInfo& out) {
  return operand.role == Role::input ||
         (operand.role == Role::expression &&
          (operand.strides != out.strides || size_of(operand.dtype) != size_of(out.dtype)));
}

/// An expression's operand or a mask is loaded for as many outputs at once as the output is stored
/// for. Offsets, and scales in f32, are loaded one at a time.
std::uintptr_t alignment_of(const OperandInfo& operand, const OperandInfo& out, int64_t promised) {
  const int size = size_of(operand.dtype);
  if (operand.role == Role::input && size == 4 &&
      (operand.name == "offsets" || operand.name.ends_with("_scales")))
    return size;
  if ((operand.role == Role::expression || operand.name == "mask") && size < size_of(out.dtype))
    promised = promised * size / size_of(out.dtype);
  return std::max<int64_t>(promised, std::min(size, 8));
}

bool is_named(const OperandInfo& operand, std::string_view name) {
  return std::ranges::equal(operand.name, name, [](char own, char given) {
    return own == given || (given >= 'A' && given <= 'Z' && own == given - 'A' + 'a');
  });
}

[[noreturn]] void refuse_surplus(std::string_view name, const Request& request) {
  throw InvalidArgument(
      name, fmt::format("the operand is given, but \"{}\" does not take it", request.line));
}

void check_quantization(const OperandTable& table, bool has_residual, const Quantization& given) {
  const auto check_zero = [](const char* name, std::int32_t zero, DType dtype) {
    require<InvalidArgument>(zero >= type_of(dtype).least() && zero <= type_of(dtype).most(), name,
                             "{} is outside the range of {}", zero, type_of(dtype).name);
  };
  const auto check_scale = [](const char* name, float scale) {
    require<InvalidArgument>(scale > 0 && std::isfinite(scale), name,
                             "must be positive and finite, got {}", scale);
  };
  const DType out = first_output(table).dtype;
  check_zero("x_zero", given.x_zero, table.front().dtype);
  if (out != DType::s32) check_scale("x_scale", given.x_scale);
  if (!is_quantized(out)) return;
  check_zero("y_zero", given.y_zero, out);
  check_scale("y_scale", given.y_scale);
  if (!has_residual) return;
  check_zero("r_zero", given.r_zero, out);
  check_scale("r_scale", given.r_scale);
}

std::byte* aligned_scratch(const LoadedKernel& kernel, const Workspace& workspace) {
  if (kernel.workspace_size == 0) return nullptr;
  // A CUDA kernel then borrows its own.
  if (bytes_of(workspace) < kernel.workspace_size && kernel.target.is_cuda()) return nullptr;
  check_workspace(kernel, workspace);
  const std::size_t skip =
      -reinterpret_cast<std::uintptr_t>(workspace.data) % Team::kScratchAlignment;
  return static_cast<std::byte*>(workspace.data) + skip;
}

}  // namespace

void check_workspace(const LoadedKernel& kernel, const Workspace& workspace) {
  require<InvalidArgument>(bytes_of(workspace) >= kernel.workspace_size, "workspace",
                           "{} bytes are needed and {} were given; see Kernel::make_workspace",
                           kernel.workspace_size, bytes_of(workspace));
}

CallRules::CallRules(const Request& request, const Footprint& footprint)
    : has_output(request.has_output()) {
  const OperandTable& table = request.operands;
  row_of_member.fill(kNoRow);
  rows.reserve(table.size());
  for (const OperandInfo& operand : table) {
    const std::size_t index = rows.size();
    const std::size_t earlier =
        std::ranges::count(table.begin(), table.begin() + index, operand.role, &OperandInfo::role);
    rows.push_back({operand.is_packed ? format_id(footprint.packed.at(index), request.machine) : 0,
                    alignment_of(operand, first_output(table), request.alignment()),
                    static_cast<std::uint8_t>(first_slot(operand.role) + earlier)});
    const auto* member = std::ranges::find(kMembers, operand.name);
    if (member != std::end(kMembers) && operand.role != Role::expression)
      row_of_member[member - kMembers] = static_cast<std::int8_t>(index);
    if (!operand.is_optional) needed |= 1U << index;
    if (operand.role == Role::output) outputs |= 1U << rows.back().slot;
    if (must_be_apart(operand, first_output(table))) apart_from_outputs |= 1U << rows.back().slot;
    is_quantized = is_quantized || operand.role == Role::w_scale;
  }
}

void Binder::refuse(std::size_t row, const Operand& operand) const {
  const CallRules::Row& rule = kernel_.rules.rows[row];
  const std::string_view name = kernel_.request.operands[row].name;
  const std::string_view note =
      std::ranges::count(kernel_.request.operands, name, &OperandInfo::name) > 1
          ? "; by name it is the expression's, and the other goes by its member or its index"
          : "";
  require<InvalidArgument>(operand.data_ != nullptr, name, "the operand is missing{}", note);
  require<InvalidArgument>((bound_ >> row & 1) == 0, name, "is given twice{}", note);
  if (operand.format_ != rule.format) {
    require<InvalidArgument>(operand.format_ != 0, name,
                             "must be packed; pass the result of Kernel::{}",
                             row == kFirstFactor ? "pack_a" : "pack");
    require<InvalidArgument>(rule.format != 0, name,
                             "is packed, but this kernel takes a plain pointer");
    throw InvalidArgument(name, "was packed for another kernel; pack it with this one");
  }
  throw InvalidArgument(
      name, fmt::format("{} is not aligned to {} bytes; align it, or compile with a smaller align=",
                        operand.data_, rule.alignment));
}

/// On the path of every call, so the message is left to refuse().
[[gnu::always_inline]] inline void Binder::bind_row(std::size_t row, const Operand& operand) {
  const CallRules::Row& rule = kernel_.rules.rows[row];
  // pack() aligns its own result, whatever the problem promises for the caller's pointers.
  const bool aligned = operand.format_ != 0 || (reinterpret_cast<std::uintptr_t>(operand.data_) &
                                                (rule.alignment - 1)) == 0;
  if (!aligned || operand.format_ != rule.format || (bound_ >> row & 1) != 0) refuse(row, operand);
  bound_ |= 1U << row;
  call_.pointers[rule.slot] = static_cast<const std::byte*>(operand.data_);
}

[[gnu::always_inline]] inline void Binder::bind_member(std::size_t member, const Operand& operand) {
  if (operand.data_ == nullptr) return;
  const std::int8_t row = kernel_.rules.row_of_member[member];
  if (row == CallRules::kNoRow) refuse_surplus(kMembers[member], kernel_.request);
  bind_row(row, operand);
}

void Binder::bind(std::string_view name, std::size_t position, const Operand& operand) {
  if (operand.data_ == nullptr || !kernel_.rules.has_output) return;
  const OperandTable& table = kernel_.request.operands;
  if (name.empty()) {
    require<InvalidArgument>(position < table.size(), "operands", "\"{}\" takes only {}",
                             kernel_.request.line, table.size());
    bind_row(position, operand);
    return;
  }
  // From the end, where an expression's operands are.
  const auto found = std::ranges::find_if(
      table.rbegin(), table.rend(), [&](const OperandInfo& one) { return is_named(one, name); });
  if (found == table.rend()) refuse_surplus(name, kernel_.request);
  bind_row(table.rend() - found - 1, operand);
}

void Binder::refuse_as_output(int slot) const {
  const auto& rows = kernel_.rules.rows;
  const auto row = std::ranges::find(rows, slot, &CallRules::Row::slot) - rows.begin();
  throw InvalidArgument(kernel_.request.operands[row].name,
                        "is also an input; only the residual, or an expression's operand that "
                        "is laid out like it, may be the output");
}

[[gnu::always_inline]] inline void Binder::check_outputs_are_apart() const {
  const CallRules& rules = kernel_.rules;
  for (std::uint32_t outputs = rules.outputs; outputs != 0; outputs &= outputs - 1) {
    const int slot = std::countr_zero(outputs);
    for (std::uint32_t others = rules.apart_from_outputs; others != 0; others &= others - 1) {
      if (call_.pointers[slot] == call_.pointers[std::countr_zero(others)]) refuse_as_output(slot);
    }
  }
}

void Binder::run(const Operands& operands, const CallOptions& options) {
  const CallRules& rules = kernel_.rules;
  if (!rules.has_output) return;
  if (!kernel_.request.machine.absence.empty()) kernel_.request.machine.check_present();

  const auto bind_members = [this](const auto&... members) __attribute__((always_inline)) {
    static_assert(sizeof...(members) == std::size(kMembers));
    std::size_t member = 0;
    (bind_member(member++, members), ...);
  };
  bind_members(operands.x, operands.dy, operands.w, operands.a, operands.b, operands.bias,
               operands.residual, operands.y, operands.c, operands.dx, operands.dw,
               operands.quantization.w_scale);
  for (std::size_t i = 0; i < operands.named.size(); ++i)
    bind(operands.named[i].name, i, operands.named[i].operand);
  if (const std::uint32_t missing = rules.needed & ~bound_) refuse(std::countr_zero(missing), {});
  if (rules.is_quantized)
    check_quantization(kernel_.request.operands, call_.residual() != nullptr,
                       operands.quantization);

  call_.quantization = &operands.quantization;
  call_.stream = options.stream;
  call_.team = {kernel_.executor.get(), kernel_.threads,
                aligned_scratch(kernel_, options.workspace), kernel_.scratch_stride};
  check_outputs_are_apart();
  kernel_.executable->run(call_);
}

}  // namespace shapejit

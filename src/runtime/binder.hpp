// Checks the operands of a call against their table, and hands them to the kernel's code.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "src/runtime/request.hpp"

namespace shapejit {

/// A table of operands, in the form that is quickest to check.
struct CallRules {
  struct Row {
    std::uint64_t format = 0;  ///< 0 for an operand that is not packed.
    std::uintptr_t alignment;
    std::uint8_t slot;  ///< Among a Call's pointers.
  };
  static constexpr std::int8_t kNoRow = -1;

  CallRules(const Request& request, const Footprint& footprint);

  std::vector<Row> rows;
  /// For each member of Operands that is an operand.
  std::array<std::int8_t, 12> row_of_member{};
  std::uint32_t needed = 0;                           ///< Rows, as bits.
  std::uint32_t outputs = 0, apart_from_outputs = 0;  ///< Slots, as bits.
  bool has_output, is_quantized = false;
};

inline std::size_t bytes_of(const Workspace& workspace) {
  return workspace.data != nullptr ? workspace.size : 0;
}

/// Throws InvalidArgument if it is too small.
void check_workspace(const struct LoadedKernel& kernel, const Workspace& workspace);

/// It allocates nothing. Each member throws InvalidArgument.
class Binder {
 public:
  explicit Binder(const struct LoadedKernel& kernel) : kernel_(kernel) {}

  /// As NamedOperand says. `position` is its index in its list.
  void bind(std::string_view name, std::size_t position, const Operand& operand);
  /// Binds these too, and runs the kernel.
  void run(const Operands& operands, const CallOptions& options);

 private:
  void bind_member(std::size_t member, const Operand& operand);
  void bind_row(std::size_t row, const Operand& operand);
  [[noreturn]] void refuse(std::size_t row, const Operand& operand) const;
  [[noreturn]] void refuse_as_output(int slot) const;
  void check_outputs_are_apart() const;

  const LoadedKernel& kernel_;
  Call call_;
  std::uint32_t bound_ = 0;
};

}  // namespace shapejit

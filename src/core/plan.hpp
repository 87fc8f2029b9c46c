// What an operation's planner returns, and what a plan becomes once it is loaded.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "jit/arithmetic.hpp"
#include "jit/listing.hpp"
#include "shapejit/error.hpp"
#include "shapejit/kernel.hpp"
#include "src/core/team.hpp"

namespace shapejit {

/// The operands of a call, already checked. Whatever their Naming, they arrive as x, w and y.
struct Call {
  const std::byte* x;
  const std::byte* w;
  const std::byte* bias;
  const std::byte* residual;
  std::byte* y;
  const Quantization* quantization;
  void* stream;
  Team team;
};

/// An absent operand stays null at any offset.
template <class Element>
const Element* offset_by(const Element* operand, int64_t offset) {
  return operand != nullptr ? operand + offset : nullptr;
}

/// The operands that can be packed.
enum class Input : std::uint8_t { x, w };

struct Packing {
  /// Only needed on CUDA: the bytes that the source lies in, and how many precede its element 0.
  int64_t source_bytes = 0, source_origin = 0;
  int64_t packed_bytes = 0;
  /// Kernels with the same format can share a packed operand. Empty if it is not packed.
  std::string format{};
};

/// What a loaded plan needs from its caller and costs its cache.
struct Footprint {
  std::size_t code_bytes = 0;
  int64_t scratch_bytes = 0;  ///< For each thread.
  int useful_threads = 1;
  Packing packed_w{};
  Packing packed_x{};
  GemmFunction function = nullptr;
};

class Executable {
 public:
  virtual ~Executable() = default;
  virtual Footprint footprint() const = 0;
  virtual void run(const Call& call) const = 0;
  /// From host memory to zeroed host memory, whatever the target. Allocates nothing.
  virtual void pack(Input /*which*/, const std::byte* /*source*/, std::byte* /*packed*/) const {}
};

/// A compiler's output: what the disk cache stores.
struct Code {
  const std::string& object(std::size_t index) const {
    if (index >= objects.size()) throw CompileError("", "a kernel's code is incomplete");
    return objects[index];
  }

  std::string compiler;
  std::vector<std::string> objects;
  std::string symbol{};  ///< What compile() was given. It follows from the key, and is not stored.
};

/// One way to compute one problem on one architecture. Making a plan is cheap; it holds only
/// numbers.
class Plan {
 public:
  virtual ~Plan() = default;

  /// Tells this plan from the problem's other candidates; the disk cache stores it.
  virtual std::string name() const = 0;
  virtual double estimated_seconds() const = 0;
  virtual std::string reason() const = 0;

  /// False if load() emits the code itself.
  virtual bool needs_compiler() const { return false; }
  /// `symbol` is to name a GPU's kernel. `listings`, here and in load(), may be null.
  virtual Code compile(const std::string& /*symbol*/, Listings* /*listings*/) const { return {}; }
  virtual std::unique_ptr<Executable> load(const Code& code, Listings* listings) const = 0;
  /// In place of load(), for a generic plan that needs a compiler: `loaded` is its exemplar's.
  virtual std::unique_ptr<Executable> load_sharing(const Executable& /*loaded*/) const {
    return nullptr;
  }
};

using Plans = std::vector<std::unique_ptr<Plan>>;

}  // namespace shapejit

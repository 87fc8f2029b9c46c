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
#include "src/core/call.hpp"

namespace shapejit {

/// The inputs of a product, by their index.
constexpr std::size_t kFirstFactor = 0, kSecondFactor = 1;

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
  std::array<Packing, 2> packed{};  ///< Of the first two inputs.
  GemmFunction function = nullptr;
  int64_t common_bytes = 0;  ///< Of a CPU's scratch that all the threads use.
};

class Plan;

class Executable {
 public:
  struct Sized {
    std::unique_ptr<Plan> plan;
    std::unique_ptr<Executable> executable;
  };

  virtual ~Executable() = default;
  virtual Footprint footprint() const = 0;
  virtual void run(const Call& call) const = 0;
  /// Both are the target's memory, and on the CPU `packed` is zeroed. Allocates nothing, and on
  /// CUDA only queues the work.
  virtual void pack(std::size_t /*input*/, const std::byte* /*source*/, std::byte* /*packed*/,
                    void* /*stream*/) const {}
  /// In place of run(), if the problem has a run-time extent: what runs it at this value, with the
  /// same packed operands and no compiler. Empty if the value is too large for the code.
  virtual Sized at(int64_t /*extent*/) const;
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

  /// Tells this plan from the problem's other candidates. The disk cache stores it, so it never
  /// changes, and nothing parses it.
  std::string name() const {
    const std::string rest = parameters();
    return (is_generic() ? "generic " : "") + algorithm() + (rest.empty() ? "" : " ") + rest;
  }
  /// One word. Plans of one algorithm have one error bound.
  virtual std::string algorithm() const = 0;
  virtual std::string parameters() const = 0;
  virtual bool is_generic() const { return false; }
  virtual double estimated_seconds() const = 0;
  virtual std::string reason() const = 0;
  /// Tells apart the plans of a layer that cannot share their packed weights.
  virtual std::string packed_format() const { return {}; }

  /// Of a generic plan whose operation names no exemplars: equal for those that share their code.
  virtual std::string generic_source() const { return {}; }

  /// False if load() emits the code itself.
  virtual bool needs_compiler() const { return false; }
  /// `symbol` is to name a GPU's kernel. `listings`, here and in load(), may be null.
  virtual Code compile(const std::string& /*symbol*/, Listings* /*listings*/) const { return {}; }
  virtual std::unique_ptr<Executable> load(const Code& code, Listings* listings) const = 0;
  /// In place of load(), for a plan whose code is given extents at run time: `loaded` has that
  /// code. Null if it has other code.
  virtual std::unique_ptr<Executable> load_sharing(const Executable& /*loaded*/) const {
    return nullptr;
  }
};

inline Executable::Sized Executable::at(int64_t /*extent*/) const {
  return {};
}

using Plans = std::vector<std::unique_ptr<Plan>>;

}  // namespace shapejit

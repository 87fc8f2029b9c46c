#pragma once

#include "shapejit/kernel.hpp"
#include "src/frontends/python/expected.hpp"

namespace shapejit::python {

/// Python's Packed.
struct PackedArray : Packed {
  bool is_a;
};

/// Python's Kernel, which checks each array against the problem.
class Handle {
 public:
  using Stream = std::optional<std::uintptr_t>;

  /// `problem` is as the user gave it; the kernel's own may have merged and reordered axes.
  Handle(const Problem& problem, Kernel kernel);

  nb::object call(nb::handle first, nb::handle second, nb::handle bias, nb::handle residual,
                  nb::handle quantization, nb::handle operands, nb::handle out,
                  Stream stream) const;
  PackedArray pack(nb::handle weights, Stream stream) const;
  /// `memory` is an array of packed_size() bytes.
  PackedArray pack_into(nb::handle memory, nb::handle weights) const;
  PackedArray pack_a(nb::handle a, Stream stream) const;
  void repack(const PackedArray& packed, nb::handle source, Stream stream) const;

  const Kernel& kernel() const { return kernel_; }

 private:
  struct Inputs;

  void check(const View& view, const Expected& expected) const;
  void take(nb::handle array, int row, const char* name, Inputs& inputs) const;
  void take_quantization(nb::handle quantization, Inputs& inputs) const;
  void take_named(nb::handle operands, nb::handle like, Inputs& inputs) const;
  void run(const Inputs& inputs, const View& out) const;
  nb::object run_into_new(const Inputs& inputs, nb::handle like) const;
  View packable(nb::handle array, int row, Stream stream) const;
  /// The handle that calls the kernel with the run-time extent which this array has.
  std::shared_ptr<const Handle> sized_for(const View& given) const;

  Kernel kernel_;
  ExpectedOperands expected_;
  int device_;
  std::optional<Problem> varying_;  // The problem, if it has a run-time extent.
  struct {
    int row = 0, axis = 0;
  } sized_by_;                                        // Where a call has that.
  mutable std::shared_ptr<const Handle> last_sized_;  // Guarded by the GIL.
  std::optional<int64_t> extent_;                     // Of a handle from sized_for().
};

}  // namespace shapejit::python

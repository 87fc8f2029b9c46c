// How a driver applies a problem's formula, or any epilogue that its kernel cannot. Its kernel
// leaves a block of sums in the thread's scratch memory, where the parts of a long reduction also
// add up. While that is in cache, the finisher takes it to y. So y is written once, and any operand
// may be y itself.
#pragma once

#include <span>
#include <vector>

#include "src/core/call.hpp"
#include "src/core/formula.hpp"
#include "templates/x86/finish.hpp"

namespace shapejit::cpu {

class Finisher {
 public:
  /// Some pixels of one image, by some channels.
  struct Block {
    Nchw corner;
    int64_t scanlines, pixels, channels;
  };
  /// Where a block's sums are, as pixels by channels. Strides count elements.
  struct Sums {
    x86::MatrixView scanline;
    int64_t scanline_stride = 0;

    /// For blocks up to this size, with each pixel in whole vectors.
    static Sums dense(int64_t pixels, int64_t channels, const x86::VectorType& vectors);
    int64_t bytes(int64_t scanlines) const {
      return scanlines * scanline_stride * scanline.element_bytes;
    }
  };

  /// Throws UnsupportedProblem for an operand whose type the CPU cannot read. `formula` may be
  /// null.
  static void check_supported(const Formula* formula, DType dtype);

  /// What the kernel does of the `whole` epilogue, which leaves sums as floats.
  static x86::Epilogue kernels_part(const x86::Epilogue& whole);

  /// What is left after that.
  static x86::Epilogue rest_of(x86::Epilogue whole);

  /// `formula` may be null. `pads` is as MatrixView::padded, for y.
  Finisher(SharedFormula formula, const Images& y, const x86::Epilogue& epilogue, const Sums& sums,
           bool pads = true);

  const Sums& sums() const { return sums_; }

  /// Adds the code for blocks of this shape, unless it is there.
  void emit(x86::Assembler& a, const Block& example);
  void run(const x86::CodeBlock& code, const Call& call, const Block& block, const void* sums,
           const x86::Requantization* scalars = nullptr) const;

 private:
  /// The pixels, the channels, and where in its block of channels the first is.
  using Shape = std::array<int64_t, 3>;
  struct Function {
    Shape shape;
    std::size_t offset;
  };

  Shape shape_of(const Block& block) const;

  std::span<const Broadcast> operands() const;

  SharedFormula formula_;
  expression::Program program_;
  Images y_;
  int64_t y_bytes_, bias_bytes_;
  x86::Epilogue epilogue_;
  Sums sums_;
  bool pads_;
  std::vector<Function> functions_;
};

}  // namespace shapejit::cpu

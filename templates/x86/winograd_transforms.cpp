#include "templates/x86/winograd_transforms.hpp"

#include <algorithm>
#include <span>

#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {
namespace {

/// The values along one axis of a tile. An empty Vector stands for zero.
using Strip = std::vector<Vector>;
using Sink = std::function<void(int position, const Vector&)>;

/// The sum of coefficient times value. Terms of coefficient 1 come first, to need no
/// multiplication.
Vector combine(Assembler& a, const Coefficients& coefficients, const Strip& values) {
  std::vector<std::size_t> terms;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] && coefficients[i] != 0) terms.push_back(i);
  }
  if (terms.empty()) return a.zeros();
  std::ranges::partition(terms, [&](std::size_t i) { return coefficients[i] == 1; });

  Vector sum = a.vector();
  const Xbyak::Ymm* so_far = &values[terms[0]];
  if (coefficients[terms[0]] != 1) {
    a.vmulps(sum, *so_far, a.constant(coefficients[terms[0]].rounded()));
    so_far = &sum;
  }
  for (const std::size_t i : std::span(terms).subspan(1)) {
    if (coefficients[i] == 1) {
      a.vaddps(sum, *so_far, values[i]);
    } else if (coefficients[i] == -1) {
      a.vsubps(sum, *so_far, values[i]);
    } else {
      if (so_far != &sum) a.vmovaps(sum, *so_far);
      a.vfmadd231ps(sum, values[i], a.constant(coefficients[i].rounded()));
    }
    so_far = &sum;
  }
  if (so_far != &sum) a.vmovaps(sum, *so_far);
  return sum;
}

/// (first, second) = (first + scale second, first - scale second).
void butterfly(Assembler& a, Vector& first, Vector& second, Fraction scale) {
  Vector difference = a.vector();
  if (scale == 1) {
    a.vsubps(difference, first, second);
    a.vaddps(first, first, second);
  } else {
    a.vmovaps(difference, first);
    a.vfnmadd231ps(difference, second, a.constant(scale.rounded()));
    a.vfmadd231ps(first, second, a.constant(scale.rounded()));
  }
  second = std::move(difference);
}

/// Applies a matrix whose rows are the points. Those of p and -p differ only in the signs of the
/// odd columns, so they share two half-length sums.
void evaluate_at_points(Assembler& a, const Matrix& matrix, const Strip& values, const Sink& sink) {
  const int last = static_cast<int>(matrix.size()) - 1;
  sink(0, combine(a, matrix[0], values));
  for (int point = 1; point < last; point += 2) {
    Coefficients even = matrix[point];
    Coefficients odd = matrix[point];
    Fraction scale = 1;
    for (std::size_t i = 0; i < even.size(); ++i) {
      (i % 2 == 0 ? odd : even)[i] = 0;
      if (odd[i] != 0) scale = odd[i];
    }
    for (Fraction& coefficient : odd) coefficient = coefficient / scale;
    Vector at_plus = combine(a, even, values);
    Vector at_minus = combine(a, odd, values);
    butterfly(a, at_plus, at_minus, scale);
    sink(point, at_plus);
    sink(point + 1, at_minus);
  }
  if (last % 2 == 1) sink(last, combine(a, matrix[last], values));
}

void transform_strip(Assembler& a, const Matrix& matrix, int stride, Strip values,
                     const Sink& sink) {
  Strip polynomial;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i % stride == 0) {
      polynomial.push_back(std::move(values[i]));
    } else {
      const Vector value = values[i] ? std::move(values[i]) : a.zeros();
      sink(static_cast<int>(matrix.size() + i / stride), value);
    }
  }
  evaluate_at_points(a, matrix, polynomial, sink);
}

/// Applies the first `count` rows of a matrix whose columns are the points. Even rows need only the
/// sum of the values at p and -p, and odd rows only their difference.
Strip interpolate(Assembler& a, const Matrix& matrix, Strip values, int64_t count) {
  const std::size_t points = matrix[0].size();
  for (std::size_t point = 1; point + 1 < points; point += 2) {
    butterfly(a, values[point], values[point + 1], 1);
  }
  Strip results;
  for (int row = 0; row < count; ++row) {
    Coefficients coefficients = matrix[row];
    for (std::size_t point = 1; point + 1 < points; point += 2) {
      coefficients[point + 1] = 0;
      if (row % 2 == 1) std::swap(coefficients[point], coefficients[point + 1]);
    }
    coefficients.resize(values.size());
    if (points < values.size()) coefficients[points + row] = 1;  // The middle tap of stride 2.
    results.push_back(combine(a, coefficients, values));
  }
  return results;
}

/// The outputs along one axis of a tile. Interpolating those that the image does not reach would
/// give them their neighbours' rounding errors.
Strip outputs_of(Assembler& a, const Matrix& matrix, Strip values, const TileCut& cut) {
  Strip outputs = interpolate(a, matrix, std::move(values), cut.inside.end);
  for (int i = 0; i < cut.inside.end; ++i) {
    if (!cut.reached.contains(i)) outputs[i] = a.zeros();
  }
  return outputs;
}

/// A square of vectors in memory.
struct Grid {
  Pointer corner;
  int64_t side;
  int64_t stride_bytes;

  Pointer operator()(int64_t row, int column) const {
    return corner + (row * side + column) * stride_bytes;
  }
};

void prefetch_scanline(Assembler& a, const Xbyak::Reg64& scanline, const TileMemory& memory,
                       int pixels, int channels) {
  if (memory.prefetch_bytes != 0)
    prefetch_rows(a, {scanline, memory.prefetch_bytes}, memory.scanline, pixels, channels);
}

Vector load_vector(Assembler& a, const Pointer& from) {
  return load_contiguous(a, from, a.lanes());
}

}  // namespace

std::size_t emit_input_transform(Assembler& a, const Matrix& matrix, int stride,
                                 const TileShape& shape, const TileMemory& memory) {
  const std::size_t inputs = (matrix[0].size() - 1) * stride + 1;
  const int points = static_cast<int>(matrix.size() + inputs - matrix[0].size());
  const Range rows = shape.rows.inside;
  const Range columns = shape.columns.inside;
  const Grid positions{{a.rsi}, points, memory.position_stride * kFloatBytes};

  const auto transform_rows = [&](const Grid& halfway) {
    const std::vector<Step> steps = {{a.rdi, memory.scanline_stride * kFloatBytes},
                                     {halfway.corner.base, points * halfway.stride_bytes}};
    a.repeat(rows.size(), steps, [&] {
      prefetch_scanline(a, a.rdi, memory, points - 3 + stride, shape.channels);
      Strip pixels(inputs);
      std::ranges::move(
          load_rows(a, {a.rdi}, memory.scanline, static_cast<int>(columns.size()), shape.channels),
          pixels.begin() + columns.begin);
      transform_strip(a, matrix, stride, std::move(pixels), [&](int point, const Vector& value) {
        a.vmovaps(a.at(halfway(rows.begin, point)), value);
      });
    });
  };
  const auto transform_columns = [&](const Grid& halfway) {
    a.repeat(points, {{halfway.corner.base, halfway.stride_bytes}, {a.rsi, positions.stride_bytes}},
             [&] {
               Strip values(inputs);
               for (int64_t row = rows.begin; row < rows.end; ++row)
                 values[row] = load_vector(a, halfway(row, 0));
               transform_strip(a, matrix, stride, std::move(values),
                               [&](int point, const Vector& value) {
                                 a.vmovaps(a.at(positions(point, 0)), value);
                               });
             });
  };
  return a.function([&] {
    a.with_stack(points * points * a.vector_bytes(), [&](const Xbyak::Reg64& stack) {
      const Grid halfway{{stack}, points, a.vector_bytes()};
      transform_rows(halfway);
      transform_columns(halfway);
    });
  });
}

std::size_t emit_output_transform(Assembler& a, const Matrix& matrix, int stride,
                                  const TileShape& shape, const TileMemory& memory,
                                  const Epilogue& epilogue) {
  const int points = static_cast<int>(matrix[0].size() + (stride - 1) * matrix.size());
  const Grid positions{{a.rdi}, points, memory.position_stride * kFloatBytes};
  const int64_t scanline_bytes = memory.scanline_stride * kFloatBytes;

  const auto transform_columns = [&](const Grid& halfway) {
    a.repeat(points, {{halfway.corner.base, halfway.stride_bytes}, {a.rdi, positions.stride_bytes}},
             [&] {
               Strip values;
               for (int point = 0; point < points; ++point)
                 values.push_back(load_vector(a, positions(point, 0)));
               int row = 0;
               for (const Vector& value : outputs_of(a, matrix, std::move(values), shape.rows)) {
                 a.vmovaps(a.at(halfway(row++, 0)), value);
               }
             });
  };
  const auto transform_rows = [&](const Grid& halfway) {
    std::vector<Step> steps = {{halfway.corner.base, points * halfway.stride_bytes},
                               {a.rsi, scanline_bytes}};
    if (epilogue.residual) steps.push_back({a.rcx, scanline_bytes});
    a.repeat(shape.rows.inside.end, steps, [&] {
      Strip values;
      for (int point = 0; point < points; ++point)
        values.push_back(load_vector(a, halfway(0, point)));
      prefetch_scanline(a, a.rsi, memory, static_cast<int>(matrix.size()), shape.channels);
      Strip pixels = outputs_of(a, matrix, std::move(values), shape.columns);
      apply_epilogue(
          a, epilogue, std::move(pixels),
          {.out = {a.rsi}, .bias = {a.rdx}, .residual = {a.rcx}, .view = memory.scanline},
          shape.channels);
    });
  };
  return a.function([&] {
    a.with_stack(points * points * a.vector_bytes(), [&](const Xbyak::Reg64& stack) {
      const Grid halfway{{stack}, points, a.vector_bytes()};
      transform_columns(halfway);
      transform_rows(halfway);
    });
  });
}

std::size_t emit_row_input_transform(Assembler& a, const Matrix& matrix, Range values,
                                     int64_t channels, const RowMemory& memory) {
  const Grid positions{{a.rsi}, 0, memory.position_stride * kFloatBytes};
  const auto transform = [&](int64_t count) {
    Strip pixels(matrix[0].size());
    if (values.size() > 0) {
      std::ranges::move(load_rows(a, {a.rdi}, memory.strip, static_cast<int>(values.size()),
                                  static_cast<int>(count)),
                        pixels.begin() + values.begin);
    }
    evaluate_at_points(a, matrix, pixels, [&](int point, const Vector& value) {
      a.vmovaps(a.at(positions(0, point)), value);
    });
  };
  const std::vector<Step> steps = {{a.rdi, memory.strip.bytes_to(0, a.lanes())},
                                   {a.rsi, memory.vector_stride * kFloatBytes}};
  return a.function([&] { a.for_parts(channels, a.lanes(), steps, transform); });
}

std::size_t emit_row_output_transform(Assembler& a, const Matrix& matrix, int outputs,
                                      int64_t channels, const RowMemory& memory,
                                      const Epilogue& epilogue) {
  const Grid positions{{a.rdi}, 0, memory.position_stride * kFloatBytes};
  const auto transform = [&](int64_t count) {
    Strip values;
    for (int point = 0; point < std::ssize(matrix[0]); ++point)
      values.push_back(load_vector(a, positions(0, point)));
    Strip pixels = interpolate(a, matrix, std::move(values), outputs);
    apply_epilogue(a, epilogue, std::move(pixels),
                   {.out = {a.rsi}, .bias = {a.rdx}, .residual = {a.rcx}, .view = memory.strip},
                   static_cast<int>(count));
  };
  const int64_t step = memory.strip.bytes_to(0, a.lanes());
  std::vector<Step> steps = {{a.rdi, memory.vector_stride * kFloatBytes}, {a.rsi, step}};
  if (epilogue.bias) steps.push_back({a.rdx, a.vector_bytes()});
  if (epilogue.residual) steps.push_back({a.rcx, step});
  return a.function([&] { a.for_parts(channels, a.lanes(), steps, transform); });
}

}  // namespace shapejit::x86

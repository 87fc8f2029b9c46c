#include "src/operations/linear/cpu/panels.hpp"

#include <cstring>

#include "src/operations/linear/geometry.hpp"
#include "templates/x86/conversions.hpp"
#include "templates/x86/matrix_copy.hpp"

namespace shapejit::linear {
namespace {

/// A widened panel of so many stays in L2.
constexpr int64_t kMostWidenedTerms = 1024;

template <class Element, class Place>
void copy_elements(const Product& product, const std::byte* first, int64_t columns,
                   const Place& place) {
  const auto* const from = reinterpret_cast<const Element*>(first);
  const int64_t row_stride = product.w.row_stride;
  const int64_t term_stride = product.w.term_stride;
  for (int64_t term = 0, terms = product.k; term < terms; ++term) {
    for (int64_t column = 0; column < columns; ++column)
      place(term, column, from[column * row_stride + term * term_stride]);
  }
}

}  // namespace

Panels::Panels(const Product& product, const x86::VectorType& vectors)
    : p_(product),
      format_{vectors.lanes(), product.bits, product.is_packed ? product.w.dtype : DType::f32},
      columns_{product.n(), format_.columns()},
      terms_{product.k, product.is_packed ? x86::WideningProduct::kMostTerms : kMostWidenedTerms} {}

int64_t Panels::offset_of(const Part& part) const {
  const int64_t panel =
      (part.matrix % p_.matrices() * p_.halves() + part.half) * columns_.count() + part.panel;
  return panel * format_.bytes_for(p_.k) + format_.bytes_for(terms_.begin(part.block));
}

Packing Panels::packing() const {
  if (!p_.is_packed) return {};
  return {.packed_bytes = p_.matrices() * p_.halves() * columns_.count() * format_.bytes_for(p_.k),
          .format = fmt::format("narrow panels {} {} {} {}", columns_.part, to_text(p_.w.dtype),
                                p_.bits, packed_shape(p_.matrices(), p_.halves(), p_.n(), p_.k))};
}

void Panels::pack_panel(const std::byte* first, int64_t columns, std::byte* to) const {
  const int64_t width = format_.columns();
  const auto in_order = [&]<class Element>(Element flipped_bits) {
    copy_elements<Element>(p_, first, columns, [=](int64_t term, int64_t column, Element value) {
      reinterpret_cast<Element*>(to)[term * width + column] = value ^ flipped_bits;
    });
  };
  if (p_.bits == 4) {
    copy_elements<std::uint8_t>(
        p_, first, columns, [=](int64_t term, int64_t column, std::uint32_t value) {
          reinterpret_cast<std::uint32_t*>(to)[term / 8 * width + column] |= (value % 16 ^ 8)
                                                                             << term % 8 * 4;
        });
  } else if (p_.bits == 8) {
    in_order(std::uint8_t{128});
  } else if (p_.w.dtype == DType::bf16) {
    copy_elements<std::uint16_t>(
        p_, first, columns, [=](int64_t term, int64_t column, std::uint16_t value) {
          reinterpret_cast<std::uint16_t*>(
              to)[term * width + (2 * column < width ? 2 * column : 2 * column - width + 1)] =
              value;
        });
  } else {
    p_.w.dtype == DType::f16 ? in_order(std::uint16_t{0}) : in_order(std::uint32_t{0});
  }
}

void Panels::pack(const std::byte* source, std::byte* packed) const {
  for (int64_t i = 0; i < p_.matrices() * p_.halves(); ++i) {
    for (Part part{i / p_.halves(), i % p_.halves(), 0, 0}; part.panel < columns_.count();
         ++part.panel) {
      pack_panel(
          source + p_.w.bytes_to(part.matrix, part.half * p_.n() + columns_.begin(part.panel), 0),
          columns_.size(part.panel), packed + offset_of(part));
    }
  }
}

void Panels::emit(x86::Assembler& a) {
  if (p_.is_packed) return;
  const cpu::Partition& along = lies_along_terms_ ? terms_ : columns_;
  for (int kind = 0; kind < along.kinds(); ++kind)
    widen_[kind] =
        emit_widen_row(a, along.size_of_kind(kind),
                       lies_along_terms_ ? p_.w.term_stride : p_.w.row_stride, p_.w.dtype);
  for (int terms = 0; lies_along_terms_ && terms < terms_.kinds(); ++terms) {
    for (int columns = 0; columns < columns_.kinds(); ++columns) {
      transpose_[terms][columns] = emit_copy(a, {terms_.size_of_kind(terms),
                                                 columns_.size_of_kind(columns),
                                                 {1, row_floats()},
                                                 {.row_stride = columns_.part},
                                                 columns_.part,
                                                 0});
    }
  }
}

const std::byte* Panels::fetch(const x86::CodeBlock& code, const std::byte* w, const Part& part,
                               std::byte* scratch) const {
  if (p_.is_packed) return w + offset_of(part);
  w += p_.w.bytes_to(part.matrix, part.half * p_.n() + columns_.begin(part.panel),
                     terms_.begin(part.block));
  auto* const panel = reinterpret_cast<float*>(scratch);
  if (!lies_along_terms_) {
    auto* const widen = code.function_at<x86::WidenRowFunction>(widen_[columns_.kind(part.panel)]);
    for (int64_t term = 0; term < terms_.size(part.block); ++term)
      widen(w + p_.w.bytes_to(0, 0, term), panel + term * columns_.part);
    return scratch;
  }
  auto* const rows = reinterpret_cast<float*>(scratch + widened_bytes());
  auto* const widen = code.function_at<x86::WidenRowFunction>(widen_[terms_.kind(part.block)]);
  for (int64_t column = 0; column < columns_.size(part.panel); ++column)
    widen(w + p_.w.bytes_to(0, column, 0), rows + column * row_floats());
  code.function_at<x86::CopyFunction>(
      transpose_[terms_.kind(part.block)][columns_.kind(part.panel)])(rows, panel);
  return scratch;
}

}  // namespace shapejit::linear

#pragma once

#include <array>
#include <cstring>
#include <string_view>

#include "src/core/machine.hpp"
#include "src/runtime/problem_access.hpp"

namespace shapejit {

/// A problem and a target exactly as the caller gave them, as bytes. It is the key of a memory hit,
/// which so needs no parsing, checking or normalizing: only a request that passed them gets there.
class Spelling {
 public:
  Spelling(const ProblemRef& problem, const Target& target) {
    add_all(Machine::identity_of(target));
    ProblemAccess::visit_given(problem, [this](const auto& given) { add(given); });
  }

  /// Empty if the problem is too long to have one.
  std::string_view bytes() const { return {bytes_.data(), size_ <= kCapacity ? size_ : 0}; }

 private:
  static constexpr std::size_t kCapacity = 640;

  // Each operation starts with a letter of its own. A member that is added to its struct stops
  // these bindings from compiling.

  void add(const Conv2d& op) {
    const auto& [x, k, kernel, stride, dilation, pad, groups, flip, layout, x_strides, y_strides,
                 w_layout, per_sample, algo, dtype, bias, residual, act, out_dtype, math, align] =
        op;
    add_all('c', flip, layout, w_layout, per_sample, algo, dtype, bias, residual, act, math, x, k,
            kernel, stride, dilation, pad, groups, x_strides, y_strides, out_dtype, align);
  }

  void add(const Gemm& op) {
    const auto& [m, n, k, ta, tb, lda, ldb, ldc, alpha, beta, batch, stride_a, stride_b, stride_c,
                 prepack, dtype, bias, residual, act, out_dtype, math, align] = op;
    add_all('g', ta, tb, prepack, dtype, bias, residual, act, math, m, n, k, alpha, beta, batch,
            lda, ldb, ldc, stride_a, stride_b, stride_c, out_dtype, align);
  }

  void add(const Local2d& op) {
    const auto& [x, k, kernel, stride, pad, groups, flip, x_strides, y_strides, dtype, bias,
                 residual, act, out_dtype, math, align] = op;
    add_all('l', flip, dtype, bias, residual, act, math, x, k, kernel, stride, pad, groups,
            x_strides, y_strides, out_dtype, align);
  }

  template <Local2dGradient kGradient>
  void add(const Local2dBackward<kGradient>& op) {
    const auto& [x, k, kernel, stride, pad, groups, flip, x_strides, y_strides, dtype, align] = op;
    add_all('b', kGradient, flip, dtype, x, k, kernel, stride, pad, groups, x_strides, y_strides,
            align);
  }

  void add(const Transpose& op) {
    const auto& [shape, perm, x_strides, y_strides, from, to, dtype, align] = op;
    add_all('t', dtype, shape, perm, x_strides, y_strides, from, to, align);
  }

  void add(std::string_view line) {
    add_all('"');
    append(line.data(), line.size());
  }

  template <class... Members>
  [[gnu::always_inline]] void add_all(const Members&... members) {
    // In a register, where the stores to `bytes_` cannot be taken to change it.
    std::size_t size = size_;
    (put(size, members), ...);
    size_ = size;
  }

  template <class Member>
  [[gnu::always_inline]] void put(std::size_t& size, const Member& member) {
    static_assert(std::has_unique_object_representations_v<Member> || std::is_scalar_v<Member>);
    if (size + sizeof(member) <= kCapacity) std::memcpy(&bytes_[size], &member, sizeof(member));
    size += sizeof(member);
  }

  template <class Member>
  [[gnu::always_inline]] void put(std::size_t& size, const std::optional<Member>& member) {
    put(size, member.has_value());
    if (member) put(size, *member);
  }

  void put(std::size_t& size, const std::vector<std::int64_t>& list) {
    put(size, list.size());
    for (const std::int64_t number : list) put(size, number);
  }

  void append(const char* text, std::size_t length) {
    if (size_ + length <= kCapacity) std::copy_n(text, length, bytes_.begin() + size_);
    size_ += length;
  }

  std::array<char, kCapacity> bytes_;
  std::size_t size_ = 0;
};

}  // namespace shapejit

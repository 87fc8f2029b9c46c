#pragma once

#include <array>
#include <cstring>
#include <string>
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
  /// The same for a kernel that only stands in. No operation has that index, so it is no other's.
  std::string of_stand_in() const {
    std::string other(bytes());
    return other.empty() ? other : other.insert(sizeof(std::uint64_t), 1, '\xFE');
  }

 private:
  static constexpr std::size_t kCapacity = 640;

  template <class Op>
  void add(const Op& op) {
    // Its place among the operations tells it from the others, and from a line.
    constexpr auto kIndex = []<class... Ops>(std::type_identity<std::variant<Ops...>>) {
      constexpr std::array kMatches = {std::is_same_v<Op, Ops>...};
      return static_cast<char>(std::ranges::find(kMatches, true) - kMatches.begin());
    }(std::type_identity<ProblemAccess::Variant>());
    std::apply([&](const auto&... field)
                   __attribute__((always_inline)) { add_all(kIndex, op.*field.member...); },
               Operation<Op>::kFields);
  }

  void add(const Problem& problem) {
    ProblemAccess::visit(problem, [this](const auto& op) { add(op); });
    add_all(ProblemAccess::varying_of(problem));
    if (const SharedFormula& formula = ProblemAccess::formula_of(problem)) {
      add(std::string_view(formula->text));
      add(std::string_view(formula->declarations));
    }
  }

  void add(std::string_view line) {
    add_all('\xFF');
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
    if (size <= kCapacity - sizeof(member)) std::memcpy(&bytes_[size], &member, sizeof(member));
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

  void put(std::size_t& size, const std::string& text) {
    put(size, text.size());
    for (const char letter : text) put(size, letter);
  }

  void append(const char* text, std::size_t length) {
    if (size_ + length <= kCapacity) std::copy_n(text, length, bytes_.begin() + size_);
    size_ += length;
  }

  std::array<char, kCapacity> bytes_;
  std::size_t size_ = 0;
};

}  // namespace shapejit

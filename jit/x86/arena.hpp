#pragma once

#include <cstddef>
#include <span>

namespace shapejit::x86 {

/// Machine code in the process's code arena.
///
/// The arena hands out whole pages of large mappings. A block's pages are writable only while they
/// are filled, when they are not executable and hold no other code.
class CodeBlock {
 public:
  CodeBlock() = default;
  /// Reserves room for fill().
  explicit CodeBlock(std::size_t bytes);
  ~CodeBlock();
  CodeBlock(CodeBlock&& other) noexcept;
  CodeBlock& operator=(CodeBlock&& other) noexcept;

  template <class Function>
  Function* function_at(std::size_t offset) const {
    return reinterpret_cast<Function*>(pages_.data() + offset);
  }

  void fill(std::span<const std::byte> code);

  const std::byte* data() const { return pages_.data(); }
  /// Rounded up to pages.
  std::size_t size() const { return pages_.size(); }

 private:
  std::span<std::byte> pages_;
};

}  // namespace shapejit::x86

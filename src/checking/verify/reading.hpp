// The reference's own reading of an expression, which shares nothing with the library's parser.
#pragma once

#include <string>
#include <vector>

#include "src/checking/verify/meanings.hpp"

namespace shapejit::verify {

class Reading {
 public:
  /// `text` is a valid expression without blanks, and `names` has each name in it.
  Reading(std::string_view text, std::vector<std::string> names, DType dtype);

  /// Takes a value for each name.
  Interval operator()(std::span<const Interval> values) const;
  const Precision& precision() const { return precision_; }

 private:
  /// Pushes a number or a name's value, or applies a function to the top of the stack.
  struct Step {
    const Meaning* function = nullptr;
    int name = -1;
    Real number = 0;
  };

  bool take(std::string_view symbol);
  void read(std::size_t level);
  void read_term();

  std::string_view rest_;
  std::vector<std::string> names_;
  bool is_f64_;
  Precision precision_;
  std::vector<Step> steps_;
};

}  // namespace shapejit::verify

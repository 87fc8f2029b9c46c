#include "src/frontends/onnx/statements.hpp"

#include <algorithm>
#include <charconv>
#include <functional>

namespace shapejit::onnx {
namespace {

std::string filled_in(const std::string& skeleton,
                      const std::function<std::string(std::size_t)>& text_of_extent) {
  std::string text;
  for (std::size_t index = 0; const char letter : skeleton) {
    if (letter == '@') {
      text += text_of_extent(index++);
    } else {
      text += letter;
    }
  }
  return text;
}

}  // namespace

Statements::Statements(std::string_view written) {
  for (std::size_t open = 0; (open = written.find('[')) != std::string_view::npos;) {
    const std::size_t close = written.find(']', open);
    std::from_chars(&written[open + 1], &written[close], extents.emplace_back());
    skeleton.append(written.substr(0, open)) += '@';
    written.remove_prefix(close + 1);
  }
  skeleton += written;
}

std::string Statements::text() const {
  return filled_in(skeleton, [&](std::size_t index) { return std::to_string(extents[index]); });
}

std::optional<Family> Family::through(const Statements& earlier, const Statements& typical) {
  const auto change = [&](std::size_t index) {
    return typical.extents[index] - earlier.extents[index];
  };
  Family family;
  std::vector<std::size_t> changed;
  std::vector<std::size_t> of_inputs;
  for (const std::string_view line : split(typical.skeleton, "\n")) {
    const std::size_t first = family.extents_.size();
    std::vector<std::size_t> own;
    for (std::size_t index = first; index < first + std::ranges::count(line, '@'); ++index) {
      family.extents_.push_back({0, typical.extents[index]});
      if (change(index) != 0) own.push_back(index);
    }
    if (line.starts_with("reshape") && own.size() == 1) {
      family.extents_[own[0]].is_implied = true;
      continue;
    }
    changed.insert(changed.end(), own.begin(), own.end());
    if (!line.starts_with("input") || own.empty()) continue;
    of_inputs.insert(of_inputs.end(), own.begin(), own.end());
    family.resizes_images_ |= family.extents_.size() - first >= 4 && own.back() != first;
  }
  if (of_inputs.empty()) return std::nullopt;
  family.leader_ =
      std::ranges::min(changed, {}, [&](std::size_t index) { return std::abs(change(index)); });
  family.typical_ = typical.extents[family.leader_];
  for (const std::size_t index : changed) {
    const int64_t slope = change(index) / change(family.leader_);
    if (slope < 1 || slope > kMaxExtent || change(index) % change(family.leader_) != 0)
      return std::nullopt;
    family.extents_[index] = {slope, typical.extents[index] - slope * family.typical_};
  }
  // A batch and a length that both changed would lie on some line too, but only by chance.
  const auto is_plain = [&](std::size_t index) {
    return family.extents_[index].slope == 1 || family.extents_[index].offset == 0;
  };
  return std::ranges::all_of(of_inputs, is_plain) ? std::optional(family) : std::nullopt;
}

std::optional<int64_t> Family::extent_of(const Statements& statements) const {
  const int64_t value = statements.extents[leader_];
  const auto agrees = [&](const Extent& extent, int64_t given) {
    return extent.is_implied || given == extent.slope * value + extent.offset;
  };
  return value <= kMaxExtent && std::ranges::equal(extents_, statements.extents, agrees)
             ? std::optional(value)
             : std::nullopt;
}

std::string Family::text(const std::string& skeleton) const {
  return fmt::format("vary {}\n", typical_) + filled_in(skeleton, [&](std::size_t index) {
           const auto [slope, offset, is_implied] = extents_[index];
           if (is_implied) return std::string("-1");
           return slope == 0 ? std::to_string(offset) : fmt::format("{}*?{:+}", slope, offset);
         });
}

}  // namespace shapejit::onnx

#include "src/frontends/onnx/graphs.hpp"

#include <algorithm>
#include <ranges>

namespace shapejit::onnx {
namespace {

constexpr std::size_t kMostOfAKind = 32;

template <class Entry>
void remember(Entry entry, std::deque<Entry>& latest) {
  latest.push_front(std::move(entry));
  if (latest.size() > kMostOfAKind) latest.pop_back();
}

}  // namespace

CompiledGraph Graphs::of(const Statements& statements) {
  if (by_skeleton_.size() > kMostOfAKind) by_skeleton_.clear();
  Alike& alike = by_skeleton_[statements.skeleton];
  for (const auto& [known, graph] : alike.exact) {
    if (known.extents == statements.extents) return graph;
  }
  // Where a run-time extent is refused, the exact graph either serves or gives the user's error.
  try {
    for (const auto& [family, graph] : alike.families) {
      if (const auto extent = family.extent_of(statements)) return graph.at(*extent);
    }
    if (const auto family = family_for(statements, alike)) {
      alike.has_tried_a_family = true;
      remember({*family, compiled(family->text(statements.skeleton))}, alike.families);
      return alike.families.front().second;
    }
  } catch (const InvalidProblem&) {      // NOLINT(bugprone-empty-catch)
  } catch (const InvalidArgument&) {     // NOLINT(bugprone-empty-catch)
  } catch (const UnsupportedProblem&) {  // NOLINT(bugprone-empty-catch)
  }
  remember({statements, compiled(statements.text())}, alike.exact);
  return alike.exact.front().second;
}

std::optional<Family> Graphs::family_for(const Statements& statements, const Alike& alike) const {
  const auto seen = alike.exact | std::views::keys;
  const bool has_windows = statements.skeleton.find("2d x=") != std::string::npos ||
                           statements.skeleton.find("d stride=") != std::string::npos;
  for (const Statements& earlier : seen) {
    const std::optional<Family> family = Family::through(earlier, statements);
    // On a GPU such layers would get generic kernels.
    if (!family || (target_.is_cuda() && has_windows && family->resizes_images())) continue;
    // Any two lie on a line. If the first family did not last, the next needs a third.
    const auto members = std::ranges::count_if(
        seen, [&](const Statements& other) { return family->extent_of(other).has_value(); });
    if (!alike.has_tried_a_family || members > 1) return family;
  }
  return std::nullopt;
}

}  // namespace shapejit::onnx

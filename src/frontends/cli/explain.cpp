#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <span>

#include "jit/files.hpp"
#include "src/frontends/cli/commands.hpp"

namespace shapejit::cli {
namespace {

void print_plans(const std::vector<PlanSummary>& candidates) {
  constexpr std::size_t kShown = 8;
  const auto shown = std::span(candidates).first(std::min(kShown, candidates.size()));
  std::size_t width = 0;
  for (const PlanSummary& plan : shown) width = std::max(width, plan.name.size());
  fmt::print("plan     {}\n\nThe best {} of {} candidates, by the cost model's estimate:\n",
             candidates.front().name, shown.size(), candidates.size());
  for (const PlanSummary& plan : shown) {
    fmt::print("{:>10.2f} us  {:<{}}  {}\n", plan.estimated_seconds * 1e6, plan.name, width,
               plan.reason);
  }
}

void dump(const std::vector<Listing>& files, const std::filesystem::path& folder) {
  fmt::print("\nWrote to {}:", folder.string());
  for (const Listing& file : files) {
    const std::filesystem::path path = folder / file.file_name;
    std::filesystem::create_directories(path.parent_path());
    write_file(path, file.content);
    // A kernel's headers are many, and in folders.
    if (file.file_name.find('/') == std::string::npos) fmt::print(" {}", file.file_name);
  }
  fmt::print("\n");
}

void print_kernels(const std::vector<ManifestRow>& rows, const Target& target) {
  std::size_t width = 0;
  for (const ManifestRow& row : rows) width = std::max(width, row.name.size());
  for (const ManifestRow& row : rows) {
    fmt::print("{:<{}}  {}\n{:<{}}  {}\n", row.name, width, row.problem.line(), "", width,
               plans(row.problem, target).front().name);
  }
}

}  // namespace

int explain(const Arguments& arguments) {
  const std::vector<ManifestRow> rows = arguments.rows();
  if (std::ranges::any_of(arguments.sources, is_graph)) {
    if (!arguments.dump_dir.empty())
      throw InvalidArgument("--dump", "needs one problem, not a graph");
    print_kernels(rows, arguments.target().architecture());
    return kDone;
  }
  if (rows.size() != 1) {
    throw InvalidArgument("LINE", fmt::format("expected one problem, got {}", rows.size()));
  }
  const Problem& problem = rows.front().problem;
  const Target target = arguments.target().architecture();
  const std::vector<PlanSummary> candidates = plans(problem, target);
  fmt::print("problem  {}\ntarget   {}\n", problem.normalized().line(), target.name());
  print_plans(candidates);
  if (!arguments.dump_dir.empty()) dump(listings(problem, target), arguments.dump_dir);
  return kDone;
}

}  // namespace shapejit::cli

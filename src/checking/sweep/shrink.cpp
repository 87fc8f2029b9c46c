// Works on the problem's line, and so on every operation. Lines that are not valid are passed over.
#include "src/checking/sweep/shrink.hpp"

#include <algorithm>
#include <optional>
#include <regex>
#include <set>

#include "shapejit/error.hpp"

namespace shapejit::sweep {
namespace {

using Lines = std::vector<std::string>;

template <class Visit>
void for_each_match(const std::string& line, const std::regex& pattern, const Visit& visit) {
  std::for_each(std::sregex_iterator(line.begin(), line.end(), pattern), {}, visit);
}

/// The channels must fall with the groups, which divide them.
void add_with_fewer_groups(const std::string& line, Lines& lines) {
  static const std::regex grouped(R"((.* x=\d+x)(\d+)(\S* k=)(\d+)(.* groups=)(\d+)(.*))");
  std::smatch parts;
  if (!std::regex_match(line, parts, grouped)) return;
  const auto groups = std::stoll(parts[6]);
  for (const auto fewer : {1LL, groups / 2, groups - 1}) {
    const auto scaled = [&](int part) {
      return std::to_string(std::stoll(parts[part]) / groups * fewer);
    };
    lines.push_back(parts.str(1) + scaled(2) + parts.str(3) + scaled(4) + parts.str(5) + scaled(6) +
                    parts.str(7));
  }
}

/// An expression and its operands go together.
void add_with_less_expression(const std::string& line, Lines& lines) {
  static const std::regex both(R"( epilogue=(\S+)(?: operands=(\S+))?)");
  static const std::regex declaration(R"((\w+):[^,]+)");
  std::smatch parts;
  if (!std::regex_search(line, parts, both)) return;
  const std::string rest = parts.prefix().str() + parts.suffix().str();
  lines.push_back(rest);
  lines.push_back(rest + " epilogue=acc*2");
  for_each_match(parts.str(2), declaration, [&](const std::smatch& operand) {
    lines.push_back(rest + " epilogue=acc+" + operand.str(1) + " operands=" + operand.str());
  });
}

/// The boldest first.
Lines simpler_lines(const Problem& problem) {
  static const std::regex field(R"( \S+)");
  static const std::regex number(R"(([=x,])(\d+)(?![.\de]))");
  const std::string line = problem.line();
  Lines lines;
  add_with_less_expression(line, lines);
  for_each_match(line, field, [&](const std::smatch& match) {
    lines.push_back(line.substr(0, match.position()) + match.suffix().str());
  });
  add_with_fewer_groups(line, lines);
  if (const std::string normal = problem.normalized().line(); normal.size() < line.size())
    lines.push_back(normal);
  for_each_match(line, number, [&](const std::smatch& match) {
    const auto value = std::stoll(match[2]);
    // Steps of whole vectors keep a tail as it is.
    for (const auto lower :
         std::set{1LL, value / 2, value % 64, value - 16, value - 8, value - 2, value - 1}) {
      if (lower < 0 || lower >= value) continue;
      lines.push_back(line.substr(0, match.position(2)) + std::to_string(lower) +
                      match.suffix().str());
    }
  });
  return lines;
}

std::optional<Problem> if_valid(const std::string& line) {
  try {
    return Problem(line);
  } catch (const InvalidProblem&) {
    return std::nullopt;
  }
}

}  // namespace

Problem shrunk(Problem problem, const std::function<bool(const Problem&)>& fails) {
  std::set<std::string> tried = {problem.line()};
  // Each success goes on from its place in the list, as the earlier changes have just failed.
  std::size_t place = 0;
  Lines lines = simpler_lines(problem);
  for (std::size_t misses = 0; misses < lines.size();) {
    const auto simpler = if_valid(lines[place %= lines.size()]);
    if (simpler && tried.insert(simpler->line()).second && fails(*simpler)) {
      problem = *simpler;
      lines = simpler_lines(problem);
      misses = 0;
    } else {
      ++place;
      ++misses;
    }
  }
  return problem;
}

}  // namespace shapejit::sweep

#include "jit/nvrtc/ptx_repair.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

namespace shapejit::cuda {
namespace {

/// NVRTC writes an instruction or a label on each.
struct Line {
  explicit Line(std::string_view whole) : text(whole) {
    constexpr std::string_view kBetweenWords = " \t\n,;:+{}]";
    for (std::size_t start = 0, end = 0;
         (start = text.find_first_not_of(kBetweenWords, end)) != std::string_view::npos;) {
      end = text.find_first_of(kBetweenWords, start);
      const std::string_view word = text.substr(start, end - start);
      if (!opcode.empty()) {
        operands.push_back(word);
      } else if (word.starts_with('@')) {
        is_conditional = true;
      } else {
        opcode = word;
      }
    }
  }

  bool is_one_of(std::initializer_list<std::string_view> names) const {
    return std::ranges::count(names, opcode.substr(0, opcode.find('.'))) > 0;
  }
  bool contains(std::string_view part) const { return text.find(part) != std::string_view::npos; }
  bool is_label() const { return opcode.starts_with('$') && operands.empty(); }
  bool adds_a_constant() const {
    return opcode == "add.s32" && !is_conditional && operands.size() == 3 && contains(";") &&
           !operands[2].starts_with('%');
  }

  std::string_view text, opcode;
  std::vector<std::string_view> operands;  ///< An address keeps its opening bracket.
  bool is_conditional = false;
};

class Function {
 public:
  void add(const Line& line) {
    const std::size_t at = lines_.size();
    lines_.push_back(line);
    if (line.is_label()) labels_[line.opcode] = at;
    for (const std::string_view& operand : line.operands) {
      if (operand.starts_with("[%") && line.contains("shared"))
        shared_addresses_.insert(operand.substr(1));
      if (operand.starts_with('%'))
        (&operand == line.operands.data() ? writers_ : readers_)[operand].push_back(at);
    }
  }

  void write_repaired(std::string& ptx) {
    for (std::size_t at = 0; at < lines_.size(); ++at) {
      const Line& line = lines_[at];
      if (!line.adds_a_constant() || !is_misread(at)) {
        ptx += line.text;
        continue;
      }
      // ptxas sees through a mov, but not through this shuffle that leaves each byte in its place.
      ptx += fmt::format(
          "{}{{ .reg .b32 kept; prmt.b32 kept, {}, 0, 0x3210; add.s32 {}, kept, {}; }}{}",
          line.text.substr(0, line.text.find(line.opcode)), line.operands[1], line.operands[0],
          line.operands[2], line.text.substr(line.text.find(';') + 1));
    }
  }

 private:
  bool is_misread(std::size_t addition) {
    const std::string_view sum = lines_[addition].operands[0];
    const std::string_view counter = lines_[addition].operands[1];
    if (sum == counter || writers_[counter].size() < 2) return false;
    const std::set<std::size_t> steps = steps_to_a_scaled_address(sum);
    return !steps.empty() && may_follow_a_change(steps, addition, counter);
  }

  /// The lines that compute on with a sum, if they scale it and make an address of shared memory.
  std::set<std::size_t> steps_to_a_scaled_address(std::string_view sum) {
    std::set<std::size_t> steps;
    bool is_scaled = false;
    bool is_address = false;
    for (std::vector<std::string_view> values = {sum}; !values.empty();) {
      const std::string_view value = values.back();
      values.pop_back();
      for (const std::size_t at : readers_[value]) {
        const Line& step = lines_[at];
        const bool scales = step.is_one_of({"shl", "mul", "mad"});
        if (!scales && !step.is_one_of({"add", "sub", "mov", "cvt"})) continue;
        const std::string_view result = step.operands[0];
        if (writers_[result].size() > 1 || !steps.insert(at).second) continue;
        is_scaled |= scales;
        is_address |= shared_addresses_.contains(result);
        values.push_back(result);
      }
    }
    return is_scaled && is_address ? steps : std::set<std::size_t>();
  }

  /// Whether some path from the addition changes the counter, and then comes to one of the steps.
  bool may_follow_a_change(const std::set<std::size_t>& steps, std::size_t addition,
                           std::string_view counter) const {
    const std::vector<std::size_t>& changes = writers_.at(counter);
    std::set<std::pair<std::size_t, bool>> seen;
    for (std::vector open = {std::pair{addition + 1, false}}; !open.empty();) {
      const auto [at, has_changed] = open.back();
      open.pop_back();
      if (at == addition || at == lines_.size() || !seen.emplace(at, has_changed).second) continue;
      if (has_changed && steps.contains(at)) return true;
      for (const std::size_t next : successors(at))
        open.emplace_back(next, has_changed || std::ranges::binary_search(changes, at));
    }
    return false;
  }

  std::vector<std::size_t> successors(std::size_t at) const {
    const Line& line = lines_[at];
    std::vector<std::size_t> next;
    if (line.is_conditional || !line.is_one_of({"bra", "ret", "exit"})) next.push_back(at + 1);
    if (!line.is_one_of({"bra", "brx"})) return next;
    for (const auto& [label, place] : labels_) {
      if (line.is_one_of({"brx"}) || line.operands[0] == label) next.push_back(place);
    }
    return next;
  }

  std::vector<Line> lines_;
  std::map<std::string_view, std::size_t> labels_;
  std::unordered_map<std::string_view, std::vector<std::size_t>> writers_, readers_;
  std::set<std::string_view> shared_addresses_;
};

}  // namespace

std::optional<std::string> repaired(std::string_view ptx) {
  std::string result;
  Function function;  // Each has its own registers.
  for (std::string_view rest = ptx; !rest.empty();) {
    const Line line(rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1));
    rest.remove_prefix(line.text.size());
    if (line.contains(".entry") || line.contains(".func")) {
      function.write_repaired(result);
      function = {};
    }
    function.add(line);
  }
  function.write_repaired(result);
  if (result == ptx) return std::nullopt;
  return result;
}

}  // namespace shapejit::cuda

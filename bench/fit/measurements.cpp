#include "bench/fit/measurements.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "jit/files.hpp"

namespace shapejit::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MeasuredProblem, line, target, microseconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurements, device, l1_bytes, l2_bytes, has_vnni, is_intel,
                                   problems)

void MeasuredProblem::record(const std::string& plan, double seconds) {
  microseconds[plan] = std::stod(fmt::format("{:.4g}", seconds * 1e6));
}

Measurements Measurements::read(const std::filesystem::path& file) {
  return nlohmann::json::parse(read_file(file));
}

void Measurements::write(const std::filesystem::path& file) const {
  std::vector<std::string> lines;
  for (const MeasuredProblem& problem : problems) lines.push_back(nlohmann::json(problem).dump());
  write_file(file, fmt::format(R"({{"device":{},"l1_bytes":{},"l2_bytes":{},"has_vnni":{},)"
                               R"("is_intel":{},"problems":[)"
                               "\n{}\n]}}\n",
                               nlohmann::json(device).dump(), l1_bytes, l2_bytes, has_vnni,
                               is_intel, fmt::join(lines, ",\n")));
}

}  // namespace shapejit::bench

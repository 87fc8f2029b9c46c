#pragma once

#include <functional>
#include <vector>

#include "src/checking/verify/trial.hpp"

namespace shapejit::verify {

/// Takes one measurement, in seconds per launch.
using Timer = std::function<double()>;

/// A rough timer only tells the hopeless from the rest.
enum class Effort : std::uint8_t { rough, precise };

/// Times the launches in rotation: on a GPU as the replay of a graph, between events; on the CPU by
/// the wall clock, after one untimed round.
Timer make_timer(const Target& target, const std::vector<Launch>& launches,
                 Effort effort = Effort::precise);

/// The median of each timer over `rounds` measurements, taken in turns so that all meet the same
/// noise.
std::vector<double> median_seconds(const std::vector<Timer>& timers, int rounds);

}  // namespace shapejit::verify

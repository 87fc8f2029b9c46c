#pragma once

#include "src/checking/verify/timing.hpp"

namespace shapejit::bench {

/// Measures the least time that the hardware allows, at that moment's clock. Null if no figure is
/// known for the problem.
///
/// For a transpose it is that of the fastest plain copy of as many bytes, between the trial's own
/// operands. For floats on the CPU it is that of the direct method's products at one core's FMA
/// peak or, for a locally connected layer, of reading its weights if that takes longer.
verify::Timer make_roofline(const verify::Trial& trial);

}  // namespace shapejit::bench

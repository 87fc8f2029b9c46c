#include "src/operations/room.hpp"

#include <algorithm>

namespace shapejit {
namespace {

/// As for packed weights.
constexpr int64_t kAlignment = 256;

}  // namespace

Footprint Room::Needs::whole() const {
  Footprint all = inner;
  if (bytes > 0)
    (is_cuda ? all.scratch_bytes : all.common_bytes) += round_up(bytes, kAlignment) + kAlignment;
  return all;
}

Room::Room(const Call& given, const Needs& needs) : call(given) {
  if (needs.bytes == 0 || (needs.is_cuda && needs.device < 0)) return;
  if (needs.is_cuda && call.team.scratch == nullptr) {
    call.team.scratch =
        borrowed_.emplace(needs.device, needs.whole().scratch_bytes, call.stream).data();
  }
  data = needs.is_cuda ? call.team.scratch + needs.inner.scratch_bytes
                       : call.team.common() + needs.inner.common_bytes;
  data += -reinterpret_cast<std::uintptr_t>(data) % kAlignment;
}

void add_needs(Footprint& all, const Footprint& one) {
  all.code_bytes += one.code_bytes;
  all.scratch_bytes = std::max(all.scratch_bytes, one.scratch_bytes);
  all.common_bytes = std::max(all.common_bytes, one.common_bytes);
  all.useful_threads = std::max(all.useful_threads, one.useful_threads);
}

void run_on_enough_threads(const Executable& kernel, int useful_threads, Call call) {
  call.team.threads = std::min(call.team.threads, useful_threads);
  kernel.run(call);
}

}  // namespace shapejit

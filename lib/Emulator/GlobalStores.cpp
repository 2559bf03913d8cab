//===- GlobalStores.cpp - Stores that a barrier does not publish ----------===//

#include "GlobalStores.h"

namespace kernelgen::emu {

void GlobalStores::reset() {
  ++workgroup;
  earliest = UINT64_MAX;
}

void GlobalStores::check(const Wave &wave, const LaneAddresses &lanes,
                         u64 active, bool isAtomic) const {
  if (wave.barriersPassed <= earliest)
    return;
  forEachLane(active, [&](unsigned lane) {
    u64 address = lanes.address[lane];
    const Line &line = lines[placeOf(address / lineBytes)];
    if (line.number == address / lineBytes && line.workgroup == workgroup &&
        line.bytes & lowBits(lanes.bytesInRange[lane]) << address % lineBytes &&
        line.wave != wave.id && line.barriersBefore < wave.barriersPassed &&
        line.sequence > wave.synchronised[line.wave][u32(Counter::Store)] &&
        !(line.isAtomic && isAtomic))
      failCheck("missing wait: it uses address ", Hex{address}, ", but wave ",
                line.wave, " reached the barrier with no wait for its store ",
                *line.instruction);
  });
}

void GlobalStores::record(const Wave &wave, const LaneAddresses &lanes,
                          u64 active, bool isAtomic) {
  earliest = std::min(earliest, wave.barriersSignalled);
  u64 sequence = wave.scoreboard.issued()[u32(Counter::Store)];
  forEachLane(active, [&](unsigned lane) {
    u64 address = lanes.address[lane];
    if (!lanes.bytesInRange[lane] || address >= ldsAperture)
      return;
    Line &line = lines[placeOf(address / lineBytes)];
    if (line.number != address / lineBytes || line.workgroup != workgroup ||
        line.wave != wave.id || line.sequence != sequence)
      line = {address / lineBytes,
              0,
              workgroup,
              sequence,
              wave.barriersSignalled,
              wave.current,
              wave.id,
              isAtomic};
    line.bytes |= lowBits(lanes.bytesInRange[lane]) << address % lineBytes;
  });
}

} // namespace kernelgen::emu

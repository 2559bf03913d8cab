//===- Barrier.cpp - The barrier of a workgroup ---------------------------===//

#include "Barrier.h"

#include "Visibility.h"
#include "kernelgen/Support/Error.h"

#include <utility>

namespace kernelgen::emu {

static u64 bitOf(const Wave &wave) { return u64{1} << wave.id; }

static u64 ldsIssuedBy(const Wave &wave) {
  return wave.scoreboard.issued()[unsigned(Counter::Ds)];
}

void Barrier::reset(unsigned waves) {
  live = lowBits(waves);
  arrived = released = 0;
  arriving.assign(waves, {});
  arrivingLdsIssued.assign(waves, 0);
}

bool Barrier::signal(Wave &wave) {
  if (isIgnored())
    return true;
  if ((arrived | released) & bitOf(wave))
    failCheck("barrier mismatch: the wave signals twice with no wait between");
  bool isFirst = !arrived;
  arrived |= bitOf(wave);
  ++wave.barriersSignalled;
  arrivingLdsIssued[wave.id] = ldsIssuedBy(wave);
  arriving[wave.id] = wave.scoreboard.retired();
  wave.visibility->arrive(wave);
  releaseIfComplete(wave);
  return isFirst;
}

bool Barrier::tryPass(Wave &wave) {
  if (isIgnored())
    return true;
  if (!(released & bitOf(wave)))
    return false;
  released &= ~bitOf(wave);
  ++wave.barriersPassed;
  wave.synchronised = published;
  wave.visibility->passBarrier(wave);
  wave.ldsIssuedAtBarrier = publishedLdsIssued;
  wave.ldsIssuedAtBarrier[wave.id] = ldsIssuedBy(wave);
  return true;
}

void Barrier::leave(const Wave &wave) {
  // Section 5.6 of the CDNA5 manual: that can leave the barrier unusable.
  if ((arrived | released) & bitOf(wave))
    failCheck("barrier mismatch: the wave ends after a signal, with no wait");
  live &= ~bitOf(wave);
  arriving[wave.id] = wave.scoreboard.retired();
  wave.visibility->arrive(wave);
  releaseIfComplete(wave);
}

void Barrier::releaseIfComplete(const Wave &last) {
  if (live & ~arrived)
    return;
  released = std::exchange(arrived, 0);
  published = arriving;
  last.visibility->completeBarrier();
  publishedLdsIssued = arrivingLdsIssued;
}

} // namespace kernelgen::emu

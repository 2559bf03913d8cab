//===- TensorAccess.cpp - Races between workgroups ------------------------===//

#include "TensorAccess.h"

#include "Workgroup.h"
#include "kernelgen/Support/Text.h"

#include <utility>

namespace kernelgen::emu {

using Kind = MemoryUse::Kind;
using enum std::memory_order;

TensorAccess::TensorAccess(Wave &wave)
    : wave(wave), visibility(*wave.visibility), history(visibility.history),
      use(wave.current->memory),
      isAtomic(use.mayBeAtomic && visibility.canOrder),
      sequence(wave.scoreboard.issued()[unsigned(use.counter)] + 1) {
  if (!isAtomic) {
    // A loop that waits may well read its arguments again.
    if (use.kind != Kind::None && use.counter != Counter::Scalar)
      visibility.noteWork();
    return;
  }
  visibility.awaitTurn();
  if (use.kind != Kind::Load)
    released = joinResult = visibility.release(wave);
}

void TensorAccess::enter() {
  if (!region) {
    stamp = cleared =
        history.add(wave.current, visibility.workgroup(), wave.id);
    if (stamp)
      visibility.noteAccess(wave, stamp, sequence);
  }
  region = &wave.memory->recentRegion();
  tensor = &history.of(*region);
  shadow = tensor->shadowOf(*region);
  firstDword = region->base / 4;
  if (use.kind != Kind::Load && !tensor->isWritten)
    tensor->isWritten = true;
}

template <typename Visit>
void TensorAccess::forEachDword(u64 address, u32 bytes, Visit visit) {
  if (&wave.memory->recentRegion() != region)
    enter();
  for (u64 end = address + bytes; address < end;) {
    u32 count = std::min(4 - address % 4, end - address);
    visit(address / 4 - firstDword, stamp | lowBits(count) << address % 4);
    address += count;
  }
}

bool TensorAccess::isOrderedSlowly(Stamp earlier) {
  // One that found no room for its record.
  if (earlier <= stampBytes)
    return true;
  const AccessRecord &record = history.recordOf(earlier);
  bool isOrdered = false;
  if (record.workgroup != visibility.workgroup())
    isOrdered = visibility.whyUnordered(wave, earlier).empty();
  else
    isOrdered = use.counter != Counter::Scalar || use.isCoherent ||
                record.instruction->memory.kind == Kind::Load ||
                visibility.hasInvalidatedScalars;
  if (isOrdered)
    cleared = earlier;
  return isOrdered;
}

/// Where a store has no mark of its scope, two of them are taken to be plain.
bool TensorAccess::areBothAtomic(Stamp earlier) const {
  if (!use.mayBeAtomic || earlier <= stampBytes)
    return false;
  const MemoryUse &theirs = history.recordOf(earlier).instruction->memory;
  return theirs.mayBeAtomic && !(theirs.mayBePlain && use.mayBePlain);
}

void TensorAccess::learnFrom(u64 dword) {
  if (Knowledge carried = shadow.carried[dword]; carried && carried != learnt)
    visibility.learn(wave, sequence, learnt = carried);
}

void TensorAccess::read(u64 address, u32 bytes) {
  if (isAtomic && !std::exchange(hasPolled, true))
    visibility.notePoll(wave, address);
  forEachDword(address, bytes, [&](u64 dword, Stamp now) {
    Stamp write = shadow.writes[dword].load(acquire);
    // Until there is a write, a read takes its place. An update in place so
    // touches the pages of only one array.
    bool isWritten =
        write > stampBytes &&
        history.recordOf(write).instruction->memory.kind != Kind::Load;
    if (isWritten) {
      if (areBothAtomic(write)) {
        visibility.writesSeen.insert(write & ~stampBytes);
        learnFrom(dword);
      } else if (!isOrdered(write, now)) {
        report(write, dword);
      }
      if (!tensor->isRead)
        tensor->isRead = true;
    }
    // A read that does not come before this one is the likelier to race with
    // a write, which often follows in the same workgroup.
    std::atomic<Stamp> &place =
        (isWritten ? shadow.reads : shadow.writes)[dword];
    Stamp last = place.load(acquire);
    if ((last & ~stampBytes) == stamp)
      place.store(last | now, release);
    else if (isOrdered(last, stampBytes))
      place.store(now, release);
  });
}

void TensorAccess::overwrite(u64 dword, Stamp now, bool isSameValue) {
  auto check = [&](Stamp earlier) {
    if (!areBothAtomic(earlier) && !isOrdered(earlier, now))
      report(earlier, dword);
  };
  Stamp last = shadow.writes[dword].load(acquire);
  if (!isSameValue || last <= stampBytes ||
      history.recordOf(last).instruction->memory.kind != Kind::Store)
    check(last);
  if (tensor->isRead.load(relaxed))
    check(shadow.reads[dword].load(acquire));
  // Atomics of others may follow this one, but must not forget the plain write.
  if (isAtomic && last > stampBytes &&
      !history.recordOf(last).instruction->memory.mayBeAtomic) {
    shadow.reads[dword].store(last, release);
    tensor->isRead = true;
  }
  shadow.writes[dword].store((last & ~stampBytes) == stamp ? last | now : now,
                             release);
}

void TensorAccess::write(u64 address, const std::byte *from, u32 bytes) {
  // Workgroups may store the same value to one place, as clamped indices do.
  const Region &found = wave.memory->recentRegion();
  const std::byte *to = found.host + (address - found.base);
  forEachDword(address, bytes, [&](u64 dword, Stamp now) {
    bool mayRace = shadow.writes[dword].load(relaxed);
    overwrite(dword, now, mayRace && std::memcmp(to, from, bytes) == 0);
    if (isAtomic && (released || mayRace))
      shadow.carried[dword] = released;
  });
  if (isAtomic)
    visibility.noteWork();
}

void TensorAccess::update(u64 address, u32 bytes, u64 old) {
  const Region &found = wave.memory->recentRegion();
  if (std::memcmp(found.host + (address - found.base), &old, bytes) != 0)
    visibility.noteWork();
  else if (isAtomic && use.returns && !std::exchange(hasPolled, true))
    visibility.notePoll(wave, address);
  if (&found != region)
    enter();
  if (isAtomic && use.adds && use.returns && std::has_single_bit(wave.exec()))
    countOn(address, bytes, old);

  forEachDword(address, bytes, [&](u64 dword, Stamp now) {
    overwrite(dword, now, /*isSameValue=*/false);
    if (!isAtomic)
      return;
    learnFrom(dword);
    // An update passes on what the writes before it released.
    Knowledge &carried = shadow.carried[dword];
    if (carried != joined)
      joinResult = history.releases.join(released, joined = carried);
    if (carried != joinResult)
      carried = joinResult;
  });
}

void TensorAccess::countOn(u64 address, u32 bytes, u64 old) {
  Stamp last = shadow.writes[address / 4 - firstDword];
  history.counters.try_emplace(
      address, SharedCounter{wave.current,
                             old,
                             {region->host + (address - region->base), bytes},
                             last > stampBytes &&
                                 history.recordOf(last).instruction->text.find(
                                     "cmpswap") != std::string::npos});
}

void TensorAccess::report(Stamp earlier, u64 dword) const {
  if (!visibility.dispatch.options.checksWorkgroups)
    return;
  if (wave.liberties && wave.liberties->allowsRaces)
    return wave.liberties->note(liberty::globalRace, wave.current);
  const AccessRecord &record = history.recordOf(earlier);
  u64 address =
      4 * (firstDword + dword) + std::countr_zero(earlier & stampBytes);
  std::string both = strCat(
      "it ", use.kind == Kind::Load ? "reads" : "writes", " byte ",
      address - region->base, " of ", quote(region->name), ", which ",
      *record.instruction, " in ",
      visibility.dispatch.describe(record.workgroup), ", wave ", record.wave,
      ", ", record.instruction->memory.kind == Kind::Load ? "read" : "wrote");
  if (record.workgroup == visibility.workgroup())
    failCheck("stale scalar load: ", both,
              "; the scalar cache does not see vector stores");
  failCheck("race between workgroups: ", both, "; ",
            visibility.whyUnordered(wave, earlier));
}

} // namespace kernelgen::emu

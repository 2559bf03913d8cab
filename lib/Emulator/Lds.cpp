//===- Lds.cpp - A workgroup's shared memory, and races in it -------------===//

#include "Lds.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen::emu {

/// Bounds the memory of a long-running workgroup. Forgetting can hide a race
/// across that one moment, but cannot invent one.
constexpr size_t maxRecords = size_t{1} << 20;

void Lds::reset(u32 bytes) {
  size = bytes;
  dwords.assign((bytes + 3) / 4, poison);
  forgetHistory();
}

void Lds::forgetHistory() {
  history.assign(dwords.size(), {});
  // Stamp 0 names a record that comes before everything.
  records.assign(1, {});
}

LdsAccess::LdsAccess(Wave &wave, Counter counter, bool isAtomic)
    : wave(wave), counter(counter), size(wave.lds->size) {
  Lds &lds = *wave.lds;
  if (lds.records.size() == maxRecords)
    lds.forgetHistory();
  stamp = lds.records.size() << Lds::recordShift | wave.id << Lds::waveShift;
  lds.records.push_back(
      {wave.current, wave.scoreboard.issue(counter), counter, isAtomic});
  data = reinterpret_cast<std::byte *>(lds.dwords.data());
  history = lds.history.data();
  records = lds.records.data();
}

bool LdsAccess::repeatsStore(Stamp earlier, u32 address, const std::byte *from,
                             u32 bytes) const {
  return counter == Counter::Ds &&
         records[earlier >> Lds::recordShift].counter == Counter::Ds &&
         std::memcmp(data + address, from, bytes) == 0;
}

void LdsAccess::conflict(Stamp earlier, u32 address, Stamp now) const {
  const Lds::Record &theirs = records[earlier >> Lds::recordShift];
  const Lds::Record &ours = records[now >> Lds::recordShift];
  if (!(earlier & now & Lds::byteBits) || &theirs == &ours ||
      (theirs.isAtomic && ours.isAtomic))
    return;
  unsigned other = (earlier & Lds::waveBits) >> Lds::waveShift;
  if (other == wave.id)
    failCheck("missing wait: it uses LDS address ", Hex{address},
              ", but no wait has covered ", *theirs.instruction,
              ", which uses it too");
  failCheck("LDS race: it uses LDS address ", Hex{address}, ", as does ",
            *theirs.instruction, " in wave ", other,
            "; that wave must wait for it, and then both must pass a barrier");
}

void LdsAccess::overrun(u32 address, u32 bytes) const {
  failCheck("LDS overrun: it uses ", bytes, " bytes at LDS address ",
            Hex{address}, ", but the workgroup has ", size, " bytes");
}

} // namespace kernelgen::emu

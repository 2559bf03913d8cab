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
  for (auto *stamps : {&writes, &reads, &otherReads})
    stamps->assign(dwords.size(), 0);
  // Stamp 0 names a record that comes before everything.
  records.assign(1, {});
}

LdsAccess::LdsAccess(Wave &wave, Counter counter, bool isAtomic) : wave(wave) {
  Lds &lds = *wave.lds;
  if (lds.records.size() == maxRecords)
    lds.forgetHistory();
  u64 sequence = wave.scoreboard.issue(counter);
  stamp = lds.records.size() << Lds::recordShift | wave.id << Lds::waveShift;
  lds.records.push_back({wave.current, sequence, wave.id, counter, isAtomic});

  Progress &own = wave.synchronised[wave.id] = wave.scoreboard.retired();
  if (counter == Counter::Ds || counter == Counter::Tensor)
    own[unsigned(counter)] = sequence;
  finished = wave.synchronised.data();

  size = lds.size;
  data = reinterpret_cast<std::byte *>(lds.dwords.data());
  writes = lds.writes.data();
  reads = lds.reads.data();
  otherReads = lds.otherReads.data();
  records = lds.records.data();
}

/// Calls `visit` with each dword's index, and the stamp of this access to it.
template <typename Visit>
void LdsAccess::forEachDword(u32 address, u32 bytes, Visit visit) {
  if (u64{address} + bytes > size)
    failCheck("LDS overrun: it uses ", bytes, " bytes at LDS address ",
              Hex{address}, ", but the workgroup has ", size, " bytes");
  for (u32 end = address + bytes; address < end;) {
    u32 count = std::min(4 - address % 4, end - address);
    visit(address / 4, stamp | lowBits(count) << address % 4);
    address += count;
  }
}

/// The lanes of one instruction may each touch a part of the same dword.
void LdsAccess::remember(Stamp &last, Stamp now) {
  last = (last ^ now) & ~Lds::byteBits ? now : last | now;
}

bool LdsAccess::conflicts(Stamp earlier, Stamp now) const {
  const Lds::Record &theirs = recordOf(earlier), &ours = recordOf(now);
  return !isOrdered(earlier) && earlier & now & Lds::byteBits &&
         &theirs != &ours && !(theirs.isAtomic && ours.isAtomic);
}

const std::byte *LdsAccess::read(u32 address, u32 bytes) {
  forEachDword(address, bytes, [&](u32 dword, Stamp now) {
    if (conflicts(writes[dword], now))
      report(writes[dword], std::max(address, 4 * dword));
    if ((reads[dword] ^ now) & Lds::waveBits)
      otherReads[dword] = reads[dword];
    remember(reads[dword], now);
  });
  return data + address;
}

void LdsAccess::write(u32 address, const std::byte *from, u32 bytes) {
  // Waves may store the same value to one place; compilers rely on that.
  auto repeats = [&](Stamp earlier) {
    return recordOf(earlier).counter == Counter::Ds &&
           recordOf(stamp).counter == Counter::Ds &&
           std::memcmp(data + address, from, bytes) == 0;
  };
  forEachDword(address, bytes, [&](u32 dword, Stamp now) {
    if (conflicts(writes[dword], now) && !repeats(writes[dword]))
      report(writes[dword], std::max(address, 4 * dword));
    for (Stamp earlier : {reads[dword], otherReads[dword]})
      if (conflicts(earlier, now) && !toleratesLateRead(earlier))
        report(earlier, std::max(address, 4 * dword));
    remember(writes[dword], now);
  });
  std::memcpy(data + address, from, bytes);
}

/// If this wave has seen an LDS instruction of its own finish since a barrier,
/// then in a single queue so have all that were issued before the barrier.
bool LdsAccess::toleratesLateRead(Stamp earlier) {
  constexpr auto ds = unsigned(Counter::Ds);
  const Lds::Record &theirs = recordOf(earlier);
  const std::vector<u64> &issued = wave.ldsIssuedAtBarrier;
  if (!wave.liberties || theirs.counter != Counter::Ds ||
      theirs.wave == wave.id || theirs.sequence > issued[theirs.wave] ||
      wave.scoreboard.retired()[ds] <= issued[wave.id])
    return false;
  wave.liberties->note(liberty::lateRead, wave.current);
  return true;
}

void LdsAccess::report(Stamp earlier, u32 address) const {
  const Lds::Record &theirs = recordOf(earlier);
  if (theirs.wave == recordOf(stamp).wave)
    failCheck("missing wait: it uses LDS address ", Hex{address},
              ", but no wait has covered ", *theirs.instruction,
              ", which uses it too");
  if (wave.liberties && wave.liberties->allowsRaces)
    return wave.liberties->note(liberty::race, wave.current);
  failCheck("LDS race: it uses LDS address ", Hex{address}, ", as does ",
            *theirs.instruction, " in wave ", theirs.wave,
            "; that wave must wait for it, and then both must pass a barrier");
}

} // namespace kernelgen::emu

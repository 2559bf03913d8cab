//===- Lds.h - A workgroup's shared memory, and races in it -----*- C++ -*-===//
//
// Each dword remembers its last write, and its last reads by two different
// waves. A new access that conflicts with one of those must come after it.
// Within a wave that takes a wait, unless the two pass through one in-order
// queue. Between waves it takes a wait and then a barrier. So a race is found
// whichever wave happens to run first.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_LDS_H
#define KERNELGEN_LIB_EMULATOR_LDS_H

#include "Wave.h"

#include <cstring>

namespace kernelgen::emu {

class Lds {
public:
  void reset(u32 bytes);

private:
  friend class LdsAccess;

  /// An index into `records`, five bits of wave id, and a mask of four bytes.
  using Stamp = u32;
  static constexpr Stamp byteBits = 0xF, waveBits = 0x1F0;
  static constexpr unsigned waveShift = 4, recordShift = 9;

  struct Record {
    const Instruction *instruction = nullptr;
    u64 sequence = 0;
    Counter counter = Counter::Ds;
    bool isAtomic = false;
  };
  struct History {
    Stamp write = 0;
    Stamp read = 0;
    Stamp otherRead = 0;
  };

  void forgetHistory();

  u32 size = 0;
  std::vector<u32> dwords;
  std::vector<History> history;
  std::vector<Record> records;
};

/// All that the current instruction of a wave does to LDS. Creating it issues
/// an operation on `counter`.
class LdsAccess {
public:
  LdsAccess(Wave &wave, Counter counter, bool isAtomic = false);

  const std::byte *read(u32 address, u32 bytes) {
    forEachDword(address, bytes, [&](Lds::History &past, u32 at, Stamp now) {
      requireAfter(past.write, lastWrite, at, now);
      past.otherRead =
          (past.read ^ now) & Lds::waveBits ? past.read : past.otherRead;
      past.read = merge(past.read, now);
    });
    return data + address;
  }

  void write(u32 address, const std::byte *from, u32 bytes) {
    forEachDword(address, bytes, [&](Lds::History &past, u32 at, Stamp now) {
      if (past.write != lastWrite) {
        if (isOrdered(past.write))
          lastWrite = past.write;
        else if (!repeatsStore(past.write, address, from, bytes))
          conflict(past.write, at, now);
      }
      requireAfter(past.read, lastRead, at, now);
      requireAfter(past.otherRead, lastOtherRead, at, now);
      past.write = merge(past.write, now);
    });
    std::memcpy(data + address, from, bytes);
  }

private:
  using Stamp = Lds::Stamp;

  template <typename Visit>
  [[gnu::always_inline]] void forEachDword(u32 address, u32 bytes,
                                           Visit visit) {
    if (u64{address} + bytes > size)
      overrun(address, bytes);
    Lds::History *past = history + address / 4;
    if ((address | bytes) % 4 == 0) {
      for (u32 i = 0; i < bytes / 4; ++i)
        visit(past[i], address + 4 * i, stamp | Lds::byteBits);
      return;
    }
    for (u32 end = address + bytes; address < end; ++past) {
      u32 count = std::min(4 - address % 4, end - address);
      visit(*past, address, stamp | lowBits(count) << address % 4);
      address += count;
    }
  }

  /// The lanes of one instruction may each touch a part of the same dword.
  static Stamp merge(Stamp before, Stamp now) {
    return (before ^ now) & ~Lds::byteBits ? now : before | now;
  }

  bool isOrdered(Stamp earlier) const {
    const Lds::Record &record = records[earlier >> Lds::recordShift];
    unsigned other = (earlier & Lds::waveBits) >> Lds::waveShift;
    auto index = unsigned(record.counter);
    if (other != wave.id)
      return record.sequence <= wave.synchronised[other][index];
    bool inOrder = counter == Counter::Ds || counter == Counter::Tensor;
    return (inOrder && record.counter == counter) ||
           record.sequence <= wave.scoreboard.retired()[index];
  }

  /// `known` spares the look-up when neighbouring dwords share their history.
  void requireAfter(Stamp earlier, Stamp &known, u32 address, Stamp now) const {
    if (earlier == known)
      return;
    if (isOrdered(earlier))
      known = earlier;
    else
      conflict(earlier, address, now);
  }

  /// Waves may store the same value to one place; compilers rely on that.
  bool repeatsStore(Stamp earlier, u32 address, const std::byte *from,
                    u32 bytes) const;
  /// Faults, unless the two unordered accesses are harmless together.
  void conflict(Stamp earlier, u32 address, Stamp now) const;
  [[noreturn]] void overrun(u32 address, u32 bytes) const;

  const Wave &wave;
  Counter counter;
  u32 size;
  std::byte *data;
  Lds::History *history;
  const Lds::Record *records;
  Stamp stamp;
  Stamp lastWrite = 0;
  Stamp lastRead = 0;
  Stamp lastOtherRead = 0;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_LDS_H

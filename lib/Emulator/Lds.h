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
    unsigned wave = 0;
    Counter counter = Counter::Ds;
    bool isAtomic = false;
  };

  void forgetHistory();

  u32 size = 0;
  std::vector<u32> dwords;
  std::vector<Stamp> writes, reads, otherReads;
  std::vector<Record> records;
};

/// All that the current instruction of a wave does to LDS. Creating it issues
/// an operation on `counter`.
class LdsAccess {
public:
  LdsAccess(Wave &wave, Counter counter, bool isAtomic = false);

  const std::byte *read(u32 address, u32 bytes);
  void write(u32 address, const std::byte *from, u32 bytes);

  /// These two do the same, but are quick in the usual case: whole dwords that
  /// share a history, and no conflict.
  template <unsigned Bytes>
  [[gnu::always_inline]] const std::byte *read(u32 address) {
    if constexpr (Bytes % 4 == 0) {
      constexpr unsigned count = Bytes / 4;
      if (u32 first = address / 4;
          isPlain<Bytes>(address) && isSettled<count>(writes + first)) {
        using Stamps = Stamp __attribute__((ext_vector_type(count)));
        Stamps last{}, other{}, now = stamp | Lds::byteBits;
        std::memcpy(&last, reads + first, Bytes);
        std::memcpy(&other, otherReads + first, Bytes);
        other = ((last ^ now) & Lds::waveBits) != 0 ? last : other;
        std::memcpy(otherReads + first, &other, Bytes);
        std::memcpy(reads + first, &now, Bytes);
        return data + address;
      }
    }
    return read(address, Bytes);
  }

  template <unsigned Bytes>
  [[gnu::always_inline]] void write(u32 address, const std::byte *from) {
    if constexpr (Bytes % 4 == 0) {
      constexpr unsigned count = Bytes / 4;
      if (u32 first = address / 4; isPlain<Bytes>(address) &&
                                   isSettled<count>(writes + first) &&
                                   isSettled<count>(reads + first) &&
                                   isSettled<count>(otherReads + first)) {
        std::fill_n(writes + first, count, stamp | Lds::byteBits);
        std::memcpy(data + address, from, Bytes);
        return;
      }
    }
    write(address, from, Bytes);
  }

private:
  using Stamp = Lds::Stamp;

  template <unsigned Bytes>
  bool isPlain(u32 address) const {
    return address % 4 == 0 && u64{address} + Bytes <= size;
  }

  /// Whether the stamps are all one, and come before this access.
  template <unsigned Count>
  bool isSettled(const Stamp *stamps) const {
    Stamp differences = 0;
    for (unsigned i = 1; i < Count; ++i)
      differences |= stamps[i] ^ stamps[0];
    return !differences && isOrdered(stamps[0]);
  }

  const Lds::Record &recordOf(Stamp of) const {
    return records[of >> Lds::recordShift];
  }

  bool isOrdered(Stamp earlier) const {
    const Lds::Record &record = recordOf(earlier);
    return record.sequence <= finished[record.wave][unsigned(record.counter)];
  }

  template <typename Visit>
  void forEachDword(u32 address, u32 bytes, Visit visit);
  static void remember(Stamp &last, Stamp now);
  bool conflicts(Stamp earlier, Stamp now) const;
  bool toleratesLateRead(Stamp earlier);
  /// Returns only if the race is allowed.
  void report(Stamp earlier, u32 address) const;

  Wave &wave;
  u32 size;
  std::byte *data;
  Stamp *writes, *reads, *otherReads;
  const Lds::Record *records;
  /// For each wave, the operations that come before this one.
  const Progress *finished;
  Stamp stamp;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_LDS_H

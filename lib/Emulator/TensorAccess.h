//===- TensorAccess.h - Races between workgroups ----------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_TENSORACCESS_H
#define KERNELGEN_LIB_EMULATOR_TENSORACCESS_H

#include "Visibility.h"

namespace kernelgen::emu {

/// All that the current instruction of a wave does to tensors. Create it before
/// the instruction is issued on its counter, or touches memory. Each address
/// must lie in the region that the wave's AddressSpace found last.
class TensorAccess {
public:
  explicit TensorAccess(Wave &wave);

  /// Whether reads of that region need to be reported here.
  bool watchesReads() {
    const Region &found = wave.memory->recentRegion();
    return found.writable && (history.of(found).wantsRead() || isAtomic);
  }
  void read(u64 address, u32 bytes);
  /// Call this before the bytes change.
  void write(u64 address, const std::byte *from, u32 bytes);
  /// Call this after an atomic has replaced `old`.
  void update(u64 address, u32 bytes, u64 old);

  /// The same, but quick in the usual case: nothing else has been there.
  template <unsigned Bytes>
  [[gnu::always_inline]] void write(u64 address, const std::byte *from) {
    constexpr unsigned count = (Bytes + 3) / 4;
    if (&wave.memory->recentRegion() == region && !isAtomic &&
        address % std::min(Bytes, 4U) == 0) {
      u64 first = address / 4 - firstDword;
      Stamp old = 0;
      for (unsigned i = 0; i < count; ++i)
        old |= shadow.writes[first + i].load(std::memory_order_relaxed);
      bool isNew = !old || (Bytes < 4 && (old & ~stampBytes) == stamp);
      if (isNew && !tensor->isRead.load(std::memory_order_relaxed)) {
        Stamp now = old | stamp | lowBits(std::min(Bytes, 4U)) << address % 4;
        for (unsigned i = 0; i < count; ++i)
          shadow.writes[first + i].store(now, std::memory_order_release);
        return;
      }
    }
    write(address, from, Bytes);
  }

private:
  /// Calls `visit` with each dword's index, and the stamp of this access to it.
  template <typename Visit>
  void forEachDword(u64 address, u32 bytes, Visit visit);
  void enter();
  /// Whether the earlier access touched other bytes, or comes before this one.
  bool isOrdered(Stamp earlier, Stamp now) {
    return !(earlier & now & stampBytes) || (earlier ^ cleared) <= stampBytes ||
           isOrderedSlowly(earlier);
  }
  bool isOrderedSlowly(Stamp earlier);
  bool areBothAtomic(Stamp earlier) const;
  void overwrite(u64 dword, Stamp now, bool isSameValue);
  void learnFrom(u64 dword);
  void countOn(u64 address, u32 bytes, u64 old);
  /// Returns only if the race is allowed.
  void report(Stamp earlier, u64 dword) const;

  Wave &wave;
  Visibility &visibility;
  History &history;
  const MemoryUse &use;
  /// It may be one, in a kernel where that could matter.
  bool isAtomic;
  u64 sequence;
  Stamp stamp = 0;
  /// An access that is known to come before this one.
  Stamp cleared = 0;

  const Region *region = nullptr;
  TensorHistory *tensor = nullptr;
  Shadow shadow;
  u64 firstDword = 0;

  bool hasPolled = false;
  Knowledge released = 0, learnt = 0;
  /// The last set that was added to `released`, and the result.
  Knowledge joined = 0, joinResult = 0;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_TENSORACCESS_H

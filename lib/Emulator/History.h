//===- History.h - What a launch has done to its tensors --------*- C++ -*-===//
//
// Each dword remembers its last write and one other access. Forgetting the
// others can hide a race, but cannot invent one.
//
// A workgroup numbers its releases, and an access belongs to the first that
// covers it. What a wave has learnt through atomics is a set of releases.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_HISTORY_H
#define KERNELGEN_LIB_EMULATOR_HISTORY_H

#include "Instruction.h"
#include "Memory.h"

#include <atomic>
#include <mutex>
#include <unordered_map>

namespace kernelgen::emu {

/// An index of an AccessRecord, and a mask of four bytes. 0 is no access.
using Stamp = u32;
constexpr Stamp stampBytes = 0xF;
constexpr unsigned stampShift = 4;

/// One instruction, as one wave executed it once.
struct AccessRecord {
  const Instruction *instruction;
  u64 workgroup;
  u32 wave;
  /// 0 while none covers it.
  std::atomic<u32> release;
};

/// Names a set of releases. 0 is the empty one.
using Knowledge = u32;

/// Only the workgroup whose turn it is may use this.
class Releases {
public:
  /// For each workgroup, the number of its latest release in a set.
  using Latest = std::unordered_map<u64, u32>;

  Knowledge single(u64 workgroup, u32 number);
  Knowledge join(Knowledge a, Knowledge b);
  Latest list(Knowledge knowledge) const;

private:
  /// One release, or else the union of two sets.
  struct Node {
    u64 workgroup = 0;
    u32 number = 0;
    Knowledge a = 0, b = 0;
  };

  std::vector<Node> nodes{1};
};

/// Arrays with an entry for each dword of a tensor.
struct Shadow {
  std::atomic<Stamp> *writes = nullptr, *reads = nullptr;
  /// What an atomic read of the dword learns.
  Knowledge *carried = nullptr;
};

class TensorHistory {
public:
  /// Whether to remember a wave's next read. Most tensors are never written,
  /// so only the first few reads that come before any write are worth it.
  bool wantsRead() {
    if (isWritten.load(std::memory_order_relaxed))
      return true;
    return earlyReads.load(std::memory_order_relaxed) < maxEarlyReads &&
           earlyReads.fetch_add(1, std::memory_order_relaxed) < maxEarlyReads;
  }
  const Shadow &shadowOf(const Region &region);

  /// Whether `Shadow::reads` holds anything, and whether the launch wrote here.
  std::atomic<bool> isRead = false, isWritten = false;

private:
  static constexpr unsigned maxEarlyReads = 32;

  std::atomic<unsigned> earlyReads = 0;
  std::once_flag mapped;
  Pages pages;
  Shadow shadow;
};

/// A dword that workgroups count on, with one lane's adds that return a value.
struct SharedCounter {
  const Instruction *firstAdd = nullptr;
  /// What that add found.
  u64 start = 0;
  std::span<const std::byte> bytes;
  /// The launch itself gave it that value, so no caller will again.
  bool isSetUp = false;
};

class History {
public:
  explicit History(std::span<const Region> regions);

  TensorHistory &of(const Region &region) {
    return tensors[&region - regions.data()];
  }

  /// Returns a stamp with no bytes, or 0 if there is no room for more.
  Stamp add(const Instruction *instruction, u64 workgroup, unsigned wave);
  AccessRecord &recordOf(Stamp stamp) const {
    return reinterpret_cast<AccessRecord *>(records.get())[stamp >> stampShift];
  }

  Releases releases;
  /// By address. Only the workgroup whose turn it is may use this.
  std::map<u64, SharedCounter> counters;

private:
  std::span<const Region> regions;
  std::vector<TensorHistory> tensors;
  Pages records;
  std::atomic<u64> recordCount = 1;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_HISTORY_H

//===- Visibility.h - What a workgroup publishes and may see ----*- C++ -*-===//
//
// Data passes from one workgroup to another in four steps:
//
// 1. The write reaches memory that the whole device shares. That takes a wait,
//    and first a write-back where each die has an L2.
// 2. A wave that knows this makes an atomic write, which is a release.
// 3. A wave of the other workgroup reads that with an atomic, and waits for it.
// 4. It invalidates its caches, or reads past them.
//
// Barriers hand each of these on to the other waves.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_VISIBILITY_H
#define KERNELGEN_LIB_EMULATOR_VISIBILITY_H

#include "Coherence.h"
#include "History.h"
#include "Turns.h"
#include "Wave.h"

#include <unordered_set>

namespace kernelgen::emu {

struct Dispatch;

class Visibility {
public:
  Visibility(const Dispatch &dispatch, unsigned waves, bool isOnOneCu);

  /// Forgets the previous workgroup.
  void reset(Turn turn);
  u64 workgroup() const { return turn.workgroup; }

  void apply(const Wave &wave, const CacheOperation &operation);
  /// The wave signals the barrier, or ends.
  void arrive(const Wave &wave);
  void completeBarrier();
  void passBarrier(const Wave &wave);

  /// Whether it has long read the same values with atomics, and done nothing
  /// else to any tensor.
  bool isWaiting() const { return repeatedPolls >= maxPolls; }
  /// The latest such read.
  const Instruction *poll() const { return lastPoll; }
  /// Starts to count anew, after other workgroups have run.
  void resume();
  bool hasWorkedSinceResuming() const { return hasWorked; }

private:
  friend class TensorAccess;

  static constexpr unsigned maxPolls = 256;

  /// What waves know of one wave's operations.
  struct Progresses {
    Progress finished{};
    /// Those that are in the device's memory, even if a cache took them first.
    Progress writtenBack{};
  };

  /// What a wave knows, and what a barrier hands on.
  struct View {
    std::vector<Progresses> waves;
    /// Those that each wave had issued, or had finished if a write-back from
    /// another wave might overtake them.
    std::vector<Progress> ahead;
    /// The releases that it has seen, and those seen before each cache was last
    /// invalidated.
    Knowledge seen = 0, outer = 0, inner = 0, scalar = 0;
  };

  /// An operation in flight, and what its end brings.
  template <typename Effect>
  struct Pending {
    Counter counter;
    u64 sequence;
    Effect effect;
  };

  struct WaveState {
    View view;
    std::vector<Pending<Knowledge>> reads;
    std::vector<Pending<std::vector<Progress>>> writeBacks;
    /// Its accesses that no release covers, oldest first: for each counter,
    /// those that need no write-back and those that do.
    std::array<std::array<std::deque<Pending<Stamp>>, 2>, counterCount>
        unreleased;
  };

  // For TensorAccess.
  void awaitTurn();
  void noteAccess(const Wave &wave, Stamp stamp, u64 sequence);
  /// Returns what an atomic write by the wave passes on.
  Knowledge release(const Wave &wave);
  void learn(const Wave &wave, u64 sequence, Knowledge knowledge);
  void notePoll(Wave &wave, u64 address);
  void noteWork();
  /// Why the wave's current instruction is not ordered after that access of
  /// another workgroup; empty if it is.
  std::string_view whyUnordered(const Wave &wave, Stamp earlier);

  /// Takes in the operations that waits have covered.
  View &settle(const Wave &wave);
  void merge(View &into, const View &from);
  bool knows(Knowledge knowledge, const AccessRecord &record);

  const Dispatch &dispatch;
  const Architecture &arch;
  History &history;
  bool isOnOneCu;
  /// A kernel that reads nothing atomically can order nothing.
  bool canOrder;

  Turn turn;
  bool hasTurn = false;
  bool hasInvalidatedScalars = false;
  std::vector<WaveState> waves;
  View arriving, published;
  u32 releaseCount = 0;
  Knowledge latestRelease = 0;
  /// Atomic writes of others that its own atomic loads have returned.
  std::unordered_set<Stamp> writesSeen;
  std::unordered_map<Knowledge, Releases::Latest> listed;

  std::unordered_set<u64> polled;
  unsigned repeatedPolls = 0;
  const Instruction *lastPoll = nullptr;
  bool hasWorked = false;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_VISIBILITY_H

//===- Turns.h - The order in which workgroups run --------------*- C++ -*-===//
//
// Workgroups start in a shuffled order, on several host threads. But one may
// use an atomic only when all that started before it have stopped. Any launch
// without a race so goes as if one workgroup ran at a time.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_TURNS_H
#define KERNELGEN_LIB_EMULATOR_TURNS_H

#include "Bits.h"

#include <condition_variable>
#include <mutex>
#include <optional>
#include <set>

namespace kernelgen::emu {

struct Turn {
  /// The place in the order.
  u64 number = 0;
  /// The place in the grid, counting along x first.
  u64 workgroup = 0;
};

class Turns {
public:
  Turns(u64 workgroups, u64 seed);

  /// Empty when no workgroup is left to start.
  std::optional<Turn> start();
  /// Blocks until every earlier turn has stopped.
  void await(Turn turn);
  void stop(Turn turn);

  /// Starts the remaining workgroups in the grid's order, as hardware does.
  void stopShuffling();
  void cancel();

private:
  u64 shuffled(u64 number) const;

  std::mutex mutex;
  std::condition_variable stopped;
  u64 count, stride, offset;
  u64 next = 0;
  bool isCancelled = false;
  std::set<u64> running;
  /// Once shuffling has stopped: those that had started, and the next to try.
  std::set<u64> started;
  std::optional<u64> nextInGrid;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_TURNS_H

//===- Partials.h - Results that several teams bring together ---*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_PARTIALS_H
#define KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_PARTIALS_H

#include "kernelgen/Kit/OnlineSoftmax.h"
#include "kernelgen/Kit/Schedule.h"

namespace kernelgen {

/// The workspace of one column of teams. Neighbouring teams each bring a part
/// of an item. The parts merge in a tree, whose shape follows from their number
/// alone; at each node the last to arrive does the work, so none waits.
class Partials {
public:
  /// An item usually has `usualRows`.
  Partials(KernelBuilder &k, const Expr &mostTeams, int64_t columns,
           TileSize tile, int64_t usualRows, Val column);

  /// The part of an item that the team `first` starts.
  void save(Val team, Val first, Val rows,
            const OnlineSoftmax::Partial &part) const;

  /// For each of the `count` teams from `first` on, once it has saved its part.
  /// In one of them, `finish(row, all)` gets all rows, some at a time.
  void merge(Val team, Val first, Val count, Val rows,
             llvm::function_ref<void(Val, const OnlineSoftmax::Partial &)>
                 finish) const;

private:
  /// A node's result replaces the values of its first part, each of which one
  /// thread reads and writes. Peaks and sums have more readers, so levels take
  /// two places for them in turn.
  struct Slots {
    Memory statistics, values;
  };
  /// `rows` from the slot of that rank on, among the parts of an item.
  Slots slotsFrom(Val first, Val rank, Val level, Val rows) const;
  static void store(const Slots &slots, Val row,
                    const OnlineSoftmax::Partial &part);
  OnlineSoftmax::Partial load(const Slots &slots, Val row, Val exists) const;

  KernelBuilder &k;
  int64_t columns;
  TileSize tile;
  Val column;
  Tensor counters, statistics, values;
  Val teamCount;
  /// Of the rows that are merged together.
  Layout layout;
  /// How many parts are loaded together, and the logarithm of how many meet at
  /// a node.
  int64_t batch, levelBits;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_PARTIALS_H

//===- WorkItems.h - Which workgroup takes which tile -----------*- C++ -*-===//

#ifndef KERNELGEN_KIT_WORKITEMS_H
#define KERNELGEN_KIT_WORKITEMS_H

#include "kernelgen/Builder/KernelBuilder.h"
#include "kernelgen/Kit/Schedule.h"

namespace kernelgen {

/// Sets the grid, and calls `body` with each of this workgroup's items, of
/// `count` in all.
void forEachItem(KernelBuilder &k, const Schedule &schedule,
                 const Expr &maxCount, Val count,
                 llvm::function_ref<void(Val)> body);

/// The same, with values that `body` carries from each item to the next. With
/// `inPairs`, a persistent workgroup that gets several takes two neighbours at
/// a time.
Vals forEachItem(KernelBuilder &k, const Schedule &schedule,
                 const Expr &maxCount, Val count, const Vals &inits,
                 llvm::function_ref<Vals(Val, const Vals &)> body,
                 bool inPairs);

/// Beside a producer, has a unit keep registers for all of its persistent
/// workgroups.
void reserveForPersistent(KernelBuilder &k, const Schedule &schedule);

/// The GPU deals workgroups to its dies in turn. This undoes that, so that each
/// die gets a run of neighbouring items for its L2.
Val groupByDie(KernelBuilder &k, Val item, Val count);

/// The row and column of an item, where items walk down `band` rows before they
/// move right.
std::pair<Val, Val> walkInBands(Val item, Val rows, Val cols, int64_t band);

} // namespace kernelgen

#endif // KERNELGEN_KIT_WORKITEMS_H

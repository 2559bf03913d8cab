//===- TopK.h - The best few of each row ------------------------*- C++ -*-===//

#ifndef KERNELGEN_KIT_TOPK_H
#define KERNELGEN_KIT_TOPK_H

#include "kernelgen/Builder/Val.h"

namespace kernelgen {

/// An i32 that is ordered like the f32, with NaN below all numbers.
Val keyOf(Val number);
Val numberOf(Val key);
/// Lies below every key, that of NaN included.
inline constexpr int32_t noKey = -INT32_MAX;

struct TopK {
  /// A column for each place, best first.
  llvm::SmallVector<Val> ids;
  /// For each element, 1 if it is among them and else 0.
  Val isChosen;
};

/// The `count` greatest keys of each row; of equal ones, those with the least
/// ids. A row's ids are distinct, and from 0 up to 2^16.
TopK topK(Val keys, Val ids, int64_t count);

} // namespace kernelgen

#endif // KERNELGEN_KIT_TOPK_H

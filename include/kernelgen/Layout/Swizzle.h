//===- Swizzle.h - Arranging a tile in shared memory ------------*- C++ -*-===//
//
// Shared memory serves a group of lanes in one cycle only if they touch
// different banks. Rows of a power-of-two length all start in the same bank,
// so a swizzle moves them apart: by padding, or by permuting each row's
// columns. The best one is found by scoring candidates against the accesses
// that the kernel really makes.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LAYOUT_SWIZZLE_H
#define KERNELGEN_LAYOUT_SWIZZLE_H

#include "kernelgen/Layout/Layout.h"

#include <span>

namespace kernelgen {

/// Element (r, c) is stored at r * (cols + padding) + (c ^ flipsOf(r)).
struct Swizzle {
  int64_t padding = 0;
  /// The column bits that flip when bit i of the row is set.
  std::vector<int64_t> flips;

  int64_t flipsOf(int64_t row) const;
  int64_t offsetOf(Point position, int64_t cols) const {
    return position[Row] * (cols + padding) +
           (position[Col] ^ flipsOf(position[Row]));
  }
  /// The widest aligned run of columns that stays aligned and in one piece, up
  /// to `limit`.
  int64_t vectorWidth(int64_t limit) const;

  bool operator==(const Swizzle &) const = default;
};

/// The banks of a target's shared memory, each four bytes wide.
struct BankModel {
  unsigned banks = 32;
  /// The lanes of a 16-byte read that are served together, as the numbers whose
  /// XOR combinations give one group. If empty, and for every other access, a
  /// group is as many consecutive lanes as would fill the banks once.
  std::vector<unsigned> wideReadGroup;
};

struct SharedAccess {
  Layout layout;
  bool isRead = true;
};

struct SharedTile {
  Point shape;
  unsigned elementBytes = 0;
  std::vector<SharedAccess> accesses;
};

/// The cycles that a wave loses to conflicts over all of the tile's accesses.
int64_t countConflicts(const SharedTile &tile, const Swizzle &swizzle,
                       const BankModel &model);

/// The column flips with the fewest conflicts. They cost no memory.
Swizzle chooseFlips(const SharedTile &tile, const BankModel &model);

/// The padding with the fewest conflicts, for engines that write whole rows.
Swizzle choosePadding(const SharedTile &tile, const BankModel &model);

} // namespace kernelgen

#endif // KERNELGEN_LAYOUT_SWIZZLE_H

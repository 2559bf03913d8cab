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

/// Element (r, c) is stored at r * (cols + padding) + (c ^ flipsOf(r)). A tile
/// that is wider than `panel` is stored as tiles of that width, one after
/// another.
struct Swizzle {
  int64_t padding = 0;
  /// The column bits that flip when bit i of the row is set.
  std::vector<int64_t> flips;
  /// 0 for none.
  int64_t panel = 0;

  int64_t flipsOf(int64_t row) const;
  int64_t panelWidth(Point shape) const { return panel ? panel : shape[Col]; }
  int64_t offsetOf(Point position, Point shape) const;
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

/// An instruction in which each lane reads a run of a row, and lanes then trade
/// elements so that each ends up with a part of a column.
struct TransposingRead {
  /// The lane that a result comes from. For each bit of its number, `c` names a
  /// bit of the receiving lane, and `r` one of the receiving element. The
  /// receiving lane's lowest bits select within that lane's run.
  TileBits sourceLane;

  int64_t width() const;
  /// What each lane must read, so that the results have `layout` up to the
  /// order of registers, which `layout` is then changed to. Empty if none can.
  std::optional<Layout> readsFor(Layout &layout) const;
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

/// The widest pattern that NVIDIA's copy engine and matrix unit both know.
Swizzle choosePanels(Point shape, unsigned elementBytes);

} // namespace kernelgen

#endif // KERNELGEN_LAYOUT_SWIZZLE_H

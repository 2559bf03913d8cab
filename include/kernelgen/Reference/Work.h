//===- Work.h - What a call has to do ---------------------------*- C++ -*-===//

#ifndef KERNELGEN_REFERENCE_WORK_H
#define KERNELGEN_REFERENCE_WORK_H

#include "kernelgen/Operation/Format.h"

#include <array>
#include <cstdint>

namespace kernelgen {

struct KernelSpec;

/// The least that any kernel would have to do. Rates are made from these.
struct Work {
  /// Of matrix products, without padding or masked scores; 0 if there are none.
  double flops = 0;
  /// Each tensor once, without the weights of experts that no token chose.
  double bytes = 0;
  /// The width at which the matrix unit takes its operands.
  int operandBits = 16;
};

/// What a kernel's tiles make of that work. All 0 for a kernel without tiles.
struct TiledWork {
  /// Output tiles that hold any live row.
  int64_t tiles = 0;
  /// What the matrix unit executes, padding included.
  double flops = 0;
  /// What the tiles fetch, from a cache or from memory.
  double operandBytes = 0;
};

/// One launch of a call.
struct Stage {
  const KernelSpec *kernel = nullptr;
  /// Counts workgroups. Some may find no tile, or loop over several.
  std::array<int64_t, 3> grid{};
  /// Its bytes include the workspace regions that it is passed.
  Work work;
  TiledWork tiled;
};

/// A kernel's tile.
struct Tile {
  int64_t m = 0, n = 0, k = 0;
  /// Workgroups that share its K.
  int64_t split = 1;
};

/// Adds the product of [rows, depth] and [columns, depth].
void addProduct(Stage &stage, Tile tile, Format format, int64_t rows,
                int64_t columns, int64_t depth);

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_WORK_H

//===- Product.h - The main loop of GEMM and both MoE stages ----*- C++ -*-===//

#ifndef KERNELGEN_KIT_PRODUCT_H
#define KERNELGEN_KIT_PRODUCT_H

#include "kernelgen/Kit/Arithmetic.h"

#include "kernelgen/Builder/KernelBuilder.h"

namespace kernelgen {

/// A kernel that computes its output in tiles.
///
/// Where the schedule splits K, each workgroup leaves the sums of its part in
/// the workspace. The last of a tile's to arrive adds them, in a fixed order,
/// and does all that comes after the product.
class ProductBuilder : public KernelBuilder {
public:
  /// Loads a tile's row numbers, as a column of that layout.
  using Indices = std::function<Val(const Layout &)>;

  /// Unless 0, a view holds only `cols` of a matrix's columns. The next ones
  /// lie `rows` further down.
  struct Panels {
    int64_t cols = 0, rows = 0;
  };

  /// One side of a product: rows of a view, from an origin or by index.
  struct Rows {
    Memory view;
    /// Those that change along K. Weights in blocks have one row of them.
    std::optional<Memory> scales;
    Val first;
    /// Only the left operand may have these.
    Indices indices;
    /// If set, only so many rows of the result are wanted.
    std::optional<Val> wanted;
    /// Whether all of the tile's rows exist.
    bool inside = false;
    /// Whether no other tile is expected to need them.
    bool readOnce = false;
    Panels panels, scalePanels;
    /// Zero points, which lie as the scales do.
    std::optional<Memory> zeros;
  };

  ProductBuilder(const Site &site, const Schedule &schedule, ProductKind kind);

  /// How many parts the tile of a lone matrix is cut into. A block's weights
  /// share a scale, and second sums take turns.
  static int64_t partsOf(const Schedule &schedule,
                         const Arithmetic &arithmetic) {
    return arithmetic.sumsTwice && schedule.tile.n > 128 ? 2 : 1;
  }

  /// The shape of one matrix's tile of the output, and its layout.
  Point tileShape() const { return layout.shape(); }
  const Layout &tileLayout() const { return layout; }

  /// Calls `body` with the first row and column of each of this workgroup's
  /// tiles.
  /// `rowTiles` may be fewer than the `maxRowTiles` that are launched.
  void forEachTile(const Expr &maxRowTiles, Val rowTiles, int64_t cols,
                   llvm::function_ref<void(Val, Val)> body);

  /// The same for a kernel that adds up the row tiles. A workgroup keeps to one
  /// column of tiles, and the last to be done with it calls `finishColumn`.
  /// That must add the parts of a split too: `product` gives only this one's
  /// sums.
  void forEachTileOfColumn(const Expr &maxRowTiles, Val rowTiles, int64_t cols,
                           llvm::function_ref<void(Val, Val)> body,
                           llvm::function_ref<void(Val)> finishColumn);
  Val partOfDepth() const { return part; }

  /// Calls `finish` with a * b^T over `depth` columns, in f32, for each b of
  /// `weights`. Scales that span whole rows are left for it to apply.
  void product(const Rows &a, llvm::ArrayRef<Rows> weights, int64_t depth,
               llvm::function_ref<void(Vals)> finish);

  const Arithmetic arithmetic;

private:
  Vals sumOverDepth(const Rows &a, llvm::ArrayRef<Rows> weights, int64_t depth);
  Vals addStep(llvm::ArrayRef<Memory> tiles, Vals sums, const Vals &blockScales,
               std::optional<Val> rows);
  Vals addParts(size_t count);
  Memory partialSums(Val part, size_t matrix) const;

  Schedule schedule;
  int64_t matrices;
  Layout layout;
  /// With a split: the parts' sums, each tile's count of those that have
  /// arrived, and this tile's and part's numbers.
  std::optional<Tensor> partials, arrivals;
  Val tile, part;
};

} // namespace kernelgen

#endif // KERNELGEN_KIT_PRODUCT_H

//===- Product.h - The main loop of GEMM and both MoE stages ----*- C++ -*-===//

#ifndef KERNELGEN_LIB_KERNELS_PRODUCT_H
#define KERNELGEN_LIB_KERNELS_PRODUCT_H

#include "kernelgen/Builder/KernelBuilder.h"
#include "kernelgen/Kernels/Schedule.h"

namespace kernelgen {

/// A kernel that computes its output in tiles.
class ProductBuilder : public KernelBuilder {
public:
  /// One side of a product: rows of a view, from an origin or by index.
  struct Rows {
    Memory view;
    Val first;
    /// Whether all of the tile's rows exist.
    bool inside = false;
    /// Whether no other tile is expected to need them.
    bool readOnce = false;
  };

  ProductBuilder(mlir::ModuleOp module, llvm::StringRef name,
                 const Schedule &schedule, ProductKind kind);

  /// The shape of one matrix's tile of the output, and its layout.
  Point tileShape() const { return layout.shape(); }
  const Layout &tileLayout() const { return layout; }

  /// Calls `body` with the first row and column of each of this workgroup's
  /// tiles.
  /// `rowTiles` may be fewer than the `maxRowTiles` that are launched.
  void forEachTile(const Expr &maxRowTiles, Val rowTiles, int64_t cols,
                   llvm::function_ref<void(Val, Val)> body);

  /// a * b^T over `depth` columns, in f32, for each b of `weights`.
  Vals product(const Rows &a, llvm::ArrayRef<Rows> weights, int64_t depth);

private:
  Schedule schedule;
  Layout layout;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_KERNELS_PRODUCT_H

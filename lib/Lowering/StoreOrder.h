//===- StoreOrder.h - Finishing one store before the next -------*- C++ -*-===//

#ifndef KERNELGEN_LIB_LOWERING_STOREORDER_H
#define KERNELGEN_LIB_LOWERING_STOREORDER_H

#include "mlir/IR/Block.h"

namespace kernelgen {

/// Tile ops are lowered one at a time, so every intermediate tile is whole and
/// live at once. Where arithmetic ends in a run of stores, this reorders it to
/// finish one store's values before it starts on the next's.
void orderByStores(mlir::Block &block,
                   const llvm::DenseSet<mlir::Operation *> &stores);

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_STOREORDER_H

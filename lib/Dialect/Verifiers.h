//===- Verifiers.h - Checks that several ops share --------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_DIALECT_VERIFIERS_H
#define KERNELGEN_LIB_DIALECT_VERIFIERS_H

#include "kernelgen/Dialect/Dialect.h"

namespace kernelgen::kg {

/// Fails, and says which layout would have been right.
mlir::LogicalResult expectLayout(mlir::Operation *op, const llvm::Twine &what,
                                 const Layout &expected);

/// Checks that each thread holds the elements of the tile `part` that it needs
/// to repeat it over `whole`.
mlir::LogicalResult verifyBroadcasts(mlir::Operation *op, llvm::StringRef what,
                                     mlir::Type part, mlir::Type whole);

mlir::LogicalResult verifySameElement(mlir::Operation *op, mlir::Type a,
                                      mlir::Type b);

/// Of a fetch or a copy.
inline mlir::LogicalResult verifyCommon(mlir::Operation *op, bool isCommon) {
  auto kernel = op->getParentOfType<KernelOp>();
  if (isCommon && !(kernel && kernel.getPaired()))
    return op->emitOpError("can be common only in a paired kernel");
  return mlir::success();
}

} // namespace kernelgen::kg

#endif // KERNELGEN_LIB_DIALECT_VERIFIERS_H

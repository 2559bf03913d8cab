//===- Verifiers.h - Checks that several ops share --------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_DIALECT_VERIFIERS_H
#define KERNELGEN_LIB_DIALECT_VERIFIERS_H

#include "kernelgen/Dialect/Dialect.h"

namespace kernelgen::kg {

/// Checks that each thread holds the elements of the tile `part` that it needs
/// to repeat it over `whole`.
mlir::LogicalResult verifyBroadcasts(mlir::Operation *op, llvm::StringRef what,
                                     mlir::Type part, mlir::Type whole);

mlir::LogicalResult verifySameElement(mlir::Operation *op, mlir::Type a,
                                      mlir::Type b);

} // namespace kernelgen::kg

#endif // KERNELGEN_LIB_DIALECT_VERIFIERS_H

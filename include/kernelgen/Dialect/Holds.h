//===- Holds.h - Looking for an op among nested ones ------------*- C++ -*-===//

#ifndef KERNELGEN_DIALECT_HOLDS_H
#define KERNELGEN_DIALECT_HOLDS_H

#include "mlir/IR/Operation.h"

namespace kernelgen::kg {

/// Whether an op or a region is or holds one of `Ops`, at any depth.
template <typename... Ops, typename Scope>
bool holds(Scope *scope) {
  return scope
      ->walk([](mlir::Operation *op) {
        return llvm::isa<Ops...>(op) ? mlir::WalkResult::interrupt()
                                     : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

} // namespace kernelgen::kg

#endif // KERNELGEN_DIALECT_HOLDS_H

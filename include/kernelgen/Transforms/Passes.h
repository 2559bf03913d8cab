//===- Passes.h - Passes within the kg dialect ------------------*- C++ -*-===//

#ifndef KERNELGEN_TRANSFORMS_PASSES_H
#define KERNELGEN_TRANSFORMS_PASSES_H

#include "kernelgen/Dialect/Dialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

namespace kernelgen {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "kernelgen/Transforms/Passes.h.inc"

} // namespace kernelgen

#endif // KERNELGEN_TRANSFORMS_PASSES_H

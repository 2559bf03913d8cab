//===- CodeGenerator.h - From the LLVM dialect to a code object -*- C++ -*-===//

#ifndef KERNELGEN_LIB_DRIVER_CODEGENERATOR_H
#define KERNELGEN_LIB_DRIVER_CODEGENERATOR_H

#include "kernelgen/Driver/Compile.h"
#include "kernelgen/Lowering/Passes.h"
#include "kernelgen/Support/Error.h"

#include "mlir/IR/BuiltinOps.h"

namespace kernelgen {

/// A kernel does not fit its target's registers.
struct Spill : Error {
  explicit Spill(const std::string &what)
      : Error(ErrorKind::BadInput,
              what + ". Use a smaller tile or more waves") {}
};

struct GeneratedCode {
  /// A linked code object, or PTX.
  std::string codeObject;
  /// Empty unless the options ask for them.
  std::string llvmIr, assembly;
};

/// Runs LLVM and lld in this process. Any number of threads may call it.
GeneratedCode generateCode(mlir::ModuleOp source, const Target &target, Aim aim,
                           const CompileOptions &options);

} // namespace kernelgen

#endif // KERNELGEN_LIB_DRIVER_CODEGENERATOR_H

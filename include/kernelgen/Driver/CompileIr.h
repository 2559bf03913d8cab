//===- CompileIr.h - From LLVM IR to a code object --------------*- C++ -*-===//

#ifndef KERNELGEN_DRIVER_COMPILEIR_H
#define KERNELGEN_DRIVER_COMPILEIR_H

#include "kernelgen/Target/Target.h"

namespace kernelgen {

/// For an AMD target, with the workarounds that any kernel gets.
std::string compileLlvmIr(const std::string &text, const Target &target);

} // namespace kernelgen

#endif // KERNELGEN_DRIVER_COMPILEIR_H

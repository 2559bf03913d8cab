//===- Ptxas.h - NVIDIA's assembler, where it is installed ------*- C++ -*-===//

#ifndef KERNELGEN_LIB_DRIVER_PTXAS_H
#define KERNELGEN_LIB_DRIVER_PTXAS_H

#include "CodeGenerator.h"

namespace kernelgen {

/// A cubin, or nothing if there is no ptxas on the PATH. Throws if the kernel
/// would spill. `file` is for messages.
std::optional<std::string> assemblePtx(const std::string &ptx,
                                       const Target &target,
                                       const std::string &file);

} // namespace kernelgen

#endif // KERNELGEN_LIB_DRIVER_PTXAS_H

//===- HotLoop.h - Finds the main matrix loop -------------------*- C++ -*-===//

#ifndef KERNELGEN_CODEOBJECT_HOTLOOP_H
#define KERNELGEN_CODEOBJECT_HOTLOOP_H

#include "kernelgen/CodeObject/Disassembler.h"
#include "kernelgen/CodeObject/Summary.h"

namespace kernelgen {

std::optional<HotLoop> findHotLoop(std::span<const DecodedInstruction> code);

} // namespace kernelgen

#endif // KERNELGEN_CODEOBJECT_HOTLOOP_H

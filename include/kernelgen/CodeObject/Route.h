//===- Route.h - A likely way through a kernel ------------------*- C++ -*-===//

#ifndef KERNELGEN_CODEOBJECT_ROUTE_H
#define KERNELGEN_CODEOBJECT_ROUTE_H

#include "kernelgen/CodeObject/Disassembler.h"

namespace kernelgen {

/// Indices of instructions, in the order in which a wave meets them.
struct Route {
  /// The shortest ways to the hot loop and from it to the end that skip no
  /// block for want of active lanes.
  std::vector<size_t> before, after;
  /// One trip of the hot loop; without one, the whole kernel.
  std::vector<size_t> trip;
};

/// Without matrix instructions, the way with the most global accesses.
Route findRoute(std::span<const DecodedInstruction> code);

/// Of one instruction in one wave; 0 unless it is a matrix instruction.
uint64_t matrixFlopsOf(const DecodedInstruction &instruction);

} // namespace kernelgen

#endif // KERNELGEN_CODEOBJECT_ROUTE_H

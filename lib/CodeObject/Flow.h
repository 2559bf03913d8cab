//===- Flow.h - Where control may go after an instruction -------*- C++ -*-===//

#ifndef KERNELGEN_LIB_CODEOBJECT_FLOW_H
#define KERNELGEN_LIB_CODEOBJECT_FLOW_H

#include "kernelgen/CodeObject/Disassembler.h"
#include "kernelgen/Support/Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

#include <algorithm>

namespace kernelgen {

constexpr size_t noInstruction = SIZE_MAX;

/// Indices of instructions. Computed jumps lead nowhere.
struct Successors {
  size_t next = noInstruction;
  size_t target = noInstruction;
};

inline Successors successorsOf(std::span<const DecodedInstruction> code,
                               size_t at) {
  Successors result;
  if (at + 1 < code.size() &&
      !startsWithAny(code[at].mnemonic(), {"s_branch", "s_endpgm", "s_setpc",
                                           "s_set_pc", "s_add_pc"}))
    result.next = at + 1;
  if (std::optional<uint64_t> address = code[at].branchTarget) {
    auto target = std::ranges::lower_bound(code, *address, {},
                                           &DecodedInstruction::address);
    if (target != code.end() && target->address == *address)
      result.target = target - code.begin();
  }
  return result;
}

} // namespace kernelgen

#endif // KERNELGEN_LIB_CODEOBJECT_FLOW_H

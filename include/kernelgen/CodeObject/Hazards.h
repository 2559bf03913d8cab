//===- Hazards.h - Rules that hardware leaves to the program ----*- C++ -*-===//
//
// Breaking one gives wrong results or a hang on a GPU, and nothing in an
// emulator without timing. docs/emulator.md lists the rules.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_CODEOBJECT_HAZARDS_H
#define KERNELGEN_CODEOBJECT_HAZARDS_H

#include "kernelgen/CodeObject/Disassembler.h"

namespace kernelgen {

/// One sentence for each instruction that breaks a rule on some path. It ends
/// with the rule's name in brackets.
std::vector<std::string> findHazards(const CodeObject &object,
                                     std::span<const DecodedInstruction> code);

/// A sentence, if the kernel starts with a sequence that is no hazard but that
/// a better one has replaced.
std::optional<std::string>
findOldEntry(std::string_view arch, std::span<const DecodedInstruction> code);

} // namespace kernelgen

#endif // KERNELGEN_CODEOBJECT_HAZARDS_H

//===- Disassembler.h - A kernel's instructions, as text --------*- C++ -*-===//

#ifndef KERNELGEN_CODEOBJECT_DISASSEMBLER_H
#define KERNELGEN_CODEOBJECT_DISASSEMBLER_H

#include "kernelgen/CodeObject/CodeObject.h"

#include <optional>

namespace kernelgen {

struct DecodedInstruction {
  uint64_t address = 0;
  unsigned bytes = 0;
  /// In LLVM's assembly syntax; ".long 0x..." for a word that does not decode.
  std::string text;
  std::optional<uint64_t> branchTarget;

  std::string_view mnemonic() const {
    return std::string_view(text).substr(0, text.find(' '));
  }
};

/// The padding after the kernel's last instruction is left out.
std::vector<DecodedInstruction> disassemble(const CodeObject &object,
                                            const KernelCode &kernel);

} // namespace kernelgen

#endif // KERNELGEN_CODEOBJECT_DISASSEMBLER_H

//===- Program.h - A decoded kernel -----------------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_PROGRAM_H
#define KERNELGEN_LIB_EMULATOR_PROGRAM_H

#include "Architecture.h"
#include "Instruction.h"

#include "kernelgen/CodeObject/CodeObject.h"

namespace kernelgen::emu {

/// Where a launch maps the code object's image.
constexpr u64 imageAddress = 0x7FFF'8000'0000;

/// An instruction that is not modelled is an error only once a wave reaches it.
class Program {
public:
  Program(const CodeObject &object, const KernelCode &kernel);
  Program(const Program &) = delete;
  Program &operator=(const Program &) = delete;

  const std::string processor;
  const Architecture &arch;
  const KernelCode kernel;
  const unsigned allocatedVgprs;

  const Instruction *entry() const { return start; }
  std::span<const Instruction> code() const { return instructions; }
  /// Takes an address within the image. Null if no instruction starts there.
  const Instruction *instructionAt(u64 address) const;

private:
  std::vector<Instruction> instructions;
  const Instruction *start = nullptr;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_PROGRAM_H

//===- Program.cpp - A decoded kernel -------------------------------------===//

#include "Program.h"

#include "Decoders.h"

#include "kernelgen/CodeObject/Disassembler.h"

namespace kernelgen::emu {
namespace {

void decode(Instruction &instruction, const Statement::Context &context) {
  Statement statement(instruction.text, context);
  for (auto *decoder :
       {decodeVectorAlu, decodeScalarAlu, decodeMatrix, decodeLdsInstruction,
        decodeGlobalAccess, decodeControl, decodeScalarLoad, decodeCrossLane,
        decodeTensorTransfer})
    if ((instruction.action = decoder(statement))) {
      instruction.uses = statement.finish();
      return;
    }
  unsupported("this instruction");
}

} // namespace

Program::Program(const CodeObject &object, const KernelCode &kernel)
    : arch(architectureNamed(object.arch)), kernel(kernel) {
  const KernelDescriptor &descriptor = kernel.descriptor;
  if (descriptor.waveSize() != arch.waveSize)
    unsupported("waves of ", descriptor.waveSize(), " lanes on ", arch.name,
                ", which kernel ", kernel.name, " asks for");

  std::vector<DecodedInstruction> code = disassemble(object, kernel);
  instructions.reserve(code.size() + 1);
  for (DecodedInstruction &decoded : code)
    instructions.push_back(
        {.address = decoded.address, .text = std::move(decoded.text)});
  instructions.push_back(
      {.action = [](Wave &) { failCheck("it ran past the kernel's end"); },
       .address = kernel.end,
       .text = "s_code_end"});

  unsigned agprBase = 4 * (bitField(descriptor.rsrc3, 0, 6) + 1);
  for (size_t i = 0; i < code.size(); ++i) {
    std::optional<u64> target = code[i].branchTarget;
    try {
      decode(instructions[i],
             {arch, agprBase, imageAddress + code[i].address + code[i].bytes,
              target ? instructionAt(*target) : nullptr});
    } catch (const Error &error) {
      instructions[i].action = [why = std::string(error.what())](Wave &) {
        badInput(why);
      };
    }
  }

  bool preloads = bitField(descriptor.preload, 0, 7);
  start =
      instructionAt(kernel.entry + (preloads ? arch.preloadPrologueBytes : 0));
  if (!start)
    badInput("kernel ", kernel.name, " has no instruction at its entry point");
}

const Instruction *Program::instructionAt(u64 address) const {
  auto found = std::ranges::lower_bound(instructions, address, {},
                                        &Instruction::address);
  return found != instructions.end() && found->address == address ? &*found
                                                                  : nullptr;
}

} // namespace kernelgen::emu

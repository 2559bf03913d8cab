//===- Program.cpp - A decoded kernel -------------------------------------===//

#include "Program.h"

#include "Coherence.h"
#include "Decoders.h"

#include "kernelgen/CodeObject/HotLoop.h"

namespace kernelgen::emu {
namespace {

void decode(Instruction &instruction, const Statement::Context &context) {
  Statement statement(instruction.text, context);
  instruction.translation = translationOf(instruction.text);
  instruction.memory = memoryUseOf(instruction.text, context.arch);
  for (auto *decoder :
       {decodeVectorAlu, decodeScalarAlu, decodeMatrix, decodeLdsInstruction,
        decodeGlobalAccess, decodeControl, decodeScalarLoad, decodeCrossLane,
        decodeTensorTransfer, decodeConversion})
    if (Action action = decoder(statement)) {
      instruction.action = std::move(action);
      instruction.uses = statement.finish();
      return;
    }
  unsupported("this instruction");
}

/// A loop that compares and swaps starts from a plain load. Its value is only a
/// guess, so it may race as an atomic may.
void markGuesses(std::span<Instruction> code) {
  MemoryUse *load = nullptr;
  for (Instruction &instruction : code) {
    MemoryUse &use = instruction.memory;
    if (use.kind == MemoryUse::Kind::None || use.counter == Counter::Scalar)
      continue;
    if (load && use.returns &&
        instruction.text.find("cmpswap") != std::string::npos)
      load->mayBeAtomic |= use.mayBeAtomic;
    load = use.kind == MemoryUse::Kind::Load ? &use : nullptr;
  }
}

bool isCall(const DecodedInstruction &decoded) {
  return isOneOf(decoded.mnemonic(), "s_swappc_b64 s_swap_pc_i64");
}

/// The kernel's code, with every other function's if it calls any. A marker
/// with no bytes follows each.
std::vector<DecodedInstruction> reachableCode(const CodeObject &object,
                                              const KernelCode &kernel,
                                              std::optional<HotLoop> &hotLoop) {
  std::vector<DecodedInstruction> code;
  auto append = [&](const KernelCode &function) {
    std::ranges::move(disassemble(object, function), std::back_inserter(code));
    code.push_back({.address = function.end - 1, .text = "s_code_end"});
  };
  append(kernel);
  hotLoop = findHotLoop(code);
  if (std::ranges::any_of(code, isCall))
    for (auto [entry, end] : object.functions)
      append({.descriptor = kernel.descriptor, .entry = entry, .end = end});
  std::ranges::sort(code, {}, &DecodedInstruction::address);
  return code;
}

} // namespace

Program::Program(const CodeObject &object, const KernelCode &kernel)
    : processor(object.arch), arch(chipNamed(processor).architecture),
      kernel(kernel),
      allocatedVgprs((bitField(kernel.descriptor.rsrc1, 0, 6) + 1) *
                     arch.vgprGranule) {
  const KernelDescriptor &descriptor = kernel.descriptor;
  if (descriptor.waveSize() != arch.waveSize)
    unsupported("waves of ", descriptor.waveSize(), " lanes on ", processor,
                ", which kernel ", kernel.name, " asks for");

  std::optional<HotLoop> loop;
  std::vector<DecodedInstruction> code = reachableCode(object, kernel, loop);
  instructions.reserve(code.size());
  for (DecodedInstruction &decoded : code)
    instructions.push_back({.isInHotLoop = loop &&
                                           loop->start <= decoded.address &&
                                           decoded.address <= loop->end,
                            .address = decoded.address,
                            .text = std::move(decoded.text)});

  for (Instruction &instruction : instructions)
    if (auto next = object.lines.upper_bound(instruction.address);
        next != object.lines.begin())
      instruction.line = std::prev(next)->second;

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
    for (const auto &[operand, loadedBy, isWritten] : instructions[i].uses)
      if (operand.isVgpr() && operand.index + operand.dwords > allocatedVgprs)
        instructions[i].hasOnlyAllocatedVgprs = false;
  }

  markGuesses(instructions);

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

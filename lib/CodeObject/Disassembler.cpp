//===- Disassembler.cpp - A kernel's instructions, as text ----------------===//

#include "kernelgen/CodeObject/Disassembler.h"

#include "kernelgen/Support/Error.h"

#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCRegisterInfo.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/MCTargetOptions.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/TargetParser.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace kernelgen {
namespace {

/// Holds the longest instruction.
using Words = std::array<uint32_t, 6>;

/// Other gfx1250 toolchains fill unused fields differently from LLVM 22, which
/// then cannot decode them. `opcode` is the top half of the first word of a
/// pair, and a scaled matrix instruction has two pairs.
struct Repair {
  uint32_t opcode, setInFirst, setInSecond, clearInSecond = 0;
};
constexpr Repair gfx1250Repairs[] = {{0xD031, 0x400001, 0x7C000000},
                                     {0xD071, 1, 0x7C000000},
                                     {0xCC35, 0, 0x04000000, 0x03FC0000},
                                     {0xCC3A, 0, 0x04000000, 0x03FC0000},
                                     {0xCC88, 0x4000, 0x18000000}};

bool isScalePrefix(uint32_t word) {
  return word >> 16 == 0xCC35 || word >> 16 == 0xCC3A;
}

const llvm::Target &amdgpuTarget(const llvm::Triple &triple) {
  static const llvm::Target *target = [&] {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUDisassembler();
    std::string error;
    return llvm::TargetRegistry::lookupTarget(triple, error);
  }();
  if (!target)
    internalError("this LLVM was built without the AMDGPU target");
  return *target;
}

/// Without real-true16, 16-bit operands in the high half of a VGPR do not
/// decode.
std::string featuresOf(const std::string &arch, unsigned waveSize) {
  bool hasTrue16 = llvm::AMDGPU::getIsaVersion(arch).Major >= 11;
  return strCat("+wavefrontsize", waveSize, hasTrue16 ? ",+real-true16" : "");
}

class Decoder {
public:
  Decoder(const std::string &arch, unsigned waveSize)
      : target(amdgpuTarget(triple)), registers(target.createMCRegInfo(triple)),
        syntax(target.createMCAsmInfo(*registers, triple, options)),
        opcodes(target.createMCInstrInfo()),
        subtarget(target.createMCSubtargetInfo(triple, arch,
                                               featuresOf(arch, waveSize))),
        context(triple, syntax.get(), registers.get(), subtarget.get()),
        disassembler(target.createMCDisassembler(*subtarget, context)),
        printer(target.createMCInstPrinter(triple, 0, *syntax, *opcodes,
                                           *registers)) {
    if (arch == "gfx1250")
      repairs = gfx1250Repairs;
  }

  DecodedInstruction decode(std::span<const std::byte> code, uint64_t address) {
    Words words{};
    size_t available = std::min(code.size(), sizeof words);
    std::memcpy(words.data(), code.data(), available);
    uint32_t first = words[0];

    if (repair(words[0], words[1]) && isScalePrefix(first))
      repair(words[2], words[3]);
    DecodedInstruction result{.address = address};
    if (tryDecode(words, available, result))
      return result;
    result.bytes = 4;
    llvm::raw_string_ostream(result.text)
        << ".long " << llvm::format_hex(first, 10);
    return result;
  }

private:
  bool repair(uint32_t &first, uint32_t &second) const {
    auto found = std::ranges::find(repairs, first >> 16, &Repair::opcode);
    if (found == repairs.end())
      return false;
    first |= found->setInFirst;
    second = (second & ~found->clearInSecond) | found->setInSecond;
    return true;
  }

  bool tryDecode(const Words &words, size_t available,
                 DecodedInstruction &result) {
    llvm::MCInst inst;
    uint64_t size = 0;
    // LLVM 22 crashes where the bytes end before a literal, so it gets the
    // padding too.
    llvm::ArrayRef bytes(reinterpret_cast<const uint8_t *>(words.data()),
                         sizeof words);
    if (disassembler->getInstruction(inst, size, bytes, result.address,
                                     llvm::nulls()) !=
            llvm::MCDisassembler::Success ||
        size > available)
      return false;
    std::string text;
    llvm::raw_string_ostream stream(text);
    printer->printInst(&inst, result.address, "", *subtarget, stream);
    result.text = llvm::StringRef(text).trim();
    result.bytes = size;
    if (result.text.starts_with("s_branch") ||
        result.text.starts_with("s_cbranch"))
      result.branchTarget =
          result.address + 4 + 4 * int64_t{static_cast<int16_t>(words[0])};
    return true;
  }

  llvm::Triple triple{"amdgcn-amd-amdhsa"};
  llvm::MCTargetOptions options;
  const llvm::Target &target;
  std::unique_ptr<llvm::MCRegisterInfo> registers;
  std::unique_ptr<llvm::MCAsmInfo> syntax;
  std::unique_ptr<llvm::MCInstrInfo> opcodes;
  std::unique_ptr<llvm::MCSubtargetInfo> subtarget;
  llvm::MCContext context;
  std::unique_ptr<llvm::MCDisassembler> disassembler;
  std::unique_ptr<llvm::MCInstPrinter> printer;
  std::span<const Repair> repairs;
};

} // namespace

std::vector<DecodedInstruction> disassemble(const CodeObject &object,
                                            const KernelCode &kernel) {
  Decoder decoder(object.arch, kernel.descriptor.waveSize());
  std::span<const std::byte> image(object.image.data(), kernel.end);
  std::vector<DecodedInstruction> code;
  for (uint64_t at = kernel.entry; at + 4 <= kernel.end;
       at += code.back().bytes)
    code.push_back(decoder.decode(image.subspan(at), at));
  while (!code.empty() && (code.back().mnemonic() == "s_code_end" ||
                           code.back().mnemonic() == "s_nop"))
    code.pop_back();
  return code;
}

} // namespace kernelgen

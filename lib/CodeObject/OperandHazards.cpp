//===- OperandHazards.cpp - Instructions that go wrong on their own -------===//
//
// Numbers are pull requests of llvm/llvm-project, unless another is named.
//
//===----------------------------------------------------------------------===//

#include "HazardChecker.h"

namespace kernelgen {
namespace {

using Instruction = ParsedInstruction;

/// ROCm/rocMLIR 2459 reports v_pk_fma_f32 with op_sel:[0,1,0]. Its cause is not
/// published, so the same choice of factors is suspect in all three operations.
bool crossesPackedF32(const Instruction &instruction) {
  return startsWithAny(instruction.name,
                       {"v_pk_fma_f32", "v_pk_mul_f32", "v_pk_add_f32"}) &&
         instruction.modifier("op_sel").starts_with("01");
}

std::optional<std::pair<Instruction, Instruction>>
halvesOf(const Instruction &pair) {
  if (!pair.name.starts_with("v_dual_"))
    return std::nullopt;
  auto [x, y] = pair.text.split(" :: ");
  return std::pair(Instruction(x), Instruction(y));
}

/// 220348. The addend of v_dual_fmamk_f32 is its third source.
bool sharesParity(const Instruction &instruction) {
  auto halves = halvesOf(instruction);
  return halves &&
         llvm::any_of(llvm::zip(halves->first.reads, halves->second.reads),
                      [](auto sources) {
                        auto [x, y] = sources;
                        return x.isVector() && y.isVector() &&
                               x.first % 2 == y.first % 2;
                      });
}

/// 224741. The last VGPR that a wave owns ends a granule.
bool readsEndOfGranule(const Instruction &instruction) {
  constexpr unsigned granule = 16;
  auto halves = halvesOf(instruction);
  return halves && halves->first.name.ends_with("_f64") &&
         llvm::any_of(halves->second.reads, [](Operand source) {
           return source.isVector() && source.first % granule == granule - 1;
         });
}

/// 183487, 209861 and 223035. An inline float is an f32 to these instructions,
/// so its bf16 value is in the high half.
bool missesBf16Constant(const Instruction &instruction) {
  llvm::StringRef name = instruction.name;
  if (!name.contains("_bf16"))
    return false;
  bool isMixed = name.starts_with("v_fma_mix");
  bool isPacked = name.starts_with("v_pk_");
  if (!isMixed && !isPacked && !name.starts_with("v_cvt_f32_bf16") &&
      instruction.kind != Instruction::Transcendental)
    return false;
  std::string low = instruction.modifier("op_sel");
  std::string high = instruction.modifier("op_sel_hi");
  low.resize(instruction.reads.size(), '0');
  high.resize(instruction.reads.size(), isPacked ? '1' : '0');
  // A mixed instruction's op_sel_hi says which sources are bf16.
  return llvm::any_of(llvm::zip(instruction.reads, low, high),
                      [&](auto source) {
                        auto [operand, lowChoice, highChoice] = source;
                        return operand.isFloat && lowChoice == '0' &&
                               highChoice == (isMixed ? '1' : '0');
                      });
}

/// 175644.
bool addsToPc(const Instruction &instruction) {
  return instruction.name == "s_add_pc_i64";
}

struct OperandRule {
  HazardRules flag;
  std::string_view name;
  bool (*isBroken)(const Instruction &);
  std::string_view effect;
};

constexpr OperandRule operandRules[] = {
    {PackedF32, "packed-f32", crossesPackedF32,
     "makes its low result from the high half of its second source, and may "
     "now and then get it wrong"},
    {PairParity, "vopd-parity", sharesParity,
     "reads two VGPRs of the same parity in the same position, and may read "
     "one before it is written"},
    {WidePairs, "vopd-f64", readsEndOfGranule,
     "reads the last VGPR of a granule beside a 64-bit operation, and may get "
     "a wrong value"},
    {Bf16Constants, "bf16-constant", missesBf16Constant,
     "reads the low half of an inline constant, whose bf16 value is in the "
     "high half"},
    {AddPc, "add-pc", addsToPc, "does not work on this processor"},
};

} // namespace

void checkOperands(HazardChecker &checker) {
  for (const OperandRule &rule : operandRules)
    if (checker.applies(rule.flag))
      for (auto [at, instruction] : llvm::enumerate(checker.instructions()))
        if (rule.isBroken(instruction))
          checker.report(at, rule.name, rule.effect);
}

} // namespace kernelgen

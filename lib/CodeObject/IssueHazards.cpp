//===- IssueHazards.cpp - What may follow what, on gfx11 and later --------===//
//
// Sections 5.7.2 and 7.12.1 of the CDNA5 manual give the spacing of vector
// instructions. The other rules are workarounds in LLVM's later releases.
//
//===----------------------------------------------------------------------===//

#include "HazardChecker.h"

namespace kernelgen {
namespace {

using Instruction = ParsedInstruction;

constexpr std::string_view valuInstructions = "other VALU instructions";

/// How many other VALU instructions may issue before its work is done.
unsigned shadowOf(const Instruction &instruction) {
  llvm::StringRef text = instruction.text;
  if (instruction.kind == Instruction::Transcendental)
    return !instruction.name.contains("_f64");
  if (instruction.kind != Instruction::Matrix)
    return 0;
  unsigned shadow = instruction.name.contains("_iu8") ? 8 : 4;
  if (text.starts_with("v_swmmac"))
    return shadow / 2;
  bool takesFourCycles = text.count("MATRIX_FMT_FP4") == 2 ||
                         text.contains("x64_fp8") || text.contains("x64_bf8");
  return takesFourCycles ? 1 : shadow;
}

/// Whether `second` takes the result of `first` as A, B or a sparse index.
bool isChain(const Instruction &first, const Instruction &second) {
  return first.kind == Instruction::Matrix &&
         second.kind == Instruction::Matrix &&
         overlap(
             first.writes,
             second.sources(0, second.name.starts_with("v_swmmac") ? 3 : 2));
}

Gap coexecutionGap(const Instruction &first, const Instruction &second) {
  if (isChain(first, second))
    return {shadowOf(first) + 1, "wmma-chain"};
  if (!second.isValu() || first.kind == second.kind)
    return {};
  // A WMMA's scales, which follow A, B and C, are read at once.
  bool conflicts = overlap(first.writes, second.reads) ||
                   overlap(first.sources(0, 3), second.writes);
  if (first.kind == Instruction::Transcendental)
    return {conflicts, "transcendental"};
  conflicts |= overlap(first.writes, second.writes);
  return {conflicts ? shadowOf(first) : 0, "wmma-operands"};
}

Spacing wmmaChains() {
  return {.unit = valuInstructions,
          .length = &Instruction::isValu,
          .widestGap =
              [](const Instruction &first) {
                return first.kind == Instruction::Matrix;
              },
          .gap =
              [](const Instruction &first, const Instruction &second) {
                return Gap{isChain(first, second), "wmma-chain"};
              }};
}

Spacing coexecution() {
  return {.unit = valuInstructions,
          .length = &Instruction::isValu,
          .widestGap =
              [](const Instruction &first) {
                return shadowOf(first) + (first.kind == Instruction::Matrix);
              },
          .gap = coexecutionGap};
}

/// A 16-bit transcendental, and a write to the other half of its register.
Spacing halfWrites() {
  static constexpr unsigned size = 4;
  return {.unit = valuInstructions,
          .length = [](const Instruction &between) -> unsigned {
            bool drains = between.name == "s_wait_alu" &&
                          between.text.contains("va_vdst(0)");
            return drains ? size : between.isValu();
          },
          .widestGap =
              [](const Instruction &first) {
                return first.kind == Instruction::Transcendental &&
                               first.writes[0].half != Operand::Whole
                           ? size
                           : 0;
              },
          .gap =
              [](const Instruction &first, const Instruction &second) {
                Operand other = first.writes[0];
                other.half =
                    other.half == Operand::Low ? Operand::High : Operand::Low;
                bool conflicts =
                    second.isValu() && llvm::is_contained(second.writes, other);
                return Gap{conflicts ? size : 0, "half-write"};
              }};
}

Spacing transfers() {
  auto isTransfer = [](const Instruction &instruction) {
    return instruction.name.starts_with("tensor_");
  };
  return {.unit = "s_wait_tensorcnt 10 or less",
          // Stopping at the next transfer keeps the search short.
          .length =
              [=](const Instruction &between) {
                return isTransfer(between) ||
                       (startsWithAny(between.name,
                                      {"s_wait_tensorcnt", "s_wait_idle"}) &&
                        between.immediate() <= 10);
              },
          .widestGap = isTransfer,
          .gap =
              [=](const Instruction &, const Instruction &second) {
                return Gap{isTransfer(second), "tdm-depth"};
              }};
}

/// A v_nop does not count: the sequencer drops it.
Spacing execPermutes() {
  return {.unit = "VALU instructions other than v_nop",
          .length =
              [](const Instruction &between) {
                return between.isValu() && between.name != "v_nop";
              },
          .widestGap =
              [](const Instruction &first) {
                return first.name.starts_with("v_cmpx");
              },
          .gap =
              [](const Instruction &, const Instruction &second) {
                return Gap{second.name.starts_with("v_permlane"),
                           "cmpx-permlane"};
              }};
}

bool writesMode(const Instruction &instruction) {
  return instruction.name.starts_with("s_setreg") &&
         (instruction.text.contains("WAVE_MODE") ||
          instruction.text.contains("REG_MODE"));
}

bool isQuickValu(const Instruction &instruction) {
  return instruction.isValu() && !instruction.name.starts_with("v_s_") &&
         !instruction.name.contains("_f64");
}

void checkNeighbours(HazardChecker &checker) {
  std::span code = checker.instructions();
  for (size_t at = 1; at < code.size(); ++at) {
    if (checker.applies(LostVgprMsb) && code[at].name == "s_set_vgpr_msb" &&
        writesMode(code[at - 1]))
      checker.report(at, "lost-msb", "may be lost directly after ",
                     checker.describe(at - 1), "; put an s_nop between them");
    if (checker.applies(Deallocation) && code[at - 1].name != "s_nop" &&
        code[at].text.ends_with("(MSG_DEALLOC_VGPRS)"))
      checker.report(at, "dealloc", "must directly follow an s_nop");
    if (checker.applies(PermPk16) &&
        code[at - 1].name.starts_with("v_perm_pk16") && !isQuickValu(code[at]))
      checker.report(at, "perm-pk16", "must not directly follow ",
                     checker.describe(at - 1), "; put a v_nop between them");
  }
}

} // namespace

void checkIssueOrder(HazardChecker &checker) {
  if (checker.applies(WmmaChains))
    checker.check(wmmaChains());
  if (checker.applies(Coexecution))
    checker.check(coexecution());
  if (checker.applies(HalfWrites))
    checker.check(halfWrites());
  if (checker.applies(TransferDepth))
    checker.check(transfers());
  if (checker.applies(ExecPermutes))
    checker.check(execPermutes());
  checkNeighbours(checker);
}

} // namespace kernelgen

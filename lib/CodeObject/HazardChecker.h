//===- HazardChecker.h - Tries rules on every path of a kernel --*- C++ -*-===//

#ifndef KERNELGEN_LIB_CODEOBJECT_HAZARDCHECKER_H
#define KERNELGEN_LIB_CODEOBJECT_HAZARDCHECKER_H

#include "Flow.h"
#include "Operands.h"
#include "Processors.h"
#include "kernelgen/Support/Error.h"

#include <functional>
#include <map>

namespace kernelgen {

/// How far apart two instructions must be, and the name of the rule.
struct Gap {
  unsigned size = 0;
  std::string_view rule;
};

/// Rules that keep two instructions apart, in one unit of distance.
struct Spacing {
  std::string_view unit;
  /// What an instruction adds to the distance between those around it.
  std::function<unsigned(const ParsedInstruction &)> length;
  /// No gap after this instruction is larger.
  std::function<unsigned(const ParsedInstruction &)> widestGap;
  std::function<Gap(const ParsedInstruction &first,
                    const ParsedInstruction &second)>
      gap;
};

class HazardChecker {
public:
  HazardChecker(const Processor &processor,
                std::span<const DecodedInstruction> code);

  bool applies(HazardRules rule) const { return processor.hazards & rule; }
  std::span<const ParsedInstruction> instructions() const { return parsed; }

  /// Reports each instruction that some path reaches too soon.
  void check(const Spacing &spacing);

  /// Where one of `origins` leads to `at`, in a state that starts as 0. Returns
  /// the next state, or nothing to leave that path.
  using Step = llvm::function_ref<std::optional<unsigned>(
      size_t origin, size_t at, unsigned state)>;
  /// Steps to each instruction once in each state that some path gives it.
  void follow(llvm::ArrayRef<size_t> origins, Step step) const;

  /// Keeps the first report about each instruction.
  template <typename... Parts>
  void report(size_t at, std::string_view rule, const Parts &...parts) {
    if (!found.contains(at))
      found[at] = strCat(describe(at), ' ', parts..., " [", rule, ']');
  }
  std::vector<std::string> sentences() const;

  /// The instruction's text and address.
  std::string describe(size_t at) const;

private:
  const Processor &processor;
  std::span<const DecodedInstruction> code;
  std::vector<Successors> successors;
  std::vector<ParsedInstruction> parsed;
  std::map<size_t, std::string> found;
};

/// Each tries those of its rules that apply to the checker's processor.
void checkWaitStates(HazardChecker &checker);
void checkClauses(HazardChecker &checker);
void checkIssueOrder(HazardChecker &checker);
void checkMissingWaits(HazardChecker &checker);
void checkOperands(HazardChecker &checker);

} // namespace kernelgen

#endif // KERNELGEN_LIB_CODEOBJECT_HAZARDCHECKER_H

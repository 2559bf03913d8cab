//===- Reference.h - Trials on sequences that each have a slot --*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_DELTARULE_REFERENCE_H
#define KERNELGEN_LIB_OPERATIONS_DELTARULE_REFERENCE_H

#include "Operation.h"

#include "kernelgen/Reference/Reference.h"

namespace kernelgen {

/// The indices of one call.
struct TrialBatch {
  int64_t tokens = 0, slots = 0;
  std::vector<int32_t> starts, stateIndices, fresh, tokenSlots;
};

/// It makes the batches, and follows each sequence's state from slot to slot.
/// An operation says what one token does.
class SlotReference : public Reference {
public:
  SlotReference(const Problem &problem, SlotUse use)
      : Reference(problem), use(use) {}

  void verify(Verifier &verifier) const override;
  Verdict check(const Program &program, const CallContents &contents,
                Random &random) const override;
  CallContents contentsOf(const Dispatcher &dispatcher,
                          const Workload &workload) const override;
  std::vector<int64_t> usualSizes() const override { return {1, 4, 1024}; }

protected:
  struct Rule {
    /// Advances a slot's whole state, and gives the token's row of `out`.
    std::function<std::vector<float>(int64_t token, std::span<float> state)>
        step;
    /// Of a sequence with so many tokens: the tolerance of `out` and `state`.
    std::function<std::pair<Tolerance, Tolerance>(int64_t tokens)> tolerances;
    /// So many parts of each row and state are judged apart.
    int64_t parts = 1;
  };
  /// Writes the operation's own inputs.
  virtual Rule prepare(Invocation &call, int64_t tokens,
                       Random &random) const = 0;

private:
  Verdict run(const Program &program, const TrialBatch &batch, Random &random,
              const InvocationOptions &options) const;

  SlotUse use;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_DELTARULE_REFERENCE_H

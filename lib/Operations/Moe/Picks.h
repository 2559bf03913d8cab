//===- Picks.h - Where each of a token's picks goes -------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_MOE_PICKS_H
#define KERNELGEN_LIB_OPERATIONS_MOE_PICKS_H

#include "Operation.h"

#include "Operations/Route/Kernel.h"

namespace kernelgen {

inline RouteProblem routingOf(const MoeProblem &p) {
  return {p.experts, p.topK, p.router};
}

/// Finds tokens' picks from whichever the call brings, logits or ids. An expert
/// is its place among those that are held, or out of range for none.
class Picker {
public:
  Picker(KernelBuilder &k, const MoeProblem &problem);

  /// Calls `write` with the picks of the tokens, on each side of a branch.
  void pick(TokenRouter::Tokens tokens,
            llvm::function_ref<void(const TokenRouter::Choices &)> write);

  TokenRouter router;

private:
  KernelBuilder &k;
  const MoeProblem &p;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_MOE_PICKS_H

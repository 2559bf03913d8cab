//===- Guidance.h - What a build has learnt beside its problem --*- C++ -*-===//

#ifndef KERNELGEN_OPERATION_GUIDANCE_H
#define KERNELGEN_OPERATION_GUIDANCE_H

#include "kernelgen/Support/Expr.h"

#include <vector>

namespace kernelgen {

/// A schedule that serves some calls in place of the usual one.
struct TunedChoice {
  /// Goes before the names of its plans.
  std::string name;
  Expr when;
  /// These may be empty and "auto".
  std::string schedule, exp2;
  std::string reason;
};

struct Guidance {
  /// Their plans come before the usual ones.
  std::vector<TunedChoice> tuned;
  /// The "MxN" of tiles that have been found to spill.
  std::vector<std::string> avoided;
};

} // namespace kernelgen

#endif // KERNELGEN_OPERATION_GUIDANCE_H

//===- Exp2Policy.h - Which exp2 is faster where ----------------*- C++ -*-===//
//
// The fast exp2 is one instruction and the guarded one six or more, yet the
// fast one has been measured to lose, so the choice is a table.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TARGET_EXP2POLICY_H
#define KERNELGEN_TARGET_EXP2POLICY_H

#include "kernelgen/Target/Target.h"

namespace kernelgen {

enum class Exp2Arm { Fast, Guarded };

/// "fast" or "guarded".
std::string_view nameOf(Exp2Arm arm);
std::optional<Exp2Arm> parseExp2Arm(std::string_view name);

struct Exp2Rule {
  /// It holds from this many keys, up to where the next rule starts.
  int64_t fromLength = 0;
  Exp2Arm arm = Exp2Arm::Fast;
  std::string_view source;
};

/// The rules for one kind of attention, by ascending length from 0.
std::vector<Exp2Rule> exp2Rules(Family family, DataType type, int64_t headDim);

Exp2Arm chooseExp2(Family family, DataType type, int64_t headDim,
                   int64_t length);

} // namespace kernelgen

#endif // KERNELGEN_TARGET_EXP2POLICY_H

//===- Codes.h - Queries and keys as 8-bit integers -------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ATTENTION_CODES_H
#define KERNELGEN_LIB_OPERATIONS_ATTENTION_CODES_H

#include "Operation.h"

#include "kernelgen/Builder/KernelBuilder.h"

namespace kernelgen {

/// The codes and scales of q or of k, in the workspace. Each head's rows lie
/// together, and are padded with zeros to the deepest matrix instruction.
class HeadCodes {
public:
  enum class Side { Queries, Keys };

  HeadCodes(KernelBuilder &k, const AttentionProblem &problem, Side side);

  Memory codesOf(Val sequence, Val head) const;
  /// A column, with an f32 for each query or for each run of keys.
  Memory scalesOf(Val sequence, Val head) const;

  /// The tensor that they stand for.
  const std::string name;
  const int64_t heads, width, rowsOfScale;
  const Expr length;
  const Val rows;

private:
  Val indexOf(Val sequence, Val head) const;

  Tensor codes, scales;
};

/// A kernel that fills them.
void buildCodes(const Site &site, const AttentionProblem &problem,
                HeadCodes::Side side);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ATTENTION_CODES_H

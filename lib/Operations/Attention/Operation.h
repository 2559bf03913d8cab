//===- Operation.h - The forward pass of attention --------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ATTENTION_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_ATTENTION_OPERATION_H

#include "kernelgen/Operation/Problem.h"
#include "kernelgen/Support/Expr.h"

namespace kernelgen {

const Declaration &declareAttention();
void planAttention(Planner &planner);

inline constexpr int64_t maxHeads = 1024;
inline constexpr int64_t maxHeadDim = 512;
inline constexpr int64_t maxWindow = int64_t{1} << 30;
/// With this, a position plus a window or a tile is still an i32.
inline constexpr int64_t maxSequenceLength = (int64_t{1} << 30) - 1024;
/// With this stride between keys, a tile's rows lie within a 32-bit byte
/// offset.
inline constexpr int64_t maxKeyStride = int64_t{1} << 21;

/// With `int8`, a centre is first taken from every key: the mean of so many of
/// them, evenly spaced. Then so many keys share a scale.
inline constexpr int64_t centreSamples = 32, keysOfScale = 64;

/// out = softmax(scale q k^T) v, with zeros for a query that sees no key.
struct AttentionProblem {
  DataType type = DataType::BF16;
  int64_t heads = 0, kvHeads = 0, headDim = 0, valueDim = 0;
  bool causal = false;
  int64_t window = 0;
  bool sinks = false, varlen = false, lse = false;
  double scale = 0, softcap = 0;
  int64_t lookahead = 0, chunk = 0;
  bool alibi = false, int8 = false, fp8 = false;
  /// Formulas that change each score last, and that hide more keys.
  std::string scoreFn, maskFn;
  std::vector<int64_t> lengths;
  std::string exp2 = "auto", grid = "default", schedule;

  Parameters parameters();
  /// Those that attention over pages has too.
  void addHeads(Parameters &list);
  void addMask(Parameters &list);
  void addScores(Parameters &list);

  bool hasFormula() const { return !scoreFn.empty() || !maskFn.empty(); }

  /// The queries or keys of a sequence, by `side` "q" or "k". Those of varlen
  /// sequences count by their mean.
  Expr lengthOf(const std::string &side) const;

  static constexpr auto declaration = declareAttention;
  void check() const;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ATTENTION_OPERATION_H

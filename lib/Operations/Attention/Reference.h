//===- Reference.h - Attention, plainly, and its trial ----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ATTENTION_REFERENCE_H
#define KERNELGEN_LIB_OPERATIONS_ATTENTION_REFERENCE_H

#include "Operation.h"

#include "kernelgen/Reference/Trial.h"
#include "kernelgen/Reference/Work.h"

namespace kernelgen {

/// One head of one sequence.
struct AttentionInputs {
  int64_t queries = 0, keys = 0;
  RowSource k, v;
  double scale = 0;
  std::optional<float> sink;
  double slope = 0;
  int64_t sequence = 0, head = 0;
};

struct AttendedRow {
  std::vector<float> out;
  float lse = 0;
};

/// Nothing is rounded: how a kernel rounds its probabilities depends on its
/// tiles.
AttendedRow plainAttention(const AttentionProblem &problem,
                           const AttentionInputs &inputs, Row q, int64_t query);

/// A query, and one head's keys, as `int8` multiplies them.
std::vector<float> asCodes(Row query);
void turnIntoCodes(std::vector<std::vector<float>> &keys);

double toleranceOf(const AttentionProblem &problem);

struct SequenceLengths {
  int64_t queries = 0, keys = 0;
};

/// The keys that a query sees, from `low` up to but not including `high`.
Interval keysSeen(const AttentionProblem &p, SequenceLengths lengths,
                  int64_t query);

/// Counts a sequence's products, in tiles that take `group` heads of each
/// query.
void addSequence(Stage &stage, Tile tile, const AttentionProblem &problem,
                 SequenceLengths lengths, int64_t group = 1);

struct AttentionCase {
  /// They must all be alike, unless the problem is varlen.
  std::vector<SequenceLengths> sequences;
  Spacing spacing = Spacing::Dense;
  /// Passes a `scale` tensor, which differs from the problem's scale.
  bool withScale = false;
  /// Each sequence's last key has a NaN in its value.
  bool withNaN = false;
};

CallSizes sizesOf(const Dispatcher &dispatcher, const AttentionProblem &problem,
                  const AttentionCase &given);

Verdict checkAttention(const Program &program, const AttentionProblem &problem,
                       const AttentionCase &given, Random &random,
                       const Plan *forced = nullptr);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ATTENTION_REFERENCE_H

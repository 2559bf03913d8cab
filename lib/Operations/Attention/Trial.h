//===- Trial.h - One attention against the reference ------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ATTENTION_TRIAL_H
#define KERNELGEN_LIB_OPERATIONS_ATTENTION_TRIAL_H

#include "TrialData.h"

namespace kernelgen {

SequenceLengths totalOf(const AttentionCase &given);

/// Whether the call passes a `scale` tensor.
bool bringsScale(const AttentionProblem &problem, const AttentionCase &given);

/// It writes all inputs but the keys and values, and what says where they lie.
class AttentionTrial {
public:
  AttentionTrial(const Program &program, const AttentionProblem &problem,
                 const AttentionCase &given, const CallSizes &sizes,
                 InvocationOptions options, Random &random,
                 TrialCache cache = {});

  /// Writes those too, for attention without pages.
  void writeDense();
  Verdict run();

private:
  using RowMaker = decltype(&AttentionData::key);
  void writeBounds(const char *name, int64_t SequenceLengths::*length);
  void writeHeads(const char *name, int64_t PlacedSequence::*first,
                  int64_t tokens, int64_t heads, int64_t width, RowMaker make,
                  float codeScale);
  void judgeGroup(const PlacedSequence &sequence, int64_t kvHead, double share);
  void judgeRow(const PlacedSequence &sequence, int64_t index, int64_t head,
                const std::optional<AttendedRow> &expected);

  const AttentionProblem &problem;
  Random &random;
  SequenceLengths total;
  bool hasNaN;
  double scale;
  /// How far a score may be off, where the matrix unit's sums are short.
  double scoreError;
  TrialCache cache;
  std::vector<float> sinks, slopes, lse;
  std::vector<std::byte> out;
  Verdict verdict;

public:
  const std::vector<PlacedSequence> sequences;
  const AttentionData data;
  Invocation call;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ATTENTION_TRIAL_H

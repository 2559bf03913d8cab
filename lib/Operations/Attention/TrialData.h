//===- TrialData.h - Queries, keys and values for a trial -------*- C++ -*-===//
//
// Random scores would never move the running maximum far. So two columns of k
// hold a ramp and a tent along the sequence, and the same columns of q say how
// much of each a query's scores get.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_OPERATIONS_ATTENTION_TRIALDATA_H
#define KERNELGEN_LIB_OPERATIONS_ATTENTION_TRIALDATA_H

#include "Reference.h"

namespace kernelgen {

/// Where a sequence starts among all the queries, and among all the keys.
struct PlacedSequence : SequenceLengths {
  int64_t number = 0, firstQuery = 0, firstKey = 0;
};

/// What a cache makes of keys and values.
struct TrialCache {
  /// Unless None, each is a code times a scale.
  Coding coding = Coding::None;
  float keyScale = 1, valueScale = 1;
  bool valuesInKeys = false;
  /// Only with `fp8` are the queries codes too.
  float queryScale = 1;

  /// The code that is about the nearest to a number, after its scale.
  uint8_t codeOf(float unscaled) const;
};

/// Makes any row of q, k or v when it is asked for.
class AttentionData {
public:
  AttentionData(const AttentionProblem &problem, SequenceLengths total,
                double scale, bool withNaN, TrialCache cache, Random &random);

  std::vector<float> query(const PlacedSequence &sequence, int64_t index,
                           int64_t head) const;
  std::vector<float> key(const PlacedSequence &sequence, int64_t index,
                         int64_t head) const;
  std::vector<float> value(const PlacedSequence &sequence, int64_t index,
                           int64_t head) const;

private:
  /// How far the scores climb along the ramp and up the tent.
  struct Trend {
    float ramp = 0, tent = 0;
  };
  static const std::array<Trend, 5> trends;

  double keyHeight() const { return 16 * deviation; }
  int64_t keyRow(const PlacedSequence &sequence, int64_t index,
                 int64_t head) const {
    return (sequence.firstKey + index) * problem.kvHeads + head;
  }
  std::vector<float> withTrend(Row noise, Trend trend, double unit) const;
  std::vector<float> stored(std::vector<float> row, float cacheScale,
                            bool isLastValue) const;

  const AttentionProblem &problem;
  bool withNaN;
  TrialCache cache;
  double scale, deviation;
  RandomMatrix q, k, v;
  int64_t rampColumn, tentColumn, firstTrend;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ATTENTION_TRIALDATA_H

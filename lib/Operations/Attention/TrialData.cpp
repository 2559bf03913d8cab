//===- TrialData.cpp - Queries, keys and values for a trial ---------------===//

#include "TrialData.h"

#include "kernelgen/Support/Floats.h"

namespace kernelgen {
namespace {

/// The exponential of this overflows f32.
constexpr float steep = 120;

/// A kernel may rescale all of a wave's rows or none, so trends come in runs.
constexpr int64_t trendRun = 64;

/// The code for each fp16, and the number for each code.
struct CodeTables {
  explicit CodeTables(Coding coding) {
    for (size_t bits = 0; bits < codes.size(); ++bits)
      codes[bits] = nearestByte(coding, fp16ToFloat(bits));
    for (size_t code = 0; code < numbers.size(); ++code)
      numbers[code] = decodeCode(coding, code);
  }

  std::array<uint8_t, 1 << 16> codes{};
  std::array<float, 1 << 8> numbers{};
};

const CodeTables &tablesOf(Coding coding) {
  static const CodeTables ocp(Coding::E4M3), fnuz(Coding::E4M3Fnuz);
  return coding == Coding::E4M3 ? ocp : fnuz;
}

} // namespace

uint8_t TrialCache::codeOf(float unscaled) const {
  return tablesOf(coding).codes[floatToFp16(unscaled)];
}

const std::array<AttentionData::Trend, 5> AttentionData::trends{
    {{0, 0}, {steep, 0}, {12, 0}, {-steep, 0}, {0, steep}}};

AttentionData::AttentionData(const AttentionProblem &problem,
                             SequenceLengths total, double scale, bool withNaN,
                             TrialCache cache, Random &random)
    : problem(problem), withNaN(withNaN), cache(cache), scale(scale),
      // Without a trend, scores have a deviation of 1.5.
      deviation(std::sqrt(1.5 / (scale * std::sqrt(problem.headDim)))),
      q(problem.type, total.queries * problem.heads, problem.headDim, deviation,
        random),
      k(problem.type, total.keys * problem.kvHeads, problem.headDim, deviation,
        random),
      v(problem.type, total.keys * problem.kvHeads, problem.valueDim, 1,
        random),
      rampColumn(random.below(problem.headDim / 2)),
      tentColumn(problem.headDim - 1 - rampColumn),
      firstTrend(random.below(trends.size())) {}

std::vector<float> AttentionData::query(const PlacedSequence &sequence,
                                        int64_t index, int64_t head) const {
  // After a run of each trend comes one that changes with every row.
  size_t turn = (firstTrend + sequence.number + head + index / trendRun) %
                (trends.size() + 1);
  Trend trend = trends[turn < trends.size() ? turn : index % trends.size()];
  // Hopper's fp8 sums would leave little of the noise beside a steep trend.
  double unit = (problem.fp8 ? 0.125 : 1) / (scale * keyHeight());
  std::vector<float> row = withTrend(
      q.row((sequence.firstQuery + index) * problem.heads + head), trend, unit);
  return problem.fp8 ? stored(row, cache.queryScale, false) : row;
}

std::vector<float> AttentionData::key(const PlacedSequence &sequence,
                                      int64_t index, int64_t head) const {
  float along = static_cast<float>(index) / sequence.keys;
  return stored(withTrend(k.row(keyRow(sequence, index, head)),
                          {along, 1 - std::abs(2 * along - 1)}, keyHeight()),
                cache.keyScale,
                cache.valuesInKeys && index + 1 == sequence.keys);
}

std::vector<float> AttentionData::value(const PlacedSequence &sequence,
                                        int64_t index, int64_t head) const {
  if (cache.valuesInKeys) {
    std::vector<float> row = key(sequence, index, head);
    row.resize(problem.valueDim);
    return row;
  }
  Row noise = v.row(keyRow(sequence, index, head));
  return stored({noise.begin(), noise.end()}, cache.valueScale,
                index + 1 == sequence.keys);
}

std::vector<float> AttentionData::withTrend(Row noise, Trend trend,
                                            double unit) const {
  std::vector<float> row(noise.begin(), noise.end());
  row[rampColumn] = roundTo(problem.type, trend.ramp * unit);
  row[tentColumn] = roundTo(problem.type, trend.tent * unit);
  return row;
}

std::vector<float> AttentionData::stored(std::vector<float> row,
                                         float cacheScale,
                                         bool isLastValue) const {
  if (cache.coding != Coding::None)
    for (float &x : row)
      x = tablesOf(cache.coding).numbers[cache.codeOf(x / cacheScale)] *
          cacheScale;
  if (withNaN && isLastValue)
    row[rampColumn % problem.valueDim] = NAN;
  return row;
}

} // namespace kernelgen

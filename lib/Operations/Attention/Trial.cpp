//===- Trial.cpp - One attention against the reference --------------------===//
//
// Random scores would never move the running maximum far. So two columns of k
// hold a ramp and a tent along the sequence, and the same columns of q say how
// much of each a query's scores get.
//
//===----------------------------------------------------------------------===//

#include "Reference.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Floats.h"

#include <algorithm>

namespace kernelgen {
namespace {

/// Beyond this the reference computes a sample of the rows.
constexpr double referenceFlops = 4e9;

/// A sink can make a row as small as it likes, but not its rounding errors.
constexpr double leastScaleWithSinks = 0x1p-8;

/// How far the scores climb along the ramp and up the tent.
struct Trend {
  float ramp = 0, tent = 0;
};

/// The exponential of this overflows f32.
constexpr float steep = 120;
constexpr std::array<Trend, 5> trends{
    {{0, 0}, {steep, 0}, {12, 0}, {-steep, 0}, {0, steep}}};

/// A kernel may rescale all of a wave's rows or none, so trends come in runs.
constexpr int64_t trendRun = 64;

/// Where a sequence starts among all the queries, and among all the keys.
struct Sequence : SequenceLengths {
  int64_t number = 0, firstQuery = 0, firstKey = 0;
};

std::vector<Sequence> layEndToEnd(const AttentionCase &given) {
  std::vector<Sequence> sequences;
  Sequence next;
  for (const SequenceLengths &lengths : given.sequences) {
    sequences.push_back({lengths, next.number, next.firstQuery, next.firstKey});
    ++next.number;
    next.firstQuery += lengths.queries;
    next.firstKey += lengths.keys;
  }
  return sequences;
}

SequenceLengths totalOf(const AttentionCase &given) {
  SequenceLengths total;
  for (const SequenceLengths &lengths : given.sequences) {
    total.queries += lengths.queries;
    total.keys += lengths.keys;
  }
  return total;
}

/// The inputs' types cannot make good scores with any scale.
bool bringsScale(const AttentionProblem &problem, const AttentionCase &given) {
  return given.withScale || problem.scale < 1e-4 || problem.scale > 1e3;
}

TensorLayouts layoutsOf(const AttentionProblem &problem,
                        const AttentionCase &given) {
  SequenceLengths rows =
      problem.varlen ? totalOf(given) : given.sequences.at(0);
  TensorLayouts layouts;
  auto add = [&](const char *name, std::vector<int64_t> shape) {
    if (!problem.varlen)
      shape.insert(shape.begin(), std::ssize(given.sequences));
    layouts.emplace(
        name, layOut(problem.type, shape, given.spacing, std::ssize(layouts)));
  };
  add("q", {rows.queries, problem.heads, problem.headDim});
  add("k", {rows.keys, problem.kvHeads, problem.headDim});
  add("v", {rows.keys, problem.kvHeads, problem.valueDim});
  add("out", {rows.queries, problem.heads, problem.valueDim});
  return layouts;
}

/// Makes any row of q, k or v when it is asked for.
class AttentionData {
public:
  AttentionData(const AttentionProblem &problem, SequenceLengths total,
                double scale, bool withNaN, Random &random)
      : problem(problem), withNaN(withNaN), scale(scale),
        // Without a trend, scores have a deviation of 1.5.
        deviation(std::sqrt(1.5 / (scale * std::sqrt(problem.headDim)))),
        q(problem.type, total.queries * problem.heads, problem.headDim,
          deviation, random),
        k(problem.type, total.keys * problem.kvHeads, problem.headDim,
          deviation, random),
        v(problem.type, total.keys * problem.kvHeads, problem.valueDim, 1,
          random),
        rampColumn(random.below(problem.headDim / 2)),
        tentColumn(problem.headDim - 1 - rampColumn),
        firstTrend(random.below(trends.size())) {}

  std::vector<float> query(const Sequence &sequence, int64_t index,
                           int64_t head) const {
    // After a run of each trend comes one that changes with every row.
    size_t turn = (firstTrend + sequence.number + head + index / trendRun) %
                  (trends.size() + 1);
    Trend trend = trends[turn < trends.size() ? turn : index % trends.size()];
    return withTrend(
        q.row((sequence.firstQuery + index) * problem.heads + head), trend,
        1 / (scale * keyHeight()));
  }

  std::vector<float> key(const Sequence &sequence, int64_t index,
                         int64_t head) const {
    float along = static_cast<float>(index) / sequence.keys;
    return withTrend(k.row(keyRow(sequence, index, head)),
                     {along, 1 - std::abs(2 * along - 1)}, keyHeight());
  }

  std::vector<float> value(const Sequence &sequence, int64_t index,
                           int64_t head) const {
    Row noise = v.row(keyRow(sequence, index, head));
    std::vector<float> row(noise.begin(), noise.end());
    if (withNaN && index + 1 == sequence.keys)
      row[rampColumn % row.size()] = NAN;
    return row;
  }

private:
  double keyHeight() const { return 16 * deviation; }

  int64_t keyRow(const Sequence &sequence, int64_t index, int64_t head) const {
    return (sequence.firstKey + index) * problem.kvHeads + head;
  }

  std::vector<float> withTrend(Row noise, Trend trend, double unit) const {
    std::vector<float> row(noise.begin(), noise.end());
    row[rampColumn] = roundTo(problem.type, trend.ramp * unit);
    row[tentColumn] = roundTo(problem.type, trend.tent * unit);
    return row;
  }

  const AttentionProblem &problem;
  bool withNaN;
  double scale, deviation;
  RandomMatrix q, k, v;
  int64_t rampColumn, tentColumn, firstTrend;
};

class AttentionTrial {
public:
  AttentionTrial(const Program &program, const AttentionProblem &problem,
                 const AttentionCase &given, Random &random, const Plan *forced)
      : problem(problem), random(random), sequences(layEndToEnd(given)),
        total(totalOf(given)), hasNaN(given.withNaN),
        scale(bringsScale(problem, given) ? 0.3125 : problem.scale),
        data(problem, total, scale, given.withNaN, random),
        call(program, sizesOf(program.dispatcher(), problem, given),
             {.forcedPlan = forced, .layouts = layoutsOf(problem, given)}),
        sinks(problem.heads) {
    if (bringsScale(problem, given))
      writeAll<float>(call, "scale", std::array{static_cast<float>(scale)});
    for (float &sink : sinks)
      sink = random.between(-2, 8);
    if (problem.sinks)
      writeAll<float>(call, "sinks", sinks);
    for (size_t i = 0; i < sequences.size() * problem.heads; ++i)
      slopes.push_back(problem.alibi ? std::exp2(random.between(-8, 0)) : 0);
    if (problem.alibi)
      writeAll<float>(call, "alibi_slopes", slopes);
    if (problem.varlen) {
      writeBounds("cu_seqlens_q", &SequenceLengths::queries);
      writeBounds("cu_seqlens_k", &SequenceLengths::keys);
    }
    writeHeads("q", &Sequence::firstQuery, total.queries, problem.heads,
               problem.headDim, &AttentionData::query);
    writeHeads("k", &Sequence::firstKey, total.keys, problem.kvHeads,
               problem.headDim, &AttentionData::key);
    writeHeads("v", &Sequence::firstKey, total.keys, problem.kvHeads,
               problem.valueDim, &AttentionData::value);
    int64_t rows = total.queries * problem.heads;
    checkBytes(call, "out", rows * problem.valueDim * bytesOf(problem.type));
    if (problem.lse)
      checkBytes(call, "lse", rows * sizeof(float));
  }

  Verdict run() {
    if (!runCall(call, verdict))
      return verdict;
    out = call.buffer("out").readAll<std::byte>();
    if (problem.lse)
      lse = call.buffer("lse").readAll<float>();
    double flops = 1;
    for (const Sequence &sequence : sequences)
      flops += 2.0 * sequence.queries * sequence.keys * problem.heads *
               (problem.headDim + problem.valueDim);
    for (const Sequence &sequence : sequences)
      for (int64_t kvHead = 0; kvHead < problem.kvHeads; ++kvHead)
        judgeGroup(sequence, kvHead, referenceFlops / flops);
    return verdict;
  }

private:
  void writeBounds(const char *name, int64_t SequenceLengths::*length) {
    std::vector<int32_t> bounds{0};
    for (const Sequence &sequence : sequences)
      bounds.push_back(bounds.back() + sequence.*length);
    writeAll<int32_t>(call, name, bounds);
  }

  void writeHeads(const char *name, int64_t Sequence::*first, int64_t tokens,
                  int64_t heads, int64_t width, auto make) {
    writeRows(
        call, name, problem.type, tokens * heads, width, [&](int64_t row) {
          int64_t token = row / heads;
          const Sequence &sequence =
              std::ranges::upper_bound(sequences, token, {}, first)[-1];
          return (data.*make)(sequence, token - sequence.*first, row % heads);
        });
  }

  /// Judges the heads that share a KV head: a `share` of their rows in full.
  void judgeGroup(const Sequence &sequence, int64_t kvHead, double share) {
    std::vector<std::vector<float>> keys, values;
    for (int64_t index = 0; index < sequence.keys; ++index) {
      keys.push_back(data.key(sequence, index, kvHead));
      values.push_back(data.value(sequence, index, kvHead));
    }
    AttentionInputs inputs{
        .queries = sequence.queries,
        .keys = sequence.keys,
        .k = [&](int64_t index) { return Row(keys[index]); },
        .v = [&](int64_t index) { return Row(values[index]); },
        .scale = scale};

    int64_t group = problem.heads / problem.kvHeads;
    for (int64_t head = kvHead * group; head < (kvHead + 1) * group; ++head) {
      if (problem.sinks)
        inputs.sink = sinks[head];
      inputs.slope = slopes[sequence.number * problem.heads + head];
      for (int64_t index = 0; index < sequence.queries; ++index) {
        // Only these can see the NaN.
        bool isEnd =
            index == 0 ||
            index + 1 + (hasNaN ? problem.lookahead : 0) >= sequence.queries;
        std::optional<AttendedRow> expected;
        if (isEnd || random.between(0, 1) < share)
          expected = plainAttention(problem, inputs,
                                    data.query(sequence, index, head), index);
        judgeRow(sequence, index, head, expected);
      }
    }
  }

  void judgeRow(const Sequence &sequence, int64_t index, int64_t head,
                const std::optional<AttendedRow> &expected) {
    int64_t query = sequence.firstQuery + index;
    int64_t row = query * problem.heads + head;
    int64_t rowBytes = problem.valueDim * bytesOf(problem.type);
    auto actual = std::span(out).subspan(row * rowBytes, rowBytes);
    if (expected)
      verdict.judgeRow("out", row, problem.type, actual, expected->out,
                       toleranceOf(problem),
                       problem.sinks ? leastScaleWithSinks : 0);
    else
      verdict.requireFinite("out", row, problem.type, actual);

    if (expected && problem.lse) {
      int64_t place =
          problem.varlen
              ? head * total.queries + query
              : (sequence.number * problem.heads + head) * sequence.queries +
                    index;
      verdict.judgeRow("lse", place, DataType::F32,
                       std::as_bytes(std::span(lse).subspan(place, 1)),
                       {&expected->lse, 1}, toleranceOf(DataType::F32), 1);
    }
    verdict.locate([&] {
      return strCat("head ", head, ", query ", index, " of ", sequence.queries,
                    " on ", sequence.keys, " keys, in sequence ",
                    sequence.number);
    });
  }

  const AttentionProblem &problem;
  Random &random;
  std::vector<Sequence> sequences;
  SequenceLengths total;
  bool hasNaN;
  double scale;
  AttentionData data;
  Invocation call;
  std::vector<float> sinks, slopes, lse;
  std::vector<std::byte> out;
  Verdict verdict;
};

} // namespace

CallSizes sizesOf(const Dispatcher &dispatcher, const AttentionProblem &problem,
                  const AttentionCase &given) {
  int64_t count = std::ssize(given.sequences);
  SequenceLengths rows =
      problem.varlen ? totalOf(given) : given.sequences.at(0);
  Sizes sizes = problem.varlen ? Sizes{{"bounds", count + 1},
                                       {"total_q", rows.queries},
                                       {"total_k", rows.keys}}
                               : Sizes{{"batch", count},
                                       {"seq_q", rows.queries},
                                       {"seq_k", rows.keys}};
  sizes["has_scale"] = bringsScale(problem, given);
  return dispatcher.bindSizes(sizes, layoutsOf(problem, given));
}

Verdict checkAttention(const Program &program, const AttentionProblem &problem,
                       const AttentionCase &given, Random &random,
                       const Plan *forced) {
  return AttentionTrial(program, problem, given, random, forced).run();
}

} // namespace kernelgen

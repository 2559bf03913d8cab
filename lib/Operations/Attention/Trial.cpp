//===- Trial.cpp - One attention against the reference --------------------===//

#include "Trial.h"

#include "kernelgen/Reference/Reference.h"
#include "kernelgen/Support/Error.h"

#include <algorithm>

namespace kernelgen {
namespace {

/// Beyond this the reference computes a sample of the rows.
constexpr double referenceFlops = 4e9;

/// A sink can make a row as small as it likes, but not its rounding errors.
constexpr double leastScaleWithSinks = 0x1p-8;

/// The inputs' types cannot make good scores with any scale, so a trial may
/// replace it by this.
constexpr float otherScale = 0.3125;

bool hasUsualScale(const AttentionProblem &problem) {
  return problem.scale >= 1e-4 && problem.scale <= 1e3;
}

InvocationOptions withScalar(InvocationOptions options, const Program &program,
                             const AttentionProblem &problem) {
  if (!hasUsualScale(problem) &&
      !std::ranges::count(program.dispatcher().tensors(), "scale",
                          &TensorSpec::name))
    program.dispatcher().give(options.scalars, "scale", otherScale);
  return options;
}

std::vector<PlacedSequence> layEndToEnd(const AttentionCase &given) {
  std::vector<PlacedSequence> sequences;
  PlacedSequence next;
  for (const SequenceLengths &lengths : given.sequences) {
    sequences.push_back({lengths, next.number, next.firstQuery, next.firstKey});
    ++next.number;
    next.firstQuery += lengths.queries;
    next.firstKey += lengths.keys;
  }
  return sequences;
}

TensorLayouts layoutsOf(const AttentionProblem &problem,
                        const AttentionCase &given) {
  SequenceLengths rows =
      problem.varlen ? totalOf(given) : given.sequences.at(0);
  TensorLayouts layouts;
  auto add = [&](std::string_view name, std::vector<int64_t> shape) {
    DataType type =
        problem.fp8 && name != "out" ? DataType::F8E4M3 : problem.type;
    if (!problem.varlen)
      shape.insert(shape.begin(), std::ssize(given.sequences));
    layouts.emplace(name,
                    layOut(type, shape, given.spacing, std::ssize(layouts)));
  };
  add("q", {rows.queries, problem.heads, problem.headDim});
  add("k", {rows.keys, problem.kvHeads, problem.headDim});
  add("v", {rows.keys, problem.kvHeads, problem.valueDim});
  add("out", {rows.queries, problem.heads, problem.valueDim});
  return layouts;
}

} // namespace

SequenceLengths totalOf(const AttentionCase &given) {
  SequenceLengths total;
  for (const SequenceLengths &lengths : given.sequences) {
    total.queries += lengths.queries;
    total.keys += lengths.keys;
  }
  return total;
}

bool bringsScale(const AttentionProblem &problem, const AttentionCase &given) {
  return given.withScale || !hasUsualScale(problem);
}

AttentionTrial::AttentionTrial(const Program &program,
                               const AttentionProblem &problem,
                               const AttentionCase &given,
                               const CallSizes &sizes,
                               InvocationOptions options, Random &random,
                               TrialCache cache)
    : problem(problem), random(random), total(totalOf(given)),
      hasNaN(given.withNaN),
      scale(bringsScale(problem, given) ? otherScale : problem.scale),
      scoreError(problem.fp8 && hasShortFp8Sums(program) ? 0x1p-6 : 0),
      cache(cache), sinks(problem.heads), sequences(layEndToEnd(given)),
      data(problem, total, scale, given.withNaN, cache, random),
      call(program, sizes, withScalar(std::move(options), program, problem)) {
  if (CallContents{sizes}.size("has_scale"))
    writeAll<float>(call, "scale", std::array{otherScale});
  for (float &sink : sinks)
    sink = random.between(-2, 8);
  if (problem.sinks)
    writeAll<float>(call, "sinks", sinks);
  for (size_t i = 0; i < sequences.size() * problem.heads; ++i)
    slopes.push_back(problem.alibi ? std::exp2(random.between(-8, 0)) : 0);
  if (problem.alibi)
    writeAll<float>(call, "alibi_slopes", slopes);
  if (problem.varlen)
    writeBounds("cu_seqlens_q", &SequenceLengths::queries);
  writeHeads("q", &PlacedSequence::firstQuery, total.queries, problem.heads,
             problem.headDim, &AttentionData::query, cache.queryScale);
  int64_t rows = total.queries * problem.heads;
  checkBytes(call, "out", rows * problem.valueDim * bytesOf(problem.type));
  if (problem.lse)
    checkBytes(call, "lse", rows * sizeof(float));
}

void AttentionTrial::writeDense() {
  if (problem.varlen)
    writeBounds("cu_seqlens_k", &SequenceLengths::keys);
  writeHeads("k", &PlacedSequence::firstKey, total.keys, problem.kvHeads,
             problem.headDim, &AttentionData::key, cache.keyScale);
  writeHeads("v", &PlacedSequence::firstKey, total.keys, problem.kvHeads,
             problem.valueDim, &AttentionData::value, cache.valueScale);
}

Verdict AttentionTrial::run() {
  if (!runCall(call, verdict))
    return verdict;
  out = call.buffer("out").readAll<std::byte>();
  if (problem.lse)
    lse = call.buffer("lse").readAll<float>();
  double flops = 1;
  for (const PlacedSequence &sequence : sequences)
    flops += 2.0 * sequence.queries * sequence.keys * problem.heads *
             (problem.headDim + problem.valueDim);
  for (const PlacedSequence &sequence : sequences)
    for (int64_t kvHead = 0; kvHead < problem.kvHeads; ++kvHead)
      judgeGroup(sequence, kvHead, referenceFlops / flops);
  return verdict;
}

void AttentionTrial::writeBounds(const char *name,
                                 int64_t SequenceLengths::*length) {
  std::vector<int32_t> bounds{0};
  for (const PlacedSequence &sequence : sequences)
    bounds.push_back(bounds.back() + sequence.*length);
  writeAll<int32_t>(call, name, bounds);
}

void AttentionTrial::writeHeads(const char *name,
                                int64_t PlacedSequence::*first, int64_t tokens,
                                int64_t heads, int64_t width, RowMaker make,
                                float codeScale) {
  auto numbersOf = [&](int64_t row) {
    int64_t token = row / heads;
    const PlacedSequence &sequence =
        std::ranges::upper_bound(sequences, token, {}, first)[-1];
    return (data.*make)(sequence, token - sequence.*first, row % heads);
  };
  if (!problem.fp8)
    return writeRows(call, name, problem.type, tokens * heads, width,
                     numbersOf);
  std::vector<uint8_t> codes;
  for (int64_t row = 0; row < tokens * heads; ++row)
    for (float number : numbersOf(row))
      codes.push_back(cache.codeOf(number / codeScale));
  writeAll<uint8_t>(call, name, codes);
  writeAll<float>(call, strCat(name, "_scale"), {&codeScale, 1});
}

/// Judges the heads that share a KV head: a `share` of their rows in full.
void AttentionTrial::judgeGroup(const PlacedSequence &sequence, int64_t kvHead,
                                double share) {
  std::vector<std::vector<float>> keys, values;
  for (int64_t index = 0; index < sequence.keys; ++index) {
    keys.push_back(data.key(sequence, index, kvHead));
    values.push_back(data.value(sequence, index, kvHead));
  }
  if (problem.int8)
    turnIntoCodes(keys);
  AttentionInputs inputs{.queries = sequence.queries,
                         .keys = sequence.keys,
                         .k = [&](int64_t index) { return Row(keys[index]); },
                         .v = [&](int64_t index) { return Row(values[index]); },
                         .scale = scale};

  int64_t group = problem.heads / problem.kvHeads;
  for (int64_t head = kvHead * group; head < (kvHead + 1) * group; ++head) {
    if (problem.sinks)
      inputs.sink = sinks[head];
    inputs.sequence = sequence.number;
    inputs.head = head;
    inputs.slope = slopes[sequence.number * problem.heads + head];
    for (int64_t index = 0; index < sequence.queries; ++index) {
      // Only these can see the NaN.
      bool isEnd = index == 0 || index + 1 + (hasNaN ? problem.lookahead : 0) >=
                                     sequence.queries;
      std::optional<AttendedRow> expected;
      if (isEnd || random.between(0, 1) < share) {
        std::vector<float> query = data.query(sequence, index, head);
        expected = plainAttention(problem, inputs,
                                  problem.int8 ? asCodes(query) : query, index);
      }
      judgeRow(sequence, index, head, expected);
    }
  }
}

void AttentionTrial::judgeRow(const PlacedSequence &sequence, int64_t index,
                              int64_t head,
                              const std::optional<AttendedRow> &expected) {
  int64_t query = sequence.firstQuery + index;
  int64_t row = query * problem.heads + head;
  int64_t rowBytes = problem.valueDim * bytesOf(problem.type);
  auto actual = std::span(out).subspan(row * rowBytes, rowBytes);
  if (expected)
    verdict.judgeRow("out", row, problem.type, actual, expected->out,
                     toleranceOf(problem) + scoreError,
                     problem.sinks ? leastScaleWithSinks : 0);
  else
    verdict.requireFinite("out", row, problem.type, actual);

  if (expected && problem.lse) {
    int64_t place = problem.varlen ? head * total.queries + query
                                   : (sequence.number * problem.heads + head) *
                                             sequence.queries +
                                         index;
    verdict.judgeRow("lse", place, DataType::F32,
                     std::as_bytes(std::span(lse).subspan(place, 1)),
                     {&expected->lse, 1},
                     toleranceOf(DataType::F32) + scoreError, 1);
  }
  verdict.locate([&] {
    return strCat("head ", head, ", query ", index, " of ", sequence.queries,
                  " on ", sequence.keys, " keys, in sequence ",
                  sequence.number);
  });
}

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
  TrialCache codes;
  if (problem.fp8) {
    // Queries and keys grow as the scale of the scores shrinks.
    auto size = static_cast<float>(
        0.1 / std::sqrt(std::clamp(problem.scale, 1e-4, 0.3)));
    codes = {Coding::E4M3, size, 0.03F, false, 0.3F * size};
  }
  AttentionTrial trial(
      program, problem, given, sizesOf(program.dispatcher(), problem, given),
      {.forcedPlan = forced, .layouts = layoutsOf(problem, given)}, random,
      codes);
  trial.writeDense();
  return trial.run();
}

} // namespace kernelgen

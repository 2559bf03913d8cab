//===- Reference.cpp - Attention, plainly; its trials and its work --------===//

#include "Reference.h"

#include "kernelgen/Operation/Recording.h"
#include "kernelgen/Reference/Quantise.h"
#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

/// Every tile of keys divides this.
constexpr int64_t maxKeyTile = 128;

/// Lengths on both sides of the edges of the query tile, and of any key tile.
std::vector<AttentionCase> attentionCases(const AttentionProblem &problem,
                                          int64_t tile) {
  // A window must leave whole tiles of keys behind.
  int64_t deep = 3 * maxKeyTile + 1;
  int64_t beyond =
      std::min(problem.window + problem.chunk, Verifier::maxCheapRows);
  SequenceLengths square{tile + 1, tile + 1}, whole{tile, maxKeyTile};
  SequenceLengths manyKeys{tile / 2 + 3, deep + beyond};
  SequenceLengths fewKeys{tile - 1, tile / 2 - 1}, noKeys{3, 0};
  std::vector<AttentionCase> cases{{{square}},
                                   {{manyKeys}, Spacing::Aligned, true},
                                   {{fewKeys, fewKeys}, Spacing::Aligned},
                                   {{whole}},
                                   {{noKeys}}};
  if (problem.varlen)
    cases = {
        {{square, {0, 0}, manyKeys, {1, 1}}},
        {{{0, 9}, fewKeys, noKeys, whole, {0, 0}}, Spacing::Aligned, true}};
  // The queries that do not see it must not notice it.
  if (problem.causal)
    cases.push_back({.sequences = {{tile, maxKeyTile + 1}}, .withNaN = true});
  return cases;
}

std::vector<SequenceLengths> sequencesIn(const CallContents &contents) {
  std::vector<SequenceLengths> sequences(
      contents.size("batch"), {contents.size("seq_q"), contents.size("seq_k")});
  // The kernel clamps the starts to the tensors.
  auto lengthOf = [&](const std::string &side, size_t index) {
    std::span starts = contents.indicesOf("cu_seqlens_" + side);
    int64_t end = contents.size("total_" + side);
    int64_t first = std::clamp<int64_t>(starts[index], 0, end);
    return std::clamp<int64_t>(starts[index + 1], first, end) - first;
  };
  for (size_t i = 0; i + 1 < contents.indicesOf("cu_seqlens_q").size(); ++i)
    sequences.push_back({lengthOf("q", i), lengthOf("k", i)});
  return sequences;
}

Coverage tilesOf(std::span<const SequenceLengths> sequences, int64_t tileRows) {
  Coverage coverage;
  for (const SequenceLengths &sequence : sequences)
    coverage.addRows(sequence.queries, tileRows);
  return coverage;
}

class AttentionReference : public Reference {
public:
  explicit AttentionReference(const AttentionProblem &p) : Reference(p), p(p) {}

  void verify(Verifier &v) const override {
    for (const AttentionCase &wanted : attentionCases(p, v.tileRows)) {
      AttentionCase given = shrinkToFit(v, wanted);
      Trial &trial = v.addTrial(sizesOf(v.dispatcher, p, given));
      trial.coverage = tilesOf(given.sequences, v.tileRows);
      trial.strided = given.spacing != Spacing::Dense;
      trial.verdict = checkAttention(v.program, p, given, v.random,
                                     v.optionsFor(trial).forcedPlan);
    }
  }

  Verdict check(const Program &program, const CallContents &contents,
                Random &random) const override {
    return checkAttention(program, p, {sequencesIn(contents)}, random);
  }

  /// A logarithm's error is absolute.
  Tolerance toleranceFor(const TensorSpec &output) const override {
    return {toleranceOf(output.type), output.name == "lse" ? 1.0 : 0.0};
  }

  CallContents contentsOf(const Dispatcher &dispatcher,
                          const Workload &workload) const override {
    checkBatch(workload);
    AttentionCase given;
    given.sequences.assign(workload.batch, {workload.size, workload.size});
    CallContents contents{sizesOf(dispatcher, p, given)};
    for (int64_t i = 0; p.varlen && i <= workload.batch; ++i)
      for (const char *starts : {"cu_seqlens_q", "cu_seqlens_k"})
        contents.indices[starts].push_back(i * workload.size);
    return contents;
  }

  std::optional<Coverage> coverageOf(const CallContents &contents,
                                     int64_t tileRows) const override {
    return tilesOf(sequencesIn(contents), tileRows);
  }

  void addProducts(Stage &stage, Tile tile,
                   const CallContents &contents) const override {
    for (SequenceLengths lengths : sequencesIn(contents))
      addSequence(stage, tile, p, lengths);
  }

  std::vector<int64_t> usualSizes() const override { return {256, 1024, 4096}; }
  int64_t leastSizeToTune() const override { return 128; }
  /// As many sequences as make 4,096 tokens.
  Workload workloadToTune(int64_t size) const override {
    return {.size = size, .batch = std::max<int64_t>(4096 / size, 1)};
  }
  std::vector<Expr> extents() const override {
    return {p.lengthOf("q"), p.lengthOf("k")};
  }

private:
  /// The case itself, unless the plan serves only shorter sequences.
  AttentionCase shrinkToFit(const Verifier &v,
                            const AttentionCase &wanted) const {
    constexpr int64_t parts = 256;
    for (int64_t kept = parts; kept > 0; --kept) {
      AttentionCase given = wanted;
      for (auto &[queries, keys] : given.sequences) {
        queries = divideUp(queries * kept, parts);
        keys = divideUp(keys * kept, parts);
      }
      if (v.serves(sizesOf(v.dispatcher, p, given)))
        return given;
    }
    return wanted;
  }

  AttentionProblem p;
};

} // namespace

std::shared_ptr<Reference> AttentionProblem::reference() const {
  return std::make_shared<AttentionReference>(*this);
}

Interval keysSeen(const AttentionProblem &p, SequenceLengths lengths,
                  int64_t query) {
  if (!p.causal)
    return {0, lengths.keys};
  int64_t place = query + lengths.keys - lengths.queries;
  int64_t low = p.window  ? place - p.window + 1
                : p.chunk ? place - place % p.chunk
                          : 0;
  return {std::max<int64_t>(low, 0),
          std::clamp<int64_t>(place + p.lookahead + 1, 0, lengths.keys)};
}

void addSequence(Stage &stage, Tile tile, const AttentionProblem &problem,
                 SequenceLengths lengths, int64_t group) {
  auto seenBy = [&](int64_t query) {
    return keysSeen(problem, lengths, query);
  };
  for (int64_t query = 0; query < lengths.queries; ++query)
    stage.work.flops += 2.0 * problem.heads *
                        (problem.headDim + problem.valueDim) *
                        (seenBy(query).high - seenBy(query).low);

  int64_t parts = problem.heads / group * divideUp(problem.valueDim, tile.k);
  int64_t rows = lengths.queries * group;
  for (int64_t row = 0; row < rows; row += tile.m) {
    int64_t first = row / group;
    int64_t last = (std::min(row + tile.m, rows) - 1) / group;
    int64_t keys = tile.n * (divideUp(seenBy(last).high, tile.n) -
                             seenBy(first).low / tile.n);
    double elements =
        static_cast<double>(keys) * parts * (problem.headDim + tile.k);
    stage.tiled.tiles += parts;
    stage.tiled.flops += 2 * elements * tile.m;
    stage.tiled.operandBytes += elements * bytesOf(problem.type);
  }
}

/// Half a unit for the probabilities, and half for the result. Most rows are
/// too long for every element to round the wrong way, or to be small by chance.
double toleranceOf(const AttentionProblem &problem) {
  return (problem.type == DataType::BF16 ? 0x1p-7 : 0x1p-10) *
         (problem.valueDim < 32 ? 2 : 1);
}

std::vector<float> asCodes(Row query) {
  return quantise({Coding::I8, Scaling::Row}, query).values();
}

void turnIntoCodes(std::vector<std::vector<float>> &keys) {
  if (keys.empty())
    return;
  int64_t count = std::ssize(keys), width = std::ssize(keys[0]);
  std::vector<float> sums(width);
  for (int64_t i = 0; i < centreSamples; ++i)
    std::ranges::transform(sums, keys[count * i / centreSamples], sums.begin(),
                           std::plus());
  for (int64_t first = 0; first < count; first += keysOfScale) {
    std::vector<float> run(std::min(keysOfScale, count - first) * width);
    for (size_t i = 0; i < run.size(); ++i)
      run[i] =
          keys[first + i / width][i % width] - sums[i % width] / centreSamples;
    run = asCodes(run);
    for (size_t i = 0; i < run.size(); ++i)
      keys[first + i / width][i % width] = run[i];
  }
}

AttendedRow plainAttention(const AttentionProblem &problem,
                           const AttentionInputs &inputs, Row q,
                           int64_t query) {
  int64_t place = query + inputs.keys - inputs.queries;
  auto [first, end] = keysSeen(problem, {inputs.queries, inputs.keys}, query);

  auto formulaOf = [](const std::string &text) {
    return text.empty() ? nullptr : &Formula::of(text);
  };
  const Formula *scoreFn = formulaOf(problem.scoreFn);
  const Formula *maskFn = formulaOf(problem.maskFn);

  std::vector<double> weights;
  for (int64_t key = first; key < end; ++key) {
    double score = inputs.scale * dot(q, inputs.k(key)), cap = problem.softcap;
    weights.push_back((cap != 0 ? cap * std::tanh(score / cap) : score) -
                      inputs.slope * std::abs(place - key));
    double b = inputs.sequence, h = inputs.head, i = query, j = key;
    if (scoreFn)
      weights.back() = (*scoreFn)({weights.back(), b, h, i, j});
    if (maskFn && (*maskFn)({b, h, i, j}) == 0)
      weights.back() = -INFINITY;
  }
  if (inputs.sink)
    weights.push_back(*inputs.sink);

  AttendedRow row{std::vector<float>(problem.valueDim),
                  static_cast<float>(normalize(weights))};
  for (int64_t key = first; key < end; ++key) {
    // Such terms change no finite sum, and subnormal arithmetic is slow.
    double exact = weights[key - first];
    auto weight = static_cast<float>(exact < 0x1p-100 ? 0 : exact);
    Row value = inputs.v(key);
    for (size_t i = 0; i < value.size(); ++i)
      row.out[i] += weight * value[i];
  }
  return row;
}

} // namespace kernelgen

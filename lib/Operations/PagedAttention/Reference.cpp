//===- Reference.cpp - Batches that meet every edge; their work -----------===//

#include "Reference.h"

#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

std::vector<AttentionCase> casesFor(const PagedProblem &p, int64_t tileRows) {
  const AttentionProblem &a = p.attention;
  // Enough keys for many teams, and for a tree of merges, as far as is cheap.
  constexpr int64_t numbersOfLong = 4'000'000, step = 64;
  int64_t tilesOfToken =
      divideUp(a.heads, p.headsInTile(std::min(tileRows, mostSplitRows)));
  int64_t many = std::clamp<int64_t>(
      numbersOfLong / (tilesOfToken * (a.headDim + a.valueDim)), 700, 7000);
  // A window must leave whole pages and steps behind.
  int64_t deep = 3 * step + 1 + std::min(a.window + a.chunk, many);
  int64_t group = p.headsInTile(tileRows);
  int64_t full = std::max<int64_t>(tileRows / group, 1);
  int64_t over = tileRows / group + 1;

  std::vector<AttentionCase> cases{
      {{{1, step + 1}, {0, 0}, {1, many}, {1, 1}, {1, 0}, {0, 9}, {1, step}}},
      {{{full, deep}, {full, full - 1}, {full, 2 * step + 1}},
       Spacing::Aligned,
       /*withScale=*/!p.latent},
      // Only its sizes look like decode.
      {{{0, 0}, {3, step - 1}, {0, 0}}, Spacing::Aligned},
      {{{1, deep}, {over, over}, {0, 0}, {2, 5}, {2 * over - 1, deep + over}},
       Spacing::Aligned},
      {{{over, over / 2}, {1, 7}, {std::min(over, mostSplitRows + 1), many}}}};
  // The queries that do not see it must not notice it.
  if (a.causal)
    for (int64_t tokens : {std::max<int64_t>(full, 2), over})
      cases.push_back({.sequences = {{tokens, 2 * step + tokens}, {0, 0}},
                       .withNaN = true});
  return cases;
}

/// The kernel clamps them to the tensors.
std::vector<SequenceLengths> sequencesIn(const CallContents &contents,
                                         int64_t pageSize) {
  std::span starts = contents.indicesOf("cu_seqlens_q");
  std::span lengths = contents.indicesOf("seq_lens");
  int64_t end = contents.size("tokens");
  int64_t most =
      contents.size("pages") ? contents.size("max_pages") * pageSize : 0;
  std::vector<SequenceLengths> sequences;
  for (size_t i = 0; i < lengths.size(); ++i) {
    int64_t first = std::clamp<int64_t>(starts[i], 0, end);
    sequences.push_back({std::clamp<int64_t>(starts[i + 1], first, end) - first,
                         std::clamp<int64_t>(lengths[i], 0, most)});
  }
  return sequences;
}

class PagedReference : public Reference {
public:
  PagedReference(const Problem &declared, const PagedProblem &p)
      : Reference(declared), p(p) {}

  /// A plan that serves no case is forced on those that need no second kernel.
  void verify(Verifier &v) const override {
    std::vector<AttentionCase> cases = casesFor(p, v.tileRows);
    auto isServed = [&](const AttentionCase &given) {
      return v.serves(pagedSizesOf(v.dispatcher, p, given));
    };
    if (std::ranges::any_of(cases, isServed))
      std::erase_if(cases, std::not_fn(isServed));
    else
      std::erase_if(cases, [&](const AttentionCase &given) {
        return p.mayPrefill().evaluate(
            pagedSizesOf(v.dispatcher, p, given).list());
      });
    for (const AttentionCase &given : cases) {
      Trial &trial = v.addTrial(pagedSizesOf(v.dispatcher, p, given));
      trial.coverage = tilesOf(given.sequences, v.tileRows);
      trial.strided = given.spacing != Spacing::Dense;
      trial.verdict = checkPaged(v.program, p, given, v.random,
                                 v.optionsFor(trial).forcedPlan);
    }
  }

  Verdict check(const Program &program, const CallContents &contents,
                Random &random) const override {
    return checkPaged(program, p, {sequencesIn(contents, p.pageSize)}, random);
  }

  /// A logarithm's error is absolute.
  Tolerance toleranceFor(const TensorSpec &output) const override {
    return {toleranceOf(output.type), output.name == "lse" ? 1.0 : 0.0};
  }

  CallContents contentsOf(const Dispatcher &dispatcher,
                          const Workload &workload) const override {
    checkBatch(workload);
    if (workload.size > maxSequenceLength)
      badInput("the size is ", workload.size, "; it must be at most ",
               maxSequenceLength);
    AttentionCase given;
    given.sequences.assign(workload.batch, {1, workload.size});
    CallContents contents{pagedSizesOf(dispatcher, p, given)};
    contents.indices["seq_lens"].assign(workload.batch, workload.size);
    for (int64_t i = 0; i <= workload.batch; ++i)
      contents.indices["cu_seqlens_q"].push_back(i);
    return contents;
  }

  std::optional<Coverage> coverageOf(const CallContents &contents,
                                     int64_t tileRows) const override {
    return tilesOf(sequencesIn(contents, p.pageSize), tileRows);
  }

  /// All that may go to the kernel for prefill counts for it.
  void addProducts(Stage &stage, Tile tile,
                   const CallContents &contents) const override {
    bool isMixed = p.mayPrefill().evaluate(contents.sizes.list()) != 0;
    bool isPrefill = tile.m > mostSplitRows;
    for (SequenceLengths lengths : sequencesIn(contents, p.pageSize))
      if ((isMixed && lengths.queries > mostSplitRows) == isPrefill)
        addSequence(stage, tile, p.attention, lengths, p.headsInTile(tile.m));
    stage.tiled.operandBytes *= bytesOf(p.cacheType) / 2.0;
    if (isPrefill || stage.tiled.tiles == 0)
      return;
    // The other kernel cuts the keys into a share for each workgroup.
    double keys =
        stage.tiled.flops / (2 * tile.m * (p.attention.headDim + tile.k));
    stage.tiled.tiles = std::min<int64_t>(
        std::ceil(keys / std::max(fewestKeysOfShare, tile.n)), stage.grid[0]);
  }

  double shareOf(const TensorSpec &tensor,
                 const CallContents &contents) const override {
    if (!tensor.name.ends_with("_cache") || contents.size("pages") == 0)
      return 1;
    double keys = 0;
    for (SequenceLengths lengths : sequencesIn(contents, p.pageSize))
      if (lengths.queries)
        keys += lengths.keys - keysSeen(p.attention, lengths, 0).low;
    return std::min(keys / contents.size("pages") / p.pageSize, 1.0);
  }

  std::vector<int64_t> usualSizes() const override { return {1024, 8192}; }
  int64_t leastSizeToTune() const override { return 1024; }
  Workload workloadToTune(int64_t size) const override {
    return {.size = size, .batch = 16};
  }
  /// The table's width is all that the host knows of the lengths.
  std::vector<Expr> extents() const override {
    return {Expr::named("max_pages") * p.pageSize *
            (Expr::named("tokens") <= Expr::named("batch"))};
  }

private:
  Coverage tilesOf(std::span<const SequenceLengths> sequences,
                   int64_t tileRows) const {
    Coverage coverage;
    for (const SequenceLengths &sequence : sequences)
      coverage.addRows(sequence.queries * p.headsInTile(tileRows), tileRows);
    return coverage;
  }

  PagedProblem p;
};

} // namespace

std::shared_ptr<Reference> pagedReference(const Problem &declared,
                                          const PagedProblem &problem) {
  return std::make_shared<PagedReference>(declared, problem);
}

} // namespace kernelgen

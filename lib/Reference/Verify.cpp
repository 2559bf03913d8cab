//===- Verify.cpp - Choosing the runs that check a plan -------------------===//

#include "kernelgen/Reference/Verify.h"

#include "TrialCall.h"
#include "kernelgen/Reference/Routing.h"
#include "kernelgen/Reference/Trials.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

#include <algorithm>

namespace kernelgen {
namespace {

/// Beyond the least that covers a tile, one run may cost this much.
constexpr int64_t flopBudget = 10'000'000'000;
constexpr int64_t byteBudget = int64_t{1} << 30;
constexpr int64_t maxCheapRows = 8192;
/// A GEMM whose smallest useful run holds more is refused.
constexpr int64_t maxGemmBytes = int64_t{8} << 30;
/// Filling gaps touches every page, even those of experts that no token uses.
constexpr int64_t maxGappedBytes = int64_t{16} << 20;
/// Stands in for the tile of a plan that has none.
constexpr int64_t defaultTileRows = 16;
/// Every tile of keys divides this.
constexpr int64_t maxKeyTile = 128;

Coverage coverageOf(const ExpertLoads &loads, int64_t experts,
                    int64_t tileRows) {
  Coverage coverage{.emptyExperts = experts - std::ssize(loads)};
  for (const auto &[expert, load] : loads) {
    coverage.fullTiles += load / tileRows;
    coverage.partialTiles += load % tileRows != 0;
  }
  return coverage;
}

Coverage coverageOf(int64_t rows, int64_t tileRows) {
  return {rows / tileRows, rows % tileRows != 0};
}

Coverage coverageOf(const AttentionCase &given, int64_t tileRows) {
  Coverage coverage;
  for (const SequenceLengths &sequence : given.sequences) {
    coverage.fullTiles += sequence.queries / tileRows;
    coverage.partialTiles += sequence.queries % tileRows != 0;
  }
  return coverage;
}

int64_t affordableSlots(const MoeProblem &moe) {
  return flopBudget / (6 * moe.hidden * moe.inter);
}

int64_t tileRowsOf(const Plan &plan) {
  return plan.tileRows > 0 ? plan.tileRows : defaultTileRows;
}

/// Lengths on both sides of the edges of the query tile, and of any key tile.
std::vector<AttentionCase> attentionCases(const AttentionProblem &problem,
                                          int64_t tile) {
  // A window must leave whole tiles of keys behind.
  int64_t deep = 3 * maxKeyTile + 1;
  int64_t beyond = std::min(problem.window, maxCheapRows);
  SequenceLengths square{tile + 1, tile + 1}, whole{tile, maxKeyTile};
  SequenceLengths manyKeys{tile / 2 + 3, deep + beyond};
  SequenceLengths fewKeys{tile - 1, tile / 2 - 1}, noKeys{3, 0};
  std::vector<AttentionCase> cases{{{square}},
                                   {{manyKeys}, Spacing::Aligned, true},
                                   {{fewKeys, fewKeys}, Spacing::Aligned},
                                   {{whole}},
                                   {{noKeys}}};
  if (problem.packed)
    cases = {
        {{square, {0, 0}, manyKeys, {1, 1}}},
        {{{0, 9}, fewKeys, noKeys, whole, {0, 0}}, Spacing::Aligned, true}};
  // Only the last query may notice it.
  if (problem.causal)
    cases.push_back({.sequences = {{tile, maxKeyTile + 1}}, .withNaN = true});
  return cases;
}

/// Makes and runs the trials of one plan.
class PlanVerifier {
public:
  PlanVerifier(const Program &program, const Plan &plan, uint64_t seed,
               std::vector<Trial> &trials)
      : program(program), dispatcher(program.dispatcher()), plan(plan),
        tileRows(tileRowsOf(plan)), random(seed), trials(trials) {}

  void operator()(const MoeProblem &moe) {
    runMoe(moe, std::max<int64_t>(moe.experts - 1, 1));
    // Two experts cannot both be in use while one is empty.
    if (moe.experts == 2)
      runMoe(moe, 2);
    if (hasTensor("router_logits"))
      runRoutedMoe(moe);
  }

  void operator()(const RouteProblem &route) {
    // Several workgroups and a partial one, however many tokens share each.
    for (int64_t wanted : {route.experts > 512 ? 37 : 277, 1}) {
      Trial &trial = addTrial({}, "tokens", wanted, maxCheapRows);
      InvocationOptions options =
          wanted > 1 ? withGaps(trial) : optionsFor(trial);
      trial.verdict =
          checkRoute(program, route, trial.sizes["tokens"], random, options);
    }
  }

  void operator()(const AlignProblem &align) {
    auto run = [&](int64_t topK, int64_t wantedTokens, auto makeIds) {
      Trial &trial =
          addTrial({{"topk", topK}}, "tokens", wantedTokens, maxCheapRows);
      std::vector<int32_t> ids = makeIds(trial.sizes["tokens"]);
      trial.coverage = coverageOf(countLoads(ids, align.experts), align.experts,
                                  align.block);
      trial.verdict = checkAlign(program, align, ids, topK, optionsFor(trial));
    };
    // One run reaches every expert, one is long enough for the kernel's widest
    // loads, and one meets each edge of a block.
    int64_t wide = std::min<int64_t>(8, limitOf("topk"));
    for (int64_t wanted : {align.experts + 333, int64_t{2100}})
      run(wide, wanted, [&](int64_t tokens) {
        return randomIds(align.experts, tokens * wide, random);
      });
    int64_t odd = std::min<int64_t>(3, wide);
    ExpertLoads loads =
        loadsAroundTile(align.experts, std::max<int64_t>(align.experts - 1, 1),
                        align.block, INT64_MAX, random);
    run(odd, tokensFor(loads, odd), [&](int64_t tokens) {
      return scatterLoads(loads, align.experts, tokens, odd, random);
    });
  }

  void operator()(const GemmProblem &gemm) {
    int64_t wanted = tileRows + tileRows / 2 + 1;
    int64_t bytes = gemm.n * (gemm.k * bytesOf(gemm.type) +
                              wanted * bytesOf(gemm.resultType()));
    if (bytes > maxGemmBytes)
      badInput("verifying n ", gemm.n, " and k ", gemm.k, " takes ",
               bytes >> 30, " GiB; at most ", maxGemmBytes >> 30,
               " GiB are allowed");
    int64_t cheapRows = std::min(
        {flopBudget / (2 * gemm.n * gemm.k),
         byteBudget / (gemm.n * bytesOf(gemm.resultType())), maxCheapRows});
    auto run = [&](int64_t wantedRows, bool withBias) {
      Trial &trial = addTrial({{"has_bias", withBias}}, "m", wantedRows,
                              std::max(cheapRows, wanted));
      int64_t m = trial.sizes["m"];
      trial.coverage = coverageOf(m, tileRows);
      trial.verdict =
          checkGemm(program, gemm, m, withBias, random, optionsFor(trial));
    };
    run(wanted, hasTensor("bias"));
    run(1, false);
  }

  void operator()(const SoftmaxProblem &softmax) {
    using enum Spacing;
    // One row of each kind at the least. Short rows may share a workgroup.
    int64_t rows = std::clamp<int64_t>((1 << 16) / softmax.cols, 8, 256) + 1;
    std::array<SoftmaxCase, 5> cases{{{rows, Dense, Dense},
                                      {rows / 4, Aligned, Aligned},
                                      {rows, Unaligned, Aligned},
                                      {rows / 4, Aligned, Unaligned},
                                      {1, Unaligned, Unaligned}}};
    size_t before = trials.size();
    for (const SoftmaxCase &given : cases)
      if (serves(softmax, given))
        runCase(softmax, given);
    if (trials.size() == before)
      runCase(softmax, SoftmaxCase{rows, Aligned, Aligned});
  }

  void operator()(const AttentionProblem &attention) {
    for (const AttentionCase &wanted : attentionCases(attention, tileRows))
      runCase(attention, shrinkToFit(attention, wanted));
  }

  /// Forces the plan if it does not serve the case.
  template <typename Kind, typename Case>
  void runCase(const Kind &problem, const Case &given) {
    Trial &trial = trials.emplace_back(
        Trial{&plan, shownSizes(sizesOf(dispatcher, problem, given)),
              !serves(problem, given)});
    const Plan *forced = optionsFor(trial).forcedPlan;
    if constexpr (std::is_same_v<Case, SoftmaxCase>) {
      trial.strided = given.x != Spacing::Dense;
      trial.verdict = checkSoftmax(program, problem, given, random, forced);
    } else {
      trial.coverage = coverageOf(given, tileRows);
      trial.strided = given.spacing != Spacing::Dense;
      trial.verdict = checkAttention(program, problem, given, random, forced);
    }
  }

private:
  bool hasTensor(std::string_view name) const {
    return std::ranges::count(dispatcher.tensors(), name, &TensorSpec::name) >
           0;
  }

  bool serves(const auto &problem, const auto &given) const {
    return dispatcher.findPlan(sizesOf(dispatcher, problem, given)) == &plan;
  }

  /// The case itself, unless the plan serves only shorter sequences.
  AttentionCase shrinkToFit(const AttentionProblem &problem,
                            const AttentionCase &wanted) const {
    constexpr int64_t parts = 256;
    for (int64_t kept = parts; kept > 0; --kept) {
      AttentionCase given = wanted;
      for (auto &[queries, keys] : given.sequences) {
        queries = divideUp(queries * kept, parts);
        keys = divideUp(keys * kept, parts);
      }
      if (serves(problem, given))
        return given;
    }
    return wanted;
  }

  void runMoe(const MoeProblem &moe, int64_t maxInUse) {
    int64_t maxTiles = affordableSlots(moe) / tileRows;
    ExpertLoads loads =
        loadsAroundTile(moe.experts, maxInUse, tileRows, maxTiles, random);
    // Slots that no expert takes still have their place in the workspace.
    int64_t tokenBytes =
        (moe.slotsPerToken() * (moe.hidden + moe.inter) + 2 * moe.hidden) *
        bytesOf(moe.type);
    int64_t cheap = std::min(byteBudget / tokenBytes, maxCheapRows);
    // Shared experts take every token, idle or not.
    if (moe.sharedExperts)
      cheap = std::min(cheap, affordableSlots(moe) / moe.sharedExperts);
    Trial &trial = addTrial({}, "tokens", tokensFor(loads, moe.topK), cheap);
    std::vector<int32_t> ids = scatterLoads(
        loads, moe.experts, trial.sizes["tokens"], moe.topK, random);
    trial.coverage =
        coverageOf(countLoads(ids, moe.experts), moe.experts, tileRows);
    trial.verdict = checkMoe(program, moe, ids, random, optionsFor(trial));
  }

  /// Every slot is live here, so only the first plan is run whatever it costs.
  void runRoutedMoe(const MoeProblem &moe) {
    constexpr int64_t tokens = 7;
    int64_t tiles = affordableSlots(moe) / tileRows / 8;
    if (tiles < moe.slotsPerToken() &&
        &plan != &dispatcher.target().plans.front())
      return;
    Trial &trial =
        addTrial({{"has_router_logits", 1}}, "tokens", tokens, tokens);
    trial.verdict =
        checkRoutedMoe(program, moe, trial.sizes["tokens"],
                       std::min(tiles, moe.topK + 2), random, withGaps(trial));
  }

  /// Adds a trial whose size `name` is the first from `wanted` up that the plan
  /// serves, else the last below it. A plan that serves none up to `cheap` is
  /// forced; that is safe, as it is only ever forced below what it serves.
  Trial &addTrial(Sizes sizes, const std::string &name, int64_t wanted,
                  int64_t cheap) {
    if (plan.packed)
      sizes.emplace(packedName, 1);
    wanted = std::min(wanted, limitOf(name));
    int64_t most = std::min(std::max(cheap, wanted), limitOf(name));
    std::optional<int64_t> served;
    for (int64_t value = 1; value <= most && served < wanted; ++value) {
      sizes[name] = value;
      if (dispatcher.findPlan(dispatcher.bindSizes(sizes)) == &plan)
        served = value;
    }
    sizes[name] = served.value_or(wanted);
    return trials.emplace_back(Trial{&plan, std::move(sizes), !served});
  }

  int64_t limitOf(const std::string &name) const {
    for (const SizeSpec &size : dispatcher.target().sizes)
      if (size.name == name && size.max > 0)
        return size.max;
    badInput("the manifest lacks the size '", name,
             "', which its problem needs");
  }

  InvocationOptions optionsFor(const Trial &trial) const {
    return {.forcedPlan = trial.forced ? &plan : nullptr, .pack = plan.packed};
  }

  /// Also leaves gaps after the rows of each tensor that may have strides.
  InvocationOptions withGaps(Trial &trial) const {
    InvocationOptions options = optionsFor(trial);
    CallSizes sizes = dispatcher.bindSizes(trial.sizes);
    for (const TensorSpec &tensor : dispatcher.tensors()) {
      std::vector<int64_t> shape = shapeOf(tensor, sizes);
      if (tensor.strided &&
          arrayBytes(shape, bytesOf(tensor.type)) <= maxGappedBytes)
        options.layouts[tensor.name] =
            layOut(tensor.type, shape, Spacing::Aligned, /*variety=*/0);
    }
    trial.strided = !options.layouts.empty();
    return options;
  }

  const Program &program;
  const Dispatcher &dispatcher;
  const Plan &plan;
  int64_t tileRows;
  Random random;
  std::vector<Trial> &trials;
};

/// Makes and runs one trial at a size of the user's choice.
class SizeVerifier {
public:
  SizeVerifier(const Program &program, int64_t size, uint64_t seed, bool pack)
      : program(program), dispatcher(program.dispatcher()), size(size),
        seed(seed), random(seed), options{.pack = pack} {}

  Trial operator()(const MoeProblem &moe) {
    Trial trial = trialAt({{"tokens", size}});
    std::vector<int32_t> ids = randomIds(moe.experts, size * moe.topK, random);
    trial.coverage = coverageOf(countLoads(ids, moe.experts), moe.experts,
                                tileRowsOf(*trial.plan));
    trial.verdict = checkMoe(program, moe, ids, random, options);
    return trial;
  }

  Trial operator()(const RouteProblem &route) {
    Trial trial = trialAt({{"tokens", size}});
    trial.verdict = checkRoute(program, route, size, random);
    return trial;
  }

  Trial operator()(const AlignProblem &align) {
    constexpr int64_t topK = 8;
    Trial trial = trialAt({{"tokens", size}, {"topk", topK}});
    std::vector<int32_t> ids = randomIds(align.experts, size * topK, random);
    trial.coverage =
        coverageOf(countLoads(ids, align.experts), align.experts, align.block);
    trial.verdict = checkAlign(program, align, ids, topK);
    return trial;
  }

  Trial operator()(const GemmProblem &gemm) {
    Trial trial = trialAt({{"m", size}});
    trial.coverage = coverageOf(size, tileRowsOf(*trial.plan));
    trial.verdict = checkGemm(program, gemm, size, false, random, options);
    return trial;
  }

  Trial operator()(const SoftmaxProblem &softmax) {
    return runCase(softmax, SoftmaxCase{size});
  }

  Trial operator()(const AttentionProblem &attention) {
    return runCase(attention, AttentionCase{{{size, size}}});
  }

private:
  Trial trialAt(const Sizes &sizes) const {
    Sizes packed = sizes;
    packed.emplace(packedName, 1);
    if (const Plan *plan = dispatcher.findPlan(dispatcher.bindSizes(packed));
        options.pack && plan && plan->packed)
      return {plan, packed};
    return {&dispatcher.choosePlan(dispatcher.bindSizes(sizes)), sizes};
  }

  Trial runCase(const auto &problem, const auto &given) const {
    const Plan &plan =
        dispatcher.choosePlan(sizesOf(dispatcher, problem, given));
    std::vector<Trial> trials;
    PlanVerifier(program, plan, seed, trials).runCase(problem, given);
    return trials.front();
  }

  const Program &program;
  const Dispatcher &dispatcher;
  int64_t size;
  uint64_t seed;
  Random random;
  InvocationOptions options;
};

} // namespace

Sizes shownSizes(const CallSizes &bound) {
  Sizes sizes;
  for (const NamedSize &size : bound.shapeSizes())
    sizes.emplace(size.name, size.value);
  return sizes;
}

Trial verifySize(const Program &program, const Problem &problem, int64_t size,
                 uint64_t seed, bool pack) {
  return std::visit(SizeVerifier(program, size, seed, pack), problem);
}

std::vector<Trial> verifyPlans(const Program &program, const Problem &problem,
                               uint64_t seed) {
  std::vector<Trial> trials;
  for (const Plan &plan : program.dispatcher().target().plans)
    std::visit(PlanVerifier(program, plan, seed, trials), problem);
  return trials;
}

} // namespace kernelgen

//===- SweepTest.cpp - Seeded random shapes, every plan -------------------===//

#include "Harness.h"
#include "kernelgen/Reference/Routing.h"
#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Math.h"

using namespace kernelgen;

namespace {

class Sweep : public OnEachTarget {
protected:
  void expectEveryPlanRight(const Built &built, const Problem &problem) {
    std::vector<Trial> trials =
        verifyPlans(built.program, problem, random.below(1000));
    EXPECT_GE(trials.size(), built.program.dispatcher().target().plans.size());
    for (const Trial &trial : trials)
      EXPECT_EQ(trial.verdict.failure(), "")
          << "plan " << trial.plan->name << ", "
          << testing::PrintToString(trial.sizes);
  }

  /// From less than one K tile to several, and seldom a whole number of them.
  int64_t rowLength() {
    return rowGranule * (1 + random.below(random.below(3) ? 50 : 6));
  }

  static DataType typeFor(int round) {
    return round % 2 ? DataType::F16 : DataType::BF16;
  }

  /// Neighbouring targets take turns at a sweep's rounds.
  static int turn() {
    std::array targets{"gfx90a",  "gfx942",  "gfx950",
                       "gfx1151", "gfx1201", "gfx1250"};
    return std::ranges::find(targets, GetParam()) - targets.begin();
  }

  /// Each target meets different shapes.
  Random random{std::stoull(GetParam().substr(3), nullptr, 16)};
};

TEST_P(Sweep, Moe) {
  for (int round = 0; round < 3; ++round) {
    int64_t experts = 1 + random.below(round == 0 ? 4 : 300);
    MoeProblem moe{typeFor(round + turn()),
                   rowLength(),
                   rowLength(),
                   experts,
                   1 + random.below(std::min<int64_t>(experts, 10)),
                   static_cast<Activation>((round + turn()) % 3),
                   round == 0 ? Combine::Reduce : Combine::Atomic};
    SCOPED_TRACE(argumentsFor(moe));
    Built built(moe, GetParam());
    expectEveryPlanRight(built, moe);
    std::vector<int32_t> ids =
        randomIds(experts, (1 + random.below(20)) * moe.topK, random);
    EXPECT_EQ(checkMoe(built.program, moe, ids, random).failure(), "");
  }
}

TEST_P(Sweep, MoeAtTheLimits) {
  std::vector problems{MoeProblem{DataType::BF16, 8, 8, 1, 1}};
  // So large a router is slow to build. Rows of 8 would also show that gfx90a
  // flushes the subnormals of fp16.
  if (turn() % 3 == 1)
    problems.push_back({DataType::F16, 8, 8, maxExperts, maxTopK});
  for (const MoeProblem &moe : problems) {
    SCOPED_TRACE(argumentsFor(moe));
    expectEveryPlanRight(Built(moe, GetParam()), moe);
  }
}

TEST_P(Sweep, Gemm) {
  for (int round = 0; round < 3; ++round) {
    GemmProblem gemm{typeFor(round), round == 0 ? 1 : 1 + random.below(600),
                     rowLength()};
    SCOPED_TRACE(argumentsFor(gemm));
    expectEveryPlanRight(Built(gemm, GetParam()), gemm);
  }
}

TEST_P(Sweep, Formats) {
  using enum Format;
  constexpr std::array everyPlanFor{Int4, Fp8Block, Mxfp4A8, Int8, Fp8, Mxfp4};
  for (const FormatSpec &spec : allFormats().subspan(1)) {
    if (spec.weights.coding == Coding::E4M3Fnuz && GetParam() != "gfx942")
      continue;
    int round = static_cast<int>(spec.format) + turn();
    int64_t granule = std::max(spec.weights.reach, rowGranule);
    auto length = [&] { return roundUp(rowLength(), granule); };
    auto often = [&] { return random.below(3) == 0; };
    MoeProblem moe{.type = typeFor(round),
                   .hidden = length(),
                   .inter = length(),
                   .experts = 4 + 2 * random.below(8),
                   .topK = 1 + random.below(2),
                   .combine = often() ? Combine::Atomic : Combine::Reduce,
                   .format = spec.format,
                   .biases = often(),
                   .interleaved =
                       often() && spec.weights.scaling != Scaling::Block,
                   .swigluLimit = often() ? 7.0 : 0.0,
                   .weightOnInput = often(),
                   .sharedExperts = often(),
                   .localExperts = often() ? 3 : 0};
    if (often())
      moe.router = {Scoring::Sigmoid, often(), true, 2, 1, 2.5};
    // Building every plan takes seconds, so each target does so for one format.
    std::string flags = round % 2 ? " --tile 16x64x128" : " --tile 64x64x128";
    if (spec.format == everyPlanFor[turn()])
      flags = "";
    SCOPED_TRACE(argumentsFor(moe) + flags);
    expectEveryPlanRight(Built(moe, GetParam(), flags), moe);
  }
}

TEST_P(Sweep, Int8) {
  constexpr std::array floats{DataType::BF16, DataType::F16, DataType::F32};
  GemmProblem gemm{DataType::I8, 1 + random.below(300), rowLength(),
                   floats[turn() % 3], turn() % 2 == 0};
  SCOPED_TRACE(argumentsFor(gemm));
  expectEveryPlanRight(Built(gemm, GetParam()), gemm);

  gemm.input = {floats[turn() / 2], static_cast<InputActivation>(turn() % 3),
                std::array{0, 16, 64, 256}[turn() % 4]};
  gemm.k = roundUp(gemm.k, std::max(gemm.input->rotation, rowGranule));
  SCOPED_TRACE(argumentsFor(gemm));
  expectEveryPlanRight(Built(gemm, GetParam(), "--m 40"), gemm);
}

TEST_P(Sweep, Align) {
  std::vector<AlignProblem> problems{
      {1, 1}, {maxExperts, 16}, {3, maxAlignBlock}};
  while (problems.size() < 5)
    problems.push_back({1 + random.below(500), 1 + random.below(130)});
  for (const AlignProblem &align : problems) {
    SCOPED_TRACE(argumentsFor(align));
    expectEveryPlanRight(Built(align, GetParam()), align);
  }
}

TEST_P(Sweep, Softmax) {
  std::vector<int64_t> widths{1, 4096, maxRowLength};
  for (int64_t most = turn() % 2 ? 16 : 128; most < maxRowLength; most *= 64)
    widths.push_back(most / 2 + random.below(most));
  int round = 0;
  for (int64_t cols : widths) {
    SoftmaxProblem softmax{++round % 3 == 1 ? DataType::F32 : typeFor(round),
                           cols};
    SCOPED_TRACE(argumentsFor(softmax));
    expectEveryPlanRight(Built(softmax, GetParam()), softmax);
  }
}

TEST_P(Sweep, Attention) {
  // Each target meets each width, and each grid and type. Each option is on in
  // half the rounds.
  std::array<int, 8> order{0, 1, 2, 3, 4, 5, 6, 7};
  random.shuffle(std::span<int>(order));
  for (int round :
       turn() % 2 ? std::array{0, 1, 6, 7} : std::array{2, 3, 4, 5}) {
    int64_t width = 64 * (1 + round % 4), kvHeads = 1 + random.below(2);
    int options = order[round];
    AttentionProblem attention{.type = typeFor(round + round / 4),
                               .heads = kvHeads * (1 + random.below(3)),
                               .kvHeads = kvHeads,
                               .headDim = width,
                               .valueDim = width == 192 ? 128 : width,
                               .causal = options >= 2,
                               .window =
                                   options >= 5 ? 1 + random.below(200) : 0,
                               .sinks = (options & 1) != 0,
                               .packed = (options & 2) != 0,
                               .lse = options % 3 != 0,
                               .scale = 0.125};
    std::string grid = round < 4 ? "" : " --grid persistent";
    SCOPED_TRACE(argumentsFor(attention) + grid);
    Built built(attention, GetParam(), grid);
    expectEveryPlanRight(built, attention);

    auto anyLengths = [&] {
      return SequenceLengths{random.below(300), random.below(300)};
    };
    AttentionCase given{{2, anyLengths()}, Spacing::Aligned};
    if (attention.packed)
      given.sequences.push_back(anyLengths());
    EXPECT_EQ(checkAttention(built.program, attention, given, random).failure(),
              "");
  }
}

INSTANTIATE_FOR_EACH_TARGET(Sweep);
// It shares the tiles of gfx942, but not its atomics or its subnormals.
INSTANTIATE_TEST_SUITE_P(Cdna2, Sweep, testing::Values("gfx90a"));

} // namespace

//===- SweepTest.cpp - Seeded random shapes, every plan -------------------===//

#include "Harness.h"
#include "kernelgen/Reference/Routing.h"
#include "kernelgen/Reference/Verify.h"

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

  /// Each target meets different shapes.
  Random random{std::stoull(GetParam().substr(3), nullptr, 16)};
};

TEST_P(Sweep, Moe) {
  for (int round = 0; round < 6; ++round) {
    int64_t experts = 1 + random.below(round < 2 ? 4 : 300);
    MoeProblem moe{typeFor(round),
                   rowLength(),
                   rowLength(),
                   experts,
                   1 + random.below(std::min<int64_t>(experts, 10)),
                   static_cast<Activation>(round % 3),
                   static_cast<Combine>(round / 2 % 2)};
    SCOPED_TRACE(argumentsFor(moe));
    Built built(moe, GetParam());
    expectEveryPlanRight(built, moe);
    std::vector<int32_t> ids =
        randomIds(experts, (1 + random.below(20)) * moe.topK, random);
    EXPECT_EQ(checkMoe(built.program, moe, ids, random).failure(), "");
  }
}

TEST_P(Sweep, MoeAtTheLimits) {
  for (MoeProblem moe :
       {MoeProblem{DataType::BF16, 8, 8, 1, 1},
        MoeProblem{DataType::F16, 8, 8, maxExperts, maxTopK}}) {
    SCOPED_TRACE(argumentsFor(moe));
    expectEveryPlanRight(Built(moe, GetParam()), moe);
  }
}

TEST_P(Sweep, Gemm) {
  for (int round = 0; round < 6; ++round) {
    GemmProblem gemm{typeFor(round), round == 0 ? 1 : 1 + random.below(600),
                     rowLength()};
    SCOPED_TRACE(argumentsFor(gemm));
    expectEveryPlanRight(Built(gemm, GetParam()), gemm);
  }
}

TEST_P(Sweep, Align) {
  std::vector<AlignProblem> problems{
      {1, 1}, {maxExperts, 16}, {3, maxAlignBlock}};
  while (problems.size() < 7)
    problems.push_back({1 + random.below(500), 1 + random.below(130)});
  for (const AlignProblem &align : problems) {
    SCOPED_TRACE(argumentsFor(align));
    expectEveryPlanRight(Built(align, GetParam()), align);
  }
}

TEST_P(Sweep, Softmax) {
  std::vector<int64_t> widths{1, 4096, maxRowLength};
  for (int64_t most = 16; most < maxRowLength; most *= 8)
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
  // Each width meets both grids, and each option is on in half the rounds.
  std::array<int, 8> order{0, 1, 2, 3, 4, 5, 6, 7};
  random.shuffle(std::span<int>(order));
  for (int round = 0; round < 8; ++round) {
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

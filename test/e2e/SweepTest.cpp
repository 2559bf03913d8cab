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

INSTANTIATE_FOR_EACH_TARGET(Sweep);

} // namespace

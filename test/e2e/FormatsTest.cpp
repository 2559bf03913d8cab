//===- FormatsTest.cpp - Each quantised format, at seeded random shapes ---===//

#include "Harness.h"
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

TEST_P(Sweep, Formats) {
  using enum Format;
  constexpr std::array everyPlanFor{Int4, Fp8Block, Mxfp4A8, Int8, Fp8, Mxfp4};
  for (const FormatSpec &spec : allFormats().subspan(1)) {
    if (spec.weights.coding == Coding::E4M3Fnuz && GetParam() != "gfx942")
      continue;
    int round = static_cast<int>(spec.format) + turn();
    // These differ in little from an earlier one, so a third of the targets do.
    if (spec.format > Fp8BlockFnuz && round % 3 != 0)
      continue;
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
                   .interleaved = often() &&
                                  spec.weights.scaling != Scaling::Block &&
                                  spec.weights.scaling != Scaling::Nested,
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

  gemm.input = floats[turn() / 2];
  gemm.activation = static_cast<InputActivation>(turn() % 3);
  gemm.rotation = std::array{0, 16, 64, 256}[turn() % 4];
  gemm.k = roundUp(gemm.k, std::max(gemm.rotation, rowGranule));
  SCOPED_TRACE(argumentsFor(gemm));
  expectEveryPlanRight(Built(gemm, GetParam(), "--m 40"), gemm);
}

INSTANTIATE_FOR_EACH_TARGET(Sweep);
// It shares the tiles of gfx942, but not its atomics or its subnormals.
INSTANTIATE_TEST_SUITE_P(Cdna2, Sweep, testing::Values("gfx90a"));

} // namespace

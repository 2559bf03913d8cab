//===- VerifyTest.cpp - verify must catch wrong kernels -------------------===//
//
// A second MoE, written apart from the reference, runs on the fake device. As
// it stands it must pass, and with any one defect it must fail.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Reference/Verify.h"

#include "Helpers/FakeDevice.h"
#include "Operations/Gemm/Reference.h"
#include "Operations/Moe/Reference.h"
#include "kernelgen/Reference/TestData.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Floats.h"

#include <numeric>

using namespace kernelgen;

namespace {

enum class Defect {
  None,
  DropsKTileInStage1,
  DropsKTileInStage2,
  OneWrongColumn,
  MissesOneSlot,
  LosesLastRowOfTile,
  MixesUpTokens,
  WrapsLastExpert,
  SwapsGateAndUp,
  LeavesIdleTokensUnwritten,
  TakesIdAboveRange,
  Faults
};

Manifest moeManifest(const MoeProblem &moe) {
  using enum TensorRole;
  std::string h = strCat(moe.hidden), i = strCat(moe.inter);
  std::string e = strCat(moe.experts), k = strCat(moe.topK);
  Manifest manifest{"test", Problem(moe).toJson()};
  manifest.tensors = {
      makeTensor("x", Input, moe.type, {"tokens", h}),
      makeTensor("w1", Input, moe.type, {e, "2 * " + i, h}),
      makeTensor("w2", Input, moe.type, {e, h, i}),
      makeTensor("topk_ids", Input, DataType::I32, {"tokens", k}),
      makeTensor("topk_weights", Input, DataType::F32, {"tokens", k}),
      makeTensor("out", Output, moe.type, {"tokens", h})};
  Expr tokens = Expr::named("tokens");
  auto plan = [&](const std::string &name, const Expr &when, int64_t tileRows) {
    Launch launch{name, {1, 1, 1}};
    for (const TensorSpec &tensor : manifest.tensors)
      launch.arguments.push_back({Argument::Kind::Tensor, tensor.name});
    launch.arguments.push_back({Argument::Kind::I64, "", tokens});
    launch.arguments.push_back({Argument::Kind::I64, "", tileRows});
    return Plan{name, when, "", tileRows, {}, {launch}};
  };
  manifest.targets = {makeTarget(
      {{"tokens", 1 << 20}},
      {plan("decode", tokens <= 12, 4), plan("middle", tokens <= 1000, 8),
       plan("prefill", tokens <= 65535, 16), plan("huge", 1, 16)})};
  return manifest;
}

class DefectiveMoe {
public:
  DefectiveMoe(const MoeProblem &moe, Defect defect,
               std::span<const std::byte> arguments)
      : moe(moe), defect(defect), x(argumentAt<uint16_t *>(arguments, 0)),
        w1(argumentAt<uint16_t *>(arguments, 8)),
        w2(argumentAt<uint16_t *>(arguments, 16)),
        ids(argumentAt<int32_t *>(arguments, 24)),
        weights(argumentAt<float *>(arguments, 32)),
        out(argumentAt<std::byte *>(arguments, 40)),
        tokens(argumentAt<int64_t>(arguments, 48)),
        tileRows(argumentAt<int64_t>(arguments, 56)), loads(moe.experts) {}

  void run() {
    if (defect == Defect::Faults)
      failCheck("a load outside every tensor");
    for (int64_t token = 0; token < tokens; ++token) {
      std::vector<float> sum(moe.hidden);
      bool idle = true;
      for (int64_t slot = token * moe.topK; slot < (token + 1) * moe.topK;
           ++slot)
        if (std::optional<int64_t> expert = expertOf(slot)) {
          addSlot(slot, *expert, sum);
          idle = false;
        }
      if (defect == Defect::OneWrongColumn)
        sum.back() = sum.front();
      if (!idle || defect != Defect::LeavesIdleTokensUnwritten)
        encodeFloats(moe.type, sum,
                     {out + token * moe.hidden * 2, sum.size() * 2});
    }
  }

private:
  std::optional<int64_t> expertOf(int64_t slot) {
    int64_t id = ids[slot];
    if (defect == Defect::TakesIdAboveRange && id == moe.experts)
      return id - 1;
    if (id < 0 || id >= moe.experts ||
        (defect == Defect::MissesOneSlot && slot == (tokens - 1) * moe.topK) ||
        (defect == Defect::LosesLastRowOfTile && ++loads[id] % tileRows == 0))
      return std::nullopt;
    return defect == Defect::WrapsLastExpert ? id % (moe.experts - 1) : id;
  }

  void addSlot(int64_t slot, int64_t expert, std::vector<float> &sum) const {
    int64_t token = slot / moe.topK;
    if (defect == Defect::MixesUpTokens)
      token = std::min(token, tokens - 2);
    std::vector<float> input(moe.hidden), hidden(moe.inter);
    for (int64_t h = 0; h < moe.hidden; ++h)
      input[h] = widen(x[token * moe.hidden + h]);
    if (defect == Defect::DropsKTileInStage1)
      input.resize(moe.hidden - 8);
    for (int64_t i = 0; i < moe.inter; ++i) {
      float gate = dot(input, w1 + (expert * 2 * moe.inter + i) * moe.hidden);
      float up =
          dot(input, w1 + ((expert * 2 + 1) * moe.inter + i) * moe.hidden);
      if (defect == Defect::SwapsGateAndUp)
        std::swap(gate, up);
      hidden[i] = roundTo(moe.type, gate * up / (1 + std::exp(-gate)));
    }
    if (defect == Defect::DropsKTileInStage2)
      hidden.resize(moe.inter - 8);
    for (int64_t h = 0; h < moe.hidden; ++h) {
      sum[h] += roundTo(
          moe.type, dot(hidden, w2 + (expert * moe.hidden + h) * moe.inter) *
                        weights[slot]);
      if (moe.combine == Combine::Atomic)
        sum[h] = roundTo(moe.type, sum[h]);
    }
  }

  float widen(uint16_t bits) const {
    return moe.type == DataType::BF16 ? bf16ToFloat(bits) : fp16ToFloat(bits);
  }

  float dot(const std::vector<float> &a, const uint16_t *b) const {
    return std::inner_product(
        a.begin(), a.end(), b, 0.0F, std::plus(),
        [this](float value, uint16_t bits) { return value * widen(bits); });
  }

  const MoeProblem &moe;
  Defect defect;
  const uint16_t *x, *w1, *w2;
  const int32_t *ids;
  const float *weights;
  std::byte *out;
  int64_t tokens, tileRows;
  std::vector<int64_t> loads;
};

class VerifyMoe : public testing::Test {
protected:
  std::vector<Trial> verify(const MoeProblem &moe, Defect defect,
                            uint64_t seed = 0) {
    fake.emplace(moeManifest(moe));
    fake->device.onLaunch = [&](auto &, auto &,
                                std::span<const std::byte> arguments) {
      DefectiveMoe(moe, defect, arguments).run();
    };
    return verifyPlans(fake->program, moe, seed);
  }

  std::optional<FakeProgram> fake;
};

TEST_F(VerifyMoe, EveryPlanMeetsEachKindOfTile) {
  std::vector<Trial> trials =
      verify({DataType::BF16, 16, 8, 60, 4}, Defect::None);
  ASSERT_EQ(trials.size(), 4U);
  for (const Trial &trial : trials) {
    EXPECT_GT(trial.coverage->fullTiles, 0);
    EXPECT_GT(trial.coverage->partialTiles, 0);
    EXPECT_GE(trial.coverage->emptyExperts, 55);
    EXPECT_EQ(trial.verdict.rows(), trial.sizes.at("tokens"));
    EXPECT_EQ(trial.forced, trial.plan->name == "huge");
  }
  EXPECT_EQ(trials[0].sizes.at("tokens"), 12);
  EXPECT_EQ(trials[2].sizes.at("tokens"), 1001);
}

TEST_F(VerifyMoe, ARightKernelPassesAtAwkwardShapes) {
  Random random(3);
  for (uint64_t seed = 0; seed < 60; ++seed) {
    int64_t experts = std::array{1, 2, 3, 40}[random.below(4)];
    MoeProblem moe{seed % 2 ? DataType::F16 : DataType::BF16,
                   8 + 8 * random.below(3),
                   8 + 8 * random.below(3),
                   experts,
                   1 + random.below(std::min(experts, maxTopK)),
                   Activation::Silu,
                   seed % 3 ? Combine::Atomic : Combine::Reduce};
    for (const Trial &trial : verify(moe, Defect::None, seed))
      ASSERT_EQ(trial.verdict.failure(), "") << Problem(moe).toJson();
  }
}

TEST_F(VerifyMoe, EachDefectFailsEveryPlan) {
  // These have the wider tolerance of each kind, and the most slots to hide in.
  for (Combine combine : {Combine::Reduce, Combine::Atomic}) {
    MoeProblem moe{DataType::BF16, 256, 128, 32, 32, Activation::Silu, combine};
    for (int defect = 1; defect <= static_cast<int>(Defect::Faults); ++defect)
      for (const Trial &trial : verify(moe, static_cast<Defect>(defect)))
        EXPECT_FALSE(trial.verdict.passed())
            << "defect " << defect << ", plan " << trial.plan->name;
  }
}

TEST_F(VerifyMoe, SampledRowsStillFindDefects) {
  // At Qwen3-30B's size the reference computes only a sample of distinct rows.
  MoeProblem moe{DataType::BF16, 2048, 768, 6, 2};
  Manifest manifest = moeManifest(moe);
  std::erase_if(manifest.targets[0].plans,
                [](const Plan &plan) { return plan.name != "middle"; });
  manifest.targets[0].plans[0].when = Expr::parse("tokens >= 500");
  FakeProgram large(manifest);
  for (Defect defect :
       {Defect::None, Defect::DropsKTileInStage1, Defect::LosesLastRowOfTile}) {
    large.device.onLaunch = [&](auto &, auto &,
                                std::span<const std::byte> arguments) {
      DefectiveMoe(moe, defect, arguments).run();
    };
    Verdict verdict = verifyPlans(large.program, moe, 0).at(0).verdict;
    EXPECT_EQ(verdict.passed(), defect == Defect::None) << verdict.failure();
    EXPECT_EQ(verdict.rows(), 500);
  }
}

TEST_F(VerifyMoe, RefusesAProblemThatTheTensorsContradict) {
  verify({DataType::BF16, 16, 8, 4, 2}, Defect::None);
  EXPECT_REFUSED(
      verifyPlans(fake->program, MoeProblem{DataType::BF16, 16, 16, 4, 2}, 0),
      "'w1'");
}

} // namespace

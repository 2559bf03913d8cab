//===- VerifyAttentionTest.cpp - verify must catch wrong attention --------===//
//
// A flash attention, written apart from the reference, runs on the fake device.
// It rounds as a GPU does. As it stands it must pass, and with any one defect
// it must fail.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Reference/Verify.h"

#include "Helpers/FakeDevice.h"
#include "Operations/Attention/Reference.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Floats.h"

using namespace kernelgen;

namespace {

enum class Defect {
  None,
  AlignsTopLeft,
  SeesOneKeyTooMany,
  WindowIsOneTooWide,
  DropsLastKeyOfTile,
  NeverMovesTheMaximum,
  ForgetsToRescale,
  TruncatesTheResult,
  TakesWrongKvHead,
  IgnoresTheScaleTensor,
  ScalesTheSink,
  IgnoresStridesOfV,
  MultipliesPaddingByZero,
  WritesPastTheRow,
  LseIsInBaseTwo,
  Count
};

constexpr int64_t tileRows = 32, keyTile = 16;

Manifest attentionManifest(const AttentionProblem &p) {
  using enum TensorRole;
  std::string h = strCat(p.heads), g = strCat(p.kvHeads);
  std::string d = strCat(p.headDim), e = strCat(p.valueDim);
  Manifest manifest{"test", Problem(p).toJson()};
  manifest.tensors = {
      makeTensor("q", Input, p.type, {"batch", "seq_q", h, d}),
      makeTensor("k", Input, p.type, {"batch", "seq_k", g, d}),
      makeTensor("v", Input, p.type, {"batch", "seq_k", g, e}),
      makeTensor("out", Output, p.type, {"batch", "seq_q", h, e}),
      makeTensor("scale", Input, DataType::F32, {"1"}),
      makeTensor("sinks", Input, DataType::F32, {h}),
      makeTensor("lse", Output, DataType::F32, {"batch", h, "seq_q"})};
  manifest.tensors[4].optional = true;
  manifest.tensors[5].optional = !p.sinks;

  Launch launch{"attention", {1, 1, 1}};
  auto pass = [&](const std::string &name) {
    launch.arguments.push_back({Argument::Kind::I64, "", Expr::named(name)});
  };
  for (TensorSpec &tensor : manifest.tensors) {
    launch.arguments.push_back({Argument::Kind::Tensor, tensor.name});
    tensor.strided = tensor.shape.size() == 4;
    for (size_t axis = 0; tensor.strided && axis < 3; ++axis)
      pass(tensor.strideName(axis));
  }
  for (const char *size : {"batch", "seq_q", "seq_k"})
    pass(size);
  auto plan = [&](const std::string &name, const char *when) {
    return Plan{name, Expr::parse(when), "", tileRows, {}, {launch}};
  };
  manifest.targets = {
      makeTarget({{"batch", 99}, {"seq_q", 9999}, {"seq_k", 9999}},
                 {plan("short", "seq_k <= 100"), plan("middle", "seq_k < 4096"),
                  plan("long", "1")})};
  return manifest;
}

struct Heads {
  uint16_t *base;
  std::array<int64_t, 3> strides;

  uint16_t *row(int64_t batch, int64_t index, int64_t head) const {
    return base + batch * strides[0] + index * strides[1] + head * strides[2];
  }
};

struct Arguments {
  Heads q, k, v, out;
  float *scale, *sinks, *lse;
  int64_t batch, queries, keys;
};

class DefectiveAttention {
public:
  DefectiveAttention(const AttentionProblem &problem, Defect defect,
                     const Arguments &arguments)
      : p(problem), defect(defect), a(arguments) {
    if (has(Defect::IgnoresStridesOfV))
      a.v.strides = {a.keys * p.kvHeads * p.valueDim, p.kvHeads * p.valueDim,
                     p.valueDim};
  }

  void run() const {
    for (int64_t batch = 0; batch < a.batch; ++batch)
      for (int64_t head = 0; head < p.heads; ++head)
        for (int64_t query = 0; query < a.queries; ++query)
          attend(batch, head, query);
  }

private:
  bool has(Defect asked) const { return defect == asked; }

  float widen(uint16_t bits) const {
    return p.type == DataType::BF16 ? bf16ToFloat(bits) : fp16ToFloat(bits);
  }

  bool sees(int64_t query, int64_t key) const {
    int64_t place =
        query + (has(Defect::AlignsTopLeft) ? 0 : a.keys - a.queries);
    if (has(Defect::DropsLastKeyOfTile) && key % keyTile == keyTile - 1)
      return false;
    return (!p.causal || key <= place + has(Defect::SeesOneKeyTooMany)) &&
           (!p.window ||
            key > place - p.window - has(Defect::WindowIsOneTooWide));
  }

  void attend(int64_t batch, int64_t head, int64_t query) const {
    int64_t kvHead = has(Defect::TakesWrongKvHead)
                         ? head % p.kvHeads
                         : head / (p.heads / p.kvHeads);
    float scale =
        a.scale && !has(Defect::IgnoresTheScaleTensor) ? *a.scale : p.scale;
    float most = -INFINITY, sum = 0;
    if (a.sinks) {
      most = a.sinks[head] * (has(Defect::ScalesTheSink) ? scale : 1);
      sum = 1;
    }
    std::vector<float> out(p.valueDim);
    for (int64_t key = 0; key < a.keys; ++key) {
      if (!sees(query, key))
        continue;
      float score = 0;
      for (int64_t i = 0; i < p.headDim; ++i)
        score += widen(a.q.row(batch, query, head)[i]) *
                 widen(a.k.row(batch, key, kvHead)[i]);
      score *= scale;
      // The maximum may lag by a factor of 2^8.
      if (score > most + std::log(256.0F) &&
          (sum == 0 || !has(Defect::NeverMovesTheMaximum))) {
        float shrink = std::exp(most - score);
        sum *= shrink;
        for (float &value : out)
          value *= has(Defect::ForgetsToRescale) ? 1 : shrink;
        most = score;
      }
      float weight = std::exp(score - most);
      sum += weight;
      weight = roundTo(p.type, weight);
      for (int64_t i = 0; i < p.valueDim; ++i)
        out[i] += weight * widen(a.v.row(batch, key, kvHead)[i]);
    }
    if (has(Defect::MultipliesPaddingByZero) && batch + 1 < a.batch)
      out[0] += 0 * widen(*a.v.row(batch, a.keys, kvHead));
    store(a.out.row(batch, query, head), out, sum);
    a.lse[(batch * p.heads + head) * a.queries + query] =
        most + (has(Defect::LseIsInBaseTwo) ? std::log2(sum) : std::log(sum));
  }

  void store(uint16_t *row, std::vector<float> &out, float sum) const {
    for (float &value : out)
      value = sum == 0 ? 0 : value / sum;
    encodeFloats(p.type, out,
                 std::as_writable_bytes(std::span(row, out.size())));
    // This loses two bits.
    for (size_t i = 0; has(Defect::TruncatesTheResult) && i < out.size(); ++i)
      row[i] &= ~3;
    if (has(Defect::WritesPastTheRow) && row == a.out.base &&
        a.out.strides[2] > p.valueDim)
      row[p.valueDim] = 0;
  }

  const AttentionProblem &p;
  Defect defect;
  Arguments a;
};

class VerifyAttention : public testing::Test {
protected:
  const Program &load(Defect defect) {
    fake.emplace(attentionManifest(problem));
    fake->device.onLaunch = [this, defect](auto &, auto &, auto arguments) {
      DefectiveAttention(problem, defect, argumentAt<Arguments>(arguments, 0))
          .run();
    };
    return fake->program;
  }

  AttentionProblem problem{DataType::BF16, 4,     2,    64,   64, true, 40,
                           true,           false, true, 0.125};
  std::optional<FakeProgram> fake;
};

TEST_F(VerifyAttention, ARightKernelPasses) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    problem.type = seed % 2 ? DataType::F16 : DataType::BF16;
    problem.causal = seed % 3 != 0;
    problem.window = seed % 3 == 2 ? 1 + 5 * seed : 0;
    problem.sinks = seed >= 6;
    problem.scale = std::array{0.125, 1e-9, 2e-4, 500.0, 1.0}[seed % 5];
    for (const Trial &trial : verifyPlans(load(Defect::None), problem, seed)) {
      ASSERT_EQ(trial.verdict.failure(), "") << Problem(problem).toJson();
      EXPECT_EQ(trial.forced,
                trial.plan->name == "long" || (trial.plan->name == "middle" &&
                                               trial.sizes.at("seq_k") <= 100));
    }
  }
}

TEST_F(VerifyAttention, EachDefectFailsEveryPlan) {
  for (int number = 1; number < static_cast<int>(Defect::Count); ++number) {
    auto defect = static_cast<Defect>(number);
    std::set<std::string> caught;
    for (const Trial &trial : verifyPlans(load(defect), problem, 0))
      if (!trial.verdict.passed())
        caught.insert(trial.plan->name);
    EXPECT_EQ(caught.size(), 3U) << "defect " << number;
  }
}

TEST_F(VerifyAttention, ALargeSizeIsJudgedBySample) {
  Trial right = verifySize(load(Defect::None), problem, 4096, 0);
  EXPECT_EQ(right.plan->name, "long");
  EXPECT_FALSE(right.forced);
  EXPECT_EQ(right.verdict.failure(), "");
  EXPECT_LT(right.verdict.rows(), 4096 * problem.heads);
  EXPECT_THAT(verifySize(load(Defect::WindowIsOneTooWide), problem, 4096, 0)
                  .verdict.failure(),
              testing::HasSubstr("of 4096 on 4096 keys"));
}

} // namespace

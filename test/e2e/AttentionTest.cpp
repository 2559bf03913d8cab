//===- AttentionTest.cpp - Faults that other attention kernels had --------===//

#include "Harness.h"
#include "Operations/Attention/Reference.h"
#include "Operations/Softmax/Operation.h"
#include "kernelgen/Emulator/Emulator.h"
#include "kernelgen/Support/Floats.h"

using namespace kernelgen;
using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;

namespace {

constexpr int64_t width = 64;

AttentionProblem plain(int64_t heads = 1, int64_t kvHeads = 1) {
  return {.heads = heads,
          .kvHeads = kvHeads,
          .headDim = width,
          .valueDim = width,
          .scale = 0.125};
}

Sizes lengths(int64_t queries, int64_t keys, int64_t batch = 1) {
  return {{"batch", batch}, {"seq_q", queries}, {"seq_k", keys}};
}

/// Gives all of each row one value.
void fillRows(DeviceBuffer &buffer, const std::vector<float> &values) {
  for (size_t row = 0; row < values.size(); ++row)
    fillBf16(buffer, values[row], row * width, width);
}

void expectRows(Invocation &call, const std::vector<float> &values) {
  ASSERT_EQ(call.buffer("out").bytes(), std::ssize(values) * width * 2);
  for (size_t row = 0; row < values.size(); ++row)
    EXPECT_THAT(readBf16(call.buffer("out"), row * width, width),
                Each(values[row]))
        << "row " << row << " of plan " << call.plan().name;
}

const std::vector<Plan> &plansOf(const Built &built) {
  return built.program.dispatcher().target().plans;
}

/// Queries and keys stay zero, so each output is a mean of values.
class Attention : public OnEachTarget {};

TEST_P(Attention, FullyMaskedRowsGiveZerosAndNoLogarithm) {
  AttentionProblem problem = plain();
  problem.causal = problem.lse = true;
  Built built(problem, GetParam());
  for (const Plan &plan : plansOf(built)) {
    Invocation call = built.prepare(lengths(4, 2), {&plan});
    fillRows(call.buffer("v"), {1, 3});
    call.run();
    expectRows(call, {0, 0, 1, 2});
    EXPECT_THAT(call.buffer("lse").readAll<float>(),
                ElementsAre(-INFINITY, -INFINITY, FloatNear(0, 1e-6),
                            FloatNear(std::log(2.0F), 1e-6)));
  }
}

TEST_P(Attention, NaNAfterTheKeysStaysOut) {
  // The gap after the first sequence holds NaN, as the emulator's LDS does.
  TensorLayout gapped{{1024 * width, width, width, 1}};
  Built built(plain(), GetParam());
  for (const Plan &plan : plansOf(built)) {
    Invocation call = built.prepare(
        lengths(3, 9, 2),
        {.forcedPlan = &plan, .layouts = {{"k", gapped}, {"v", gapped}}});
    fillRows(call.buffer("v"), std::vector<float>(18, 1));
    call.run();
    expectRows(call, std::vector<float>(6, 1));
  }
}

TEST_P(Attention, NeighbouringHeadsShareAKvHead) {
  Built built(plain(6, 2), GetParam());
  Invocation call = built.prepare(lengths(1, 1));
  fillRows(call.buffer("v"), {0, 1});
  call.run();
  expectRows(call, {0, 0, 0, 1, 1, 1});
}

TEST_P(Attention, TheScaleMayBeZeroOrNegative) {
  AttentionProblem problem = plain();
  problem.causal = true;
  Built built(problem, GetParam());
  Sizes sizes = lengths(3, 2);
  sizes["has_scale"] = 1;
  for (auto [scale, last] : {std::pair(1.0F, 3.0F), {0, 2}, {-1, 1}}) {
    for (const Plan &plan : plansOf(built)) {
      Invocation call = built.prepare(sizes, {&plan});
      call.buffer("scale").write(std::as_bytes(std::span(&scale, 1)));
      fillRows(call.buffer("q"), {1, 1, 1});
      fillRows(call.buffer("k"), {-1, 1});
      fillRows(call.buffer("v"), {1, 3});
      call.run();
      expectRows(call, {0, 1, last});
    }
  }
}

TEST_P(Attention, ANaNInAQueryReachesOnlyItsRow) {
  Built built(plain(), GetParam());
  for (const Plan &plan : plansOf(built)) {
    Invocation call = built.prepare(lengths(3, 256), {&plan});
    fillBf16(call.buffer("q"), NAN, width + 5, 1);
    fillRows(call.buffer("v"), std::vector<float>(256, 1));
    call.run();
    EXPECT_THAT(readBf16(call.buffer("out"), 0, width), Each(1));
    EXPECT_THAT(readBf16(call.buffer("out"), width, width),
                Each(testing::IsNan()));
    EXPECT_THAT(readBf16(call.buffer("out"), 2 * width, width), Each(1));
  }
}

TEST_P(Attention, WrongBoundsReachNoOtherMemory) {
  using Bounds = std::array<int32_t, 4>;
  AttentionProblem problem = plain();
  problem.varlen = problem.causal = problem.lse = true;
  Built built(problem, GetParam());
  // Wrong bounds give two sequences the same rows.
  std::unique_ptr<Device> device = createEmulator({.checksWorkgroups = false});
  Program program(built.bundle, built.bundle.target(GetParam()), *device);
  const Bounds sound{0, 4, 6, 10};
  for (const Bounds &wrong : {Bounds{0, 4, 999, 10}, Bounds{0, 4, 2, 1},
                              Bounds{0, 4, INT32_MIN, INT32_MAX}}) {
    for (bool ofQueries : {false, true}) {
      Invocation call(program,
                      program.dispatcher().bindSizes(
                          {{"bounds", 4}, {"total_q", 10}, {"total_k", 10}}));
      call.buffer("cu_seqlens_q")
          .write(std::as_bytes(std::span(ofQueries ? wrong : sound)));
      call.buffer("cu_seqlens_k")
          .write(std::as_bytes(std::span(ofQueries ? sound : wrong)));
      // The emulator stops at an access outside every tensor.
      EXPECT_NO_THROW(call.run()) << testing::PrintToString(wrong);
    }
  }
}

TEST_P(Attention, HeadsAndSequencesMayLieFourGiBApart) {
  constexpr int64_t far = (int64_t{1} << 31) + 1024;
  TensorLayout apart{{2 * far, width, far, 1}};
  Built built(plain(2, 2), GetParam());
  Invocation call = built.prepare(
      lengths(1, 2, 2),
      {.layouts = {{"q", apart}, {"k", apart}, {"v", apart}, {"out", apart}}});
  fillRows(call.buffer("v"), {1, 2, 3, 4, 5, 6, 7, 8});
  call.run();
  expectRows(call, {2, 3, 6, 7});
}

TEST_P(Attention, APersistentGridTakesMoreTilesThanItHasWorkgroups) {
  AttentionProblem problem = plain(3, 1);
  problem.causal = true;
  Built built(problem, GetParam(), "--grid persistent");
  Random random(1);
  EXPECT_EQ(
      checkAttention(built.program, problem, {{400, {2, 3}}}, random).failure(),
      "");
}

TEST_P(Attention, NothingToDoSucceedsAndNoLengthNeedsWorkspace) {
  Built built(plain(), GetParam());
  EXPECT_NO_THROW(built.prepare(lengths(0, 5)).run());
  EXPECT_NO_THROW(built.prepare(lengths(5, 5, 0)).run());
  const Dispatcher &dispatcher = built.program.dispatcher();
  EXPECT_EQ(dispatcher.workspaceBytes(
                dispatcher.bindSizes(lengths(1 << 17, 1 << 17))),
            0);
}

INSTANTIATE_FOR_EACH_TARGET(Attention);

TEST(AttentionDispatch, Exp2ChangesAt4096KeysOnCdna3) {
  AttentionProblem problem = plain();
  problem.headDim = problem.valueDim = 128;
  Built built(problem, "gfx942");
  auto reasonFor = [&](int64_t length) {
    const Dispatcher &dispatcher = built.program.dispatcher();
    return dispatcher.choosePlan(dispatcher.bindSizes(lengths(length, length)))
        .reason;
  };
  EXPECT_THAT(reasonFor(4095), testing::HasSubstr("exp2 is guarded"));
  EXPECT_THAT(reasonFor(4096), testing::HasSubstr("exp2 is fast"));
}

class Softmax : public OnEachTarget {};

TEST_P(Softmax, ALeadingMaskGivesNoNaN) {
  // The second width does not fit in registers.
  for (int64_t cols : {5001, 300001}) {
    Built built(SoftmaxProblem{DataType::BF16, cols}, GetParam());
    Invocation call = built.prepare({{"rows", 1}});
    fillBf16(call.buffer("x"), -INFINITY, 0, cols - 2);
    call.run();
    EXPECT_THAT(readBf16(call.buffer("out"), 0, cols - 2), Each(0));
    EXPECT_THAT(readBf16(call.buffer("out"), cols - 2, 2), Each(0.5));
  }
}

TEST_P(Softmax, TheLeastAndGreatestValuesAreNoMask) {
  const float most = bf16ToFloat(0x7f7f);
  for (int64_t cols : {64, 1 << 18}) {
    Built built(SoftmaxProblem{DataType::BF16, cols}, GetParam());
    Invocation call = built.prepare({{"rows", 3}});
    fillBf16(call.buffer("x"), -most, 0, 2 * cols);
    fillBf16(call.buffer("x"), most, 2 * cols - 1, cols + 1);
    call.run();
    EXPECT_THAT(readBf16(call.buffer("out"), 0, cols), Each(1.0F / cols));
    EXPECT_THAT(readBf16(call.buffer("out"), 2 * cols - 2, 2),
                ElementsAre(0, 1));
    EXPECT_THAT(readBf16(call.buffer("out"), 2 * cols, cols),
                Each(1.0F / cols));
  }
}

TEST_P(Softmax, StridesAndAnOddAddressAreHonoured) {
  TensorLayout odd{{5, 1}, 1};
  Built built(SoftmaxProblem{DataType::F16, 3}, GetParam());
  Invocation call =
      built.prepare({{"rows", 2}}, {.layouts = {{"x", odd}, {"out", odd}}});
  // This also checks that the gaps, which hold NaN, are untouched.
  call.run();
  EXPECT_EQ(call.buffer("out").readAll<uint16_t>(),
            std::vector(6, floatToFp16(1.0F / 3)));
  EXPECT_NO_THROW(built.prepare({{"rows", 0}}).run());
}

INSTANTIATE_FOR_EACH_TARGET(Softmax);

} // namespace

//===- KnownFaultsTest.cpp - Faults that other MoE kernels had ------------===//

#include "Harness.h"
#include "Operations/PagedAttention/Operation.h"
#include "Operations/Rope/Operation.h"
#include "kernelgen/Emulator/Emulator.h"

#include <numeric>

using namespace kernelgen;
using testing::Each;
using testing::ElementsAre;

namespace {

constexpr DataType bf16 = DataType::BF16;
constexpr DeviceAddress fourGiB = DeviceAddress{1} << 32;

class KnownFaults : public OnEachTarget {
protected:
  /// Multiplies ones by ones in every plan, so each output must be K.
  static void expectSumsOfOnes(const GemmProblem &gemm, int64_t m,
                               const std::string &flags,
                               const Placements &places) {
    Built built(gemm, GetParam(), flags);
    for (const Plan &plan : built.program.dispatcher().target().plans) {
      Invocation call = built.prepare({{"m", m}}, {&plan, places});
      fillBf16(call.buffer("a"), 1, 0, m * gemm.k);
      fillBf16(call.buffer("b"), 1, 0, gemm.n * gemm.k);
      call.run();
      EXPECT_THAT(readBf16(call.buffer("out"), 0, m * gemm.n), Each(gemm.k))
          << plan.name;
    }
  }

  Random random{1};
};

TEST_P(KnownFaults, WeightsPastFourGiBDoNotWrap) {
  MoeProblem moe{bf16, 7168, 2048, 75, 1};
  Built built(moe, GetParam());
  EXPECT_EQ(checkMoe(built.program, moe, std::array{74}, random).failure(), "");
}

TEST_P(KnownFaults, ACachePastFourGiBDoesNotWrap) {
  CacheWriteProblem write{
      {.kvHeads = 2, .headDim = 8, .valueDim = 8, .pageSize = 2}};
  Built built(write, GetParam());
  // Pages, tokens and heads each lie 2^32 elements or more apart.
  constexpr int64_t far = int64_t{1} << 32;
  Invocation call =
      built.prepare({{"tokens", 1}, {"pages", 2}},
                    {.layouts = {{"k_cache", {{4 * far, 2 * far, far, 1}}}}});
  fillBf16(call.buffer("k"), 1, 0, 16);
  writeAll<int32_t>(call, "slot_mapping", std::array{3});
  call.run();
  EXPECT_THAT(readBf16(call.buffer("k_cache"), 0, 48), Each(0));
  EXPECT_THAT(readBf16(call.buffer("k_cache"), 48, 16), Each(1));
}

/// One target for each way in which pages reach shared memory.
class FarPages : public OnEachTarget {};
INSTANTIATE_TEST_SUITE_P(, FarPages,
                         testing::Values("gfx942", "gfx950", "gfx1250"));

TEST_P(FarPages, AreReadWithoutWrapping) {
  constexpr int64_t far = int64_t{1} << 32, width = 8;
  for (int64_t pageSize : {1, 16}) {
    PagedAttentionProblem paged;
    paged.attention.heads = paged.attention.kvHeads = 2;
    paged.attention.headDim = paged.attention.valueDim = width;
    paged.attention.scale = 1;
    paged.pageSize = pageSize;
    Built built(paged, GetParam());
    Invocation call =
        built.prepare({{"tokens", 1},
                       {"batch", 1},
                       {"pages", 2},
                       {"max_pages", 1},
                       {"has_scale", 0}},
                      {.layouts = {{"v_cache", {{2 * far, width, far, 1}}}}});
    int64_t page = pageSize * 2 * width;
    fillBf16(call.buffer("q"), 0, 0, 2 * width);
    fillBf16(call.buffer("k_cache"), 0, 0, 2 * page);
    fillBf16(call.buffer("v_cache"), 0, 0, 2 * page);
    fillBf16(call.buffer("v_cache"), 1, page, width);
    fillBf16(call.buffer("v_cache"), 2, page + width, width);
    writeAll<int32_t>(call, "block_table", std::array{1});
    writeAll<int32_t>(call, "seq_lens", std::array{1});
    writeAll<int32_t>(call, "cu_seqlens_q", std::array{0, 1});
    call.run();
    EXPECT_THAT(readBf16(call.buffer("out"), 0, width), Each(1));
    EXPECT_THAT(readBf16(call.buffer("out"), width, width), Each(2));
  }
}

/// This is slow, and targets address memory in only two ways.
class LongBatch : public OnEachTarget {};
INSTANTIATE_TEST_SUITE_P(, LongBatch, testing::Values("gfx942", "gfx1250"));

TEST_P(LongBatch, PicksPastTwoToThe31ElementsAreCombined) {
  constexpr int64_t tokens = 52430, hidden = 4096, inter = 8, topK = 10;
  Built built(MoeProblem{bf16, hidden, inter, topK, topK}, GetParam());
  // Poisoning the workspace would touch all 4 GiB of it.
  Invocation call =
      built.prepare({{"tokens", tokens}}, {.poisonWorkspace = false});

  // Only the last token is routed. In each slot, silu(32) / 32 gives ones.
  std::vector<int32_t> ids(tokens * topK, -1);
  std::fill_n(ids.rbegin(), topK, 0);
  std::vector<float> weights(ids.size(), 1);
  call.buffer("topk_ids").write(std::as_bytes(std::span(ids)));
  call.buffer("topk_weights").write(std::as_bytes(std::span(weights)));
  fillBf16(call.buffer("x"), 1, (tokens - 1) * hidden, 1);
  fillBf16(call.buffer("w1"), 32, 0, 1);
  fillBf16(call.buffer("w1"), 1.0 / 32, inter * hidden, 1);
  fillBf16(call.buffer("w2"), 1, 0, hidden * inter);
  call.run();
  EXPECT_THAT(readBf16(call.buffer("out"), (tokens - 1) * hidden, hidden),
              Each(10));
  EXPECT_THAT(readBf16(call.buffer("out"), 0, hidden), Each(0));
}

TEST_P(KnownFaults, AnAdvancingAddressCarries) {
  expectSumsOfOnes({bf16, 32, 512}, 32, "--tile 32x32x128",
                   {{"a", fourGiB - 512}, {"b", 2 * fourGiB - 256}});
}

TEST_P(KnownFaults, EveryMoeTensorMayStraddleFourGiB) {
  MoeProblem moe{bf16, 512, 384, 2, 2};
  Built built(moe, GetParam());
  Placements places;
  for (const char *name : {"x", "w1", "w2", "out", "workspace"})
    places.emplace(name, (places.size() + 1) * fourGiB - 256);
  for (const Plan &plan : built.program.dispatcher().target().plans)
    EXPECT_EQ(checkMoe(built.program, moe, std::array{0, 1, 1, 0}, random,
                       {&plan, places})
                  .failure(),
              "")
        << plan.name;
}

TEST_P(KnownFaults, AlignSkipsIdsOutOfRange) {
  std::array ids{0, -1, 2, 0, 99, 2};
  Built built(AlignProblem{4, 4}, GetParam());
  Invocation call = built.prepare({{"tokens", 3}, {"topk", 2}});
  call.buffer("topk_ids").write(std::as_bytes(std::span(ids)));
  call.run();
  std::vector<int32_t> sorted{0, 3, 6, 6, 2, 5, 6, 6};
  sorted.resize(21, 6);
  EXPECT_EQ(call.buffer("sorted_token_ids").readAll<int32_t>(), sorted);
  EXPECT_THAT(call.buffer("expert_ids").readAll<int32_t>(),
              ElementsAre(0, 2, -1, -1, -1, -1));
  EXPECT_THAT(call.buffer("num_tokens_post_pad").readAll<int32_t>(),
              ElementsAre(8));
}

TEST_P(KnownFaults, AlignSkipsTheIdAfterTheLastInALongArray) {
  std::vector<int32_t> ids(20000, 3);
  ids.back() = 1;
  Built built(AlignProblem{3, 4}, GetParam());
  Invocation call = built.prepare({{"tokens", 10000}, {"topk", 2}});
  call.buffer("topk_ids").write(std::as_bytes(std::span(ids)));
  call.run();
  EXPECT_THAT(call.buffer("num_tokens_post_pad").readAll<int32_t>(),
              ElementsAre(4));
}

TEST_P(KnownFaults, ARealPerRankSizeTakesAnyRouting) {
  std::vector<std::vector<int32_t>> routings{{0, 1, 2, 3, 3, 0},
                                             {0, -1, 2, 0, 99, 2},
                                             {-1, -1, -1, -1},
                                             std::vector(600, 3)};
  for (Combine combine : {Combine::Reduce, Combine::Atomic}) {
    MoeProblem moe{bf16, 128, 96, 4, 2, Activation::Silu, combine};
    Built built(moe, GetParam());
    for (const std::vector<int32_t> &ids : routings)
      EXPECT_EQ(checkMoe(built.program, moe, ids, random).failure(), "")
          << combineNames.nameOf(combine) << ' ' << testing::PrintToString(ids);
  }
}

TEST_P(KnownFaults, ZeroTokensSucceedWithNullTensors) {
  Built moe(MoeProblem{bf16, 64, 32, 60, 4}, GetParam());
  Invocation layer = moe.prepare({{"tokens", 0}});
  ASSERT_EQ(layer.buffer("x").address(), 0U);
  EXPECT_NO_THROW(layer.run());

  AlignProblem align{60, 16};
  EXPECT_EQ(
      checkAlign(Built(align, GetParam()).program, align, {}, 4).failure(), "");
}

TEST_P(KnownFaults, AlignIsRightInAnyOrderOfWaves) {
  AlignProblem align{160, 16};
  Built built(align, GetParam());
  std::vector<int32_t> ids(160);
  std::iota(ids.begin(), ids.end(), 0);
  ASSERT_EQ(plainAlign(align, ids).paddedTotal, 2560);
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::unique_ptr<Device> device = createEmulator({.seed = seed});
    Program program(built.bundle, built.bundle.target(""), *device);
    EXPECT_EQ(checkAlign(program, align, ids, 1).failure(), "")
        << "seed " << seed;
  }
}

TEST_P(KnownFaults, APipelinedLoopWaitsForItsLoads) {
  expectSumsOfOnes({bf16, 64, 768}, 16, "", {});
}

INSTANTIATE_FOR_EACH_TARGET(KnownFaults);

} // namespace

//===- AttentionConfigTest.cpp - Attention from a config.json -------------===//

#include "Model/AttentionConfig.h"

#include "Helpers/Helpers.h"

#include <cmath>

using namespace kernelgen;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {

using Shape = std::array<int64_t, 4>;

Shape shapeOf(const AttentionModel &layer) {
  const AttentionProblem &p = layer.problem;
  return {p.heads, p.kvHeads, p.headDim, p.valueDim};
}

class AttentionConfig : public testing::Test {
protected:
  /// A model of 8 layers and 32 heads, with more `fields`.
  AttentionModel read(const std::string &type, const std::string &fields = "",
                      int64_t tensorParallel = 1,
                      const AttentionOverrides &overrides = {}) const {
    std::string text =
        R"({"hidden_size": 4096, "num_hidden_layers": 8, )" + fields +
        R"("num_attention_heads": 32, "model_type": ")" + type + "\"}";
    return readAttentionConfig(scratch.write("config.json", text),
                               tensorParallel, overrides);
  }

  std::vector<int64_t> windows(const std::string &type,
                               const std::string &fields) const {
    std::vector<int64_t> each(8);
    for (size_t layer = 0; layer < each.size(); ++layer)
      each[layer] = read(type, fields, 1, {.layer = layer}).problem.window;
    return each;
  }

  Scratch scratch;
};

TEST_F(AttentionConfig, SplitsHeadsAndCopiesKvHeads) {
  const std::string grouped = R"("num_key_value_heads": 4, )";
  EXPECT_EQ(shapeOf(read("llama")), (Shape{32, 32, 128, 128}));
  EXPECT_EQ(shapeOf(read("llama", R"("head_dim": 64, )")),
            (Shape{32, 32, 64, 64}));
  EXPECT_EQ(shapeOf(read("llama", grouped, 2)), (Shape{16, 2, 128, 128}));
  EXPECT_EQ(shapeOf(read("llama", grouped, 16)), (Shape{2, 1, 128, 128}));
  EXPECT_EQ(shapeOf(readAttentionConfig(
                sourceFile("examples/qwen3-30b-a3b.json"), 1)),
            (Shape{32, 4, 128, 128}));
}

TEST_F(AttentionConfig, FindsTheLayersThatHaveAWindow) {
  using List = std::vector<int64_t>;
  const std::string window = R"("head_dim": 128, "sliding_window": 9, )";
  const std::string upper = window + R"("max_window_layers": 6, )";
  EXPECT_EQ(windows("llama", window), List(8, 0));
  EXPECT_EQ(windows("mistral", window), List(8, 9));
  EXPECT_EQ(windows("qwen2", upper), List(8, 0));
  EXPECT_EQ(windows("qwen2", upper + R"("use_sliding_window": true, )"),
            (List{0, 0, 0, 0, 0, 0, 9, 9}));
  EXPECT_EQ(windows("gpt_oss", window), (List{9, 0, 9, 0, 9, 0, 9, 0}));
  EXPECT_EQ(windows("gemma3_text", window + R"("query_pre_attn_scalar": 1, )"),
            (List{9, 9, 9, 9, 9, 0, 9, 9}));
}

TEST_F(AttentionConfig, ANullIsNotAbsent) {
  EXPECT_EQ(read("mistral").problem.window, 4096);
  EXPECT_EQ(read("mistral", R"("sliding_window": null, )").problem.window, 0);
}

TEST_F(AttentionConfig, IsCausalUnlessToldOtherwise) {
  const std::string encoder = R"("is_causal": false, )";
  EXPECT_TRUE(read("llama").problem.causal);
  EXPECT_FALSE(read("llama", encoder).problem.causal);
  EXPECT_FALSE(read("llama", "", 1, {.causal = false}).problem.causal);
  EXPECT_TRUE(read("llama", encoder, 1, {.causal = true}).problem.causal);
  EXPECT_REFUSED(read("mistral", encoder), "window of 4096", "is_causal");
  EXPECT_FALSE(read("mistral", encoder, 1, {.window = 0}).problem.causal);
}

TEST_F(AttentionConfig, IsNotHinderedByTheKeysOfOtherLayers) {
  EXPECT_EQ(shapeOf(read("mixtral", R"("mlp_bias": true, "moe_novel": 1,
                                       "quantization_config": {"a": 1}, )")),
            (Shape{32, 8, 128, 128}));
}

TEST_F(AttentionConfig, TakesAScaleThatTheModelStates) {
  for (const char *type : {"llama", "olmoe"})
    EXPECT_DOUBLE_EQ(read(type).problem.scale, 1 / std::sqrt(128));
  EXPECT_EQ(read("granite", R"("attention_multiplier": 0.5, )").problem.scale,
            0.5);
  EXPECT_EQ(read("gemma3_text", R"("head_dim": 128, "sliding_window": 9,
                                   "query_pre_attn_scalar": 16, )")
                .problem.scale,
            0.25);
}

TEST_F(AttentionConfig, RefusesWhatItWouldGetWrong) {
  EXPECT_REFUSED(read("novel"), "novel", "llama", "--heads");
  EXPECT_REFUSED(read("gemma3_text", R"("attn_logit_softcapping": 50.0, )"),
                 "attn_logit_softcapping");
  EXPECT_REFUSED(read("deepseek_v32"), "deepseek_v32", "indexer");
  for (std::string member :
       {R"("use_bidirectional_attention": true, )", R"("v_head_dim": 64, )",
        R"("attention_multiplier": 0.5, )", R"("attention_chunk_size": 64, )",
        R"("per_layer_config": {"1": {}}, )", R"("alibi": true, )",
        R"("sliding_window": Infinity, )", R"("use_sliding_window": false, )",
        R"("dtype": "float32", )"})
    EXPECT_REFUSED(read("mistral", member),
                   member.substr(1, member.find('"', 1) - 1));
  EXPECT_REFUSED(read("phi3", R"("head_dim": 100, )"), "100",
                 "a multiple of 8");
  EXPECT_REFUSED(read("llama", R"("layer_types": ["linear_attention"], )"),
                 "linear_attention", "full_attention");
  EXPECT_REFUSED(read("llama", R"("layer_types": ["full_attention"], )"),
                 "no entry for layer 1");
  EXPECT_REFUSED(read("llama", R"("num_key_value_heads": 5, )"), "32", "5");
  EXPECT_REFUSED(read("llama", "", 3), "32", "--tp 3");
  EXPECT_REFUSED(read("llama", "", 1, {.layer = 8}), "--layer is 8", "0 to 7");
}

TEST(PublishedAttention, EveryModelIsRead) {
  if (!sharedFile("configs"))
    GTEST_SKIP() << "KERNELGEN_TEST_DATA is not set";
  auto read = [](const std::string &model, int64_t ranks,
                 std::optional<int64_t> layer = {}) {
    return readAttentionConfig(*sharedFile("configs/" + model + ".json"), ranks,
                               {.layer = layer});
  };
  EXPECT_EQ(shapeOf(read("Mixtral-8x7B-v0.1", 1)), (Shape{32, 8, 128, 128}));
  EXPECT_EQ(shapeOf(read("Qwen3-30B-A3B", 8)), (Shape{4, 1, 128, 128}));
  EXPECT_EQ(shapeOf(read("Qwen3-235B-A22B", 2)), (Shape{32, 2, 128, 128}));

  EXPECT_EQ(shapeOf(read("DeepSeek-V3", 8)), (Shape{16, 16, 192, 128}));
  EXPECT_NEAR(read("DeepSeek-V3", 8).problem.scale, 0.1352338, 1e-7);
  EXPECT_NEAR(read("Kimi-K2-Instruct", 1).problem.scale, 0.1308608, 1e-7);

  for (const char *model : {"gpt-oss-20b", "gpt-oss-120b"}) {
    AttentionModel first = read(model, 1);
    EXPECT_EQ(shapeOf(first), (Shape{64, 8, 64, 64}));
    EXPECT_TRUE(first.problem.sinks);
    EXPECT_EQ(first.problem.scale, 0.125);
    EXPECT_EQ(first.problem.window, 128);
    EXPECT_THAT(first.notes, ElementsAre(HasSubstr("layer 1 attends")));
    EXPECT_EQ(read(model, 1, 1).problem.window, 0);
  }

  const std::string scout = "Llama-4-Scout-17B-16E-Instruct";
  EXPECT_EQ(shapeOf(read(scout, 8)), (Shape{5, 1, 128, 128}));
  EXPECT_THAT(read(scout, 1).notes, ElementsAre(HasSubstr("layer 3 attends")));
  EXPECT_EQ(read(scout, 1).problem.chunk, 8192);
  EXPECT_EQ(read(scout, 1, 3).problem.chunk, 0);
  EXPECT_THAT(read(scout, 1, 3).notes, testing::IsEmpty());
}

} // namespace

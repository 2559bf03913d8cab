//===- ConfigTest.cpp - Tests of reading config.json ----------------------===//

#include "Model/MoeConfig.h"

#include "Helpers/Helpers.h"
#include "kernelgen/Support/Error.h"

using namespace kernelgen;

namespace {

using Shape = std::array<int64_t, 4>;

Shape shapeOf(const MoeProblem &moe) {
  return {moe.hidden, moe.inter, moe.experts, moe.topK};
}

class Config : public testing::Test {
protected:
  MoeProblem read(std::string_view text, int64_t tensorParallel = 1,
                  const MoeOverrides &overrides = {}) const {
    return readMoeConfig(scratch.write("config.json", text), tensorParallel,
                         overrides)
        .problem;
  }

  std::string quantised(std::string_view members) const {
    return replaced(example, "{",
                    strCat(R"({"quantization_config": {)", members, "},"));
  }

  /// The fields follow `"type":`.
  std::string compressed(std::string_view weights,
                         std::string_view activations = "") const {
    return quantised(strCat(
        R"("quant_method": "compressed-tensors", "config_groups": {"group_0": {"weights": {"type": )",
        weights, R"(}, "input_activations": )",
        activations.empty()
            ? "null"
            : strCat(R"({"dynamic": true, "type": )", activations, '}'),
        "}}"));
  }

  MoeProblem readWith(std::string_view from, std::string_view to) const {
    return read(replaced(example, from, to));
  }

  Scratch scratch;
  std::string example =
      readFile(sourceFile("examples/qwen3-30b-a3b.json"), 1000);
};

TEST_F(Config, ReadsTheExampleAsAFileOrAFolder) {
  EXPECT_EQ(shapeOf(read(example)), (Shape{2048, 768, 128, 8}));
  EXPECT_EQ(shapeOf(readMoeConfig(scratch.path(), 8).problem),
            (Shape{2048, 96, 128, 8}));
}

TEST_F(Config, ReadsOtherSpellings) {
  EXPECT_EQ(read("\xef\xbb\xbf" + replaced(example, "\n", "\r\n")).hidden,
            2048);
  EXPECT_EQ(read(R"({"text_config": )" + example + "}").inter, 768);
  EXPECT_EQ(readWith("num_experts", "num_local_experts").experts, 128);
  EXPECT_EQ(
      readWith("{", R"({"n_shared_experts": 0, "quantization_config": null,)")
          .topK,
      8);
  EXPECT_EQ(readWith("silu", "gelu").activation, Activation::Gelu);
  EXPECT_EQ(readWith("silu", "gelu_pytorch_tanh").activation,
            Activation::GeluTanh);
}

TEST_F(Config, RefusesALayerThatItWouldGetWrong) {
  EXPECT_REFUSED(readWith("{", R"({"quantization_config": {},)"),
                 "quantization_config");
  EXPECT_REFUSED(
      read(R"({"quantization_config": {}, "text_config": )" + example + "}"),
      "quantization_config");
  EXPECT_REFUSED(readWith("{", R"({"n_shared_experts": 1,)"),
                 "n_shared_experts is 1", "must be 0");
  EXPECT_REFUSED(readWith("{", R"({"swiglu_limit": 7.0,)"), "swiglu_limit");
  EXPECT_REFUSED(readWith("{", R"({"n_group": 4,)"), "n_group is 4");
  EXPECT_REFUSED(readWith("{", R"({"scoring_func": "sigmoid",)"),
                 "scoring_func", "sigmoid");
  EXPECT_REFUSED(readWith("qwen3_moe", "mixtral"), "moe_intermediate_size");
  EXPECT_REFUSED(readWith("qwen3_moe", "novel"), "model_type", "novel",
                 "mixtral, nemotron_h", "--hidden");
  EXPECT_REFUSED(readWith("silu", "xielu"), "hidden_act", "xielu");
  EXPECT_REFUSED(readWith("{", R"({"num_local_experts": 64,)"),
                 "num_local_experts is 64", "128");
}

TEST_F(Config, JudgesAnUnknownKeyByItsName) {
  for (std::string key : {"moe_router_scaling_factor", "use_routing_bias",
                          "num_expert_per_tok", "Activation"})
    EXPECT_REFUSED(readWith("{", strCat("{\"", key, "\": true,")), key,
                   "could change");
  for (const char *typo : {"hiden_size", "Hidden_Size", "hiddne_size"})
    EXPECT_REFUSED(readWith("hidden_size", typo), typo, "misspelt");

  scratch.write("config.json", replaced(example, "{", R"({
      "trained_by": "us", "use_moe_bias": false, "expert_plan": null,
      "attn_logit_softcapping": 50, "routed_scaling_factor": 1.0,)"));
  EXPECT_THAT(
      readMoeConfig(scratch.path(), 1).notes,
      testing::ElementsAre(testing::EndsWith(": trained_by, use_moe_bias")));
}

TEST_F(Config, TakesTheModelsType) {
  using enum DataType;
  EXPECT_EQ(read(example).type, BF16);
  std::string half = replaced(example, "{", R"({"torch_dtype": "float16",)");
  EXPECT_EQ(read(half).type, F16);
  EXPECT_EQ(read(half, 1, {.type = BF16}).type, BF16);
  EXPECT_EQ(read(replaced(half, "{", R"({"dtype": "bfloat16",)")).type, BF16);
  EXPECT_EQ(read(R"({"text_config": )" + half + "}").type, F16);
  EXPECT_EQ(
      read(R"({"dtype": "float16", "text_config": )" + example + "}").type,
      F16);
  std::string wide = replaced(half, "float16", "float32");
  EXPECT_REFUSED(read(wide), "torch_dtype", "float32", "--dtype");
  EXPECT_EQ(read(wide, 1, {.type = F16}).type, F16);
}

TEST_F(Config, ReadsNumbersAsPythonWritesThem) {
  EXPECT_EQ(readWith("{", R"({"time_step_limit": [-Infinity, Infinity],
                              "a \" NaN \\": NaN,)")
                .hidden,
            2048);
  for (const char *word : {"NaN", "Infinity", "-Infinity"})
    EXPECT_REFUSED(read(strCat(R"({"model_type": "deepseek_v3",
                                   "routed_scaling_factor": )",
                               word, '}')),
                   "routed_scaling_factor", word);
}

TEST_F(Config, ANestedModelHasTheTypeThatItsWrapperImplies) {
  EXPECT_TRUE(
      read(R"({"model_type": "llama4", "text_config": {}})").weightOnInput);
  EXPECT_REFUSED(read(R"({"model_type": "novel", "text_config": {}})"),
                 "text_config.model_type is missing");
}

const std::string fp8Block =
    R"("quant_method": "fp8", "weight_block_size": [128, 128])";
const std::string int4Group =
    R"("int", "num_bits": 4, "strategy": "group", "group_size": 128)";

TEST_F(Config, ReadsEachQuantisationThatMapsExactly) {
  EXPECT_EQ(read(quantised(fp8Block)).format, Format::Fp8Block);
  EXPECT_EQ(read(quantised(R"("quant_method": "mxfp4")")).format,
            Format::Mxfp4);
  EXPECT_EQ(read(compressed(int4Group)).format, Format::Int4G128);
  for (auto [type, format] :
       {std::pair("float", Format::Fp8), {"int", Format::Int8}}) {
    std::string scheme = strCat('"', type, R"(", "num_bits": 8, "strategy": )");
    EXPECT_EQ(
        read(compressed(scheme + R"("channel")", scheme + R"("token")")).format,
        format);
  }
  std::string mx =
      R"("float", "num_bits": 4, "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8")";
  EXPECT_EQ(read(compressed(mx, replaced(mx, "4", "8"))).format,
            Format::Mxfp4A8);
  EXPECT_EQ(
      read(quantised(R"("quant_method": "awq")"), 1, {Format::Int4}).format,
      Format::Int4);
}

TEST_F(Config, RefusesEveryOtherQuantisationByField) {
  EXPECT_REFUSED(read(quantised(R"("quant_method": "hqq")")),
                 "quantization_config.quant_method", "hqq", "--weights");
  EXPECT_REFUSED(read(quantised(replaced(fp8Block, "[128", "[1"))),
                 "weight_block_size is [1,128]");
  for (std::string_view member :
       {R"("activation_scheme": "static")", R"("fmt": "e5m2")",
        R"("ignored_layers": ["layers.0.mlp.experts"])"})
    EXPECT_REFUSED(read(quantised(strCat(fp8Block, ',', member))),
                   std::string(member.substr(1, member.find('"', 1) - 1)));
  EXPECT_REFUSED(read(compressed(replaced(int4Group, "128", "16"))), "group_0",
                 "int4 group 16");
  EXPECT_REFUSED(read(compressed(strCat(replaced(int4Group, "4", "8"),
                                        R"(, "symmetric": false)"))),
                 "weights.symmetric");
  EXPECT_REFUSED(
      read(compressed(strCat(int4Group, R"(, "actorder": "group")"))),
      "weights.actorder");
  EXPECT_REFUSED(read(replaced(compressed(int4Group, int4Group),
                               R"("dynamic": true)", R"("dynamic": false)")),
                 "int4 group 128 static");

  std::string plainShared =
      quantised(strCat(fp8Block, R"(, "ignore": ["re:.*shared_experts.*"])"));
  EXPECT_REFUSED(read(plainShared, 1, {.sharedExperts = 1}), "ignore[0]",
                 "--shared-experts 0");
  EXPECT_EQ(read(plainShared).format, Format::Fp8Block);
}

TEST_F(Config, ShardsOnScaleBlocks) {
  std::filesystem::path file =
      scratch.write("config.json", quantised(fp8Block));
  EXPECT_THAT(readMoeConfig(file, 2).notes, testing::IsEmpty());
  MoeModel padded = readMoeConfig(file, 4);
  EXPECT_EQ(padded.problem.inter, 256);
  EXPECT_THAT(padded.notes,
              testing::ElementsAre(testing::HasSubstr("Pad 768 to 1024")));
  EXPECT_REFUSED(readMoeConfig(file, 8), "moe_intermediate_size",
                 "6 scale blocks", "--tp 8");
  EXPECT_REFUSED(read(replaced(quantised(fp8Block), "2048", "2880")),
                 "hidden_size is 2880", "128");
}

TEST_F(Config, RefusesBadSizes) {
  EXPECT_REFUSED(read(R"({"model_type": "llama"})"), "llama", "no experts");
  EXPECT_REFUSED(readWith("2048", "-1"), "hidden_size is -1");
  EXPECT_REFUSED(readWith("2048", "2047"), "config.json", "2047",
                 "multiple of 8");
  EXPECT_REFUSED(readWith("2048", R"("2048")"), "hidden_size", "integer");
  EXPECT_REFUSED(readWith("s\": 128", "s\": 4"), "num_experts_per_tok is 8",
                 "1 to 4");
  EXPECT_REFUSED(read(example, 0), "--tp is 0");
  EXPECT_REFUSED(read(example, 5), "768", "--tp 5");
  EXPECT_REFUSED(read(example, 64), "768", "--tp 64", "multiple of 8");
}

TEST_F(Config, RefusesBrokenFiles) {
  for (size_t length = 0; length <= example.rfind('}'); ++length)
    EXPECT_REFUSED(read(example.substr(0, length)),
                   "config.json is not valid JSON");
  EXPECT_REFUSED(read(std::string(100000, '[')), "nested too deeply");
  EXPECT_REFUSED(readMoeConfig(scratch / "absent.json", 1), "absent.json");
}

class PublishedConfig : public testing::Test {
protected:
  void SetUp() override {
    if (!sharedFile("configs"))
      GTEST_SKIP() << "KERNELGEN_TEST_DATA is not set";
  }

  static MoeProblem read(const std::string &model, int64_t tensorParallel = 1) {
    return readMoeConfig(*sharedFile("configs/" + model + ".json"),
                         tensorParallel)
        .problem;
  }
};

TEST_F(PublishedConfig, QwenAndMixtralWorkAtEveryDegree) {
  for (int64_t tp : {1, 2, 4, 8}) {
    EXPECT_EQ(shapeOf(read("Qwen3-30B-A3B", tp)),
              (Shape{2048, 768 / tp, 128, 8}));
    EXPECT_EQ(shapeOf(read("Qwen3-235B-A22B", tp)),
              (Shape{4096, 1536 / tp, 128, 8}));
    EXPECT_EQ(shapeOf(read("Mixtral-8x7B-v0.1", tp)),
              (Shape{4096, 14336 / tp, 8, 2}));
  }
}

TEST_F(PublishedConfig, OtherModelsGetTheirOwnLayers) {
  using enum Scoring;
  auto expect = [](const std::string &model, int64_t tp,
                   const MoeProblem &layer) {
    EXPECT_EQ(Problem(read(model, tp)).toJson(), Problem(layer).toJson());
  };
  expect("Qwen3-30B-A3B", 1,
         {.hidden = 2048, .inter = 768, .experts = 128, .topK = 8});
  expect("DeepSeek-V3", 8,
         {.hidden = 7168,
          .inter = 256,
          .experts = 256,
          .topK = 8,
          .format = Format::Fp8Block,
          .router = {Sigmoid, true, true, 8, 4, 2.5},
          .sharedExperts = 1});
  expect("Kimi-K2-Instruct", 1,
         {.hidden = 7168,
          .inter = 2048,
          .experts = 384,
          .topK = 8,
          .format = Format::Fp8Block,
          .router = {Sigmoid, true, true, 1, 1, 2.827},
          .sharedExperts = 1});
  expect("Llama-4-Scout-17B-16E-Instruct", 2,
         {.hidden = 5120,
          .inter = 4096,
          .experts = 16,
          .topK = 1,
          .router = {Sigmoid, false},
          .weightOnInput = true,
          .sharedExperts = 1});
  for (auto [tp, inter] : {std::pair(1, 2880), {2, 1440}, {4, 736}, {8, 384}})
    for (auto [model, experts] :
         {std::pair("gpt-oss-20b", 32), {"gpt-oss-120b", 128}})
      expect(model, tp,
             {.hidden = 2880,
              .inter = inter,
              .experts = experts,
              .topK = 4,
              .format = Format::Mxfp4,
              .biases = true,
              .interleaved = true,
              .swigluLimit = 7});
}

} // namespace

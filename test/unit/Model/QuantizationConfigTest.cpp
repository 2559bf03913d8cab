//===- QuantizationConfigTest.cpp - Which experts are quantised, and how --===//

#include "Model/MoeConfig.h"

#include "Helpers/Helpers.h"
#include "Model/AttentionConfig.h"
#include "kernelgen/Support/Error.h"

using namespace kernelgen;
using enum Format;

namespace {

const std::string fp8 =
    R"("quant_method": "fp8", "weight_block_size": [128, 128])";
const std::string nvfp4 = R"({"producer": {"name": "modelopt"},
  "quantization": {"quant_algo": "NVFP4", "exclude_modules": ["lm_head"]}})";

/// Of int4 weights. The lists are JSON without their brackets.
std::string group(std::string_view targets, int size = 128) {
  return strCat(R"({"targets": [)", targets,
                R"(], "weights": {"num_bits": 4, "group_size": )", size, "}}");
}

std::string compressed(std::string_view ignore,
                       std::string_view groups = group(R"("Linear")")) {
  return strCat(R"("quant_method": "compressed-tensors", "ignore": [)", ignore,
                R"(], "config_groups": {"a": )", groups, '}');
}

std::string skipping(std::string_view list) {
  return strCat(fp8, R"(, "modules_to_not_convert": [)", list, ']');
}

class Quantization : public testing::Test {
protected:
  /// Twelve layers of twelve experts.
  std::string text(std::string_view members = "") const {
    return strCat(R"({"num_hidden_layers": 12, "num_experts": 12, )", members,
                  R"("model_type": ")", type, "\"}");
  }

  Format readText(std::string_view config,
                  const MoeOverrides &overrides = {}) const {
    return readMoeConfig(scratch.write("config.json", config), 1, overrides)
        .problem.format;
  }

  Format read(std::string_view settings,
              const MoeOverrides &overrides = {}) const {
    return readText(text(strCat(R"("quantization_config": {)", settings, "},")),
                    overrides);
  }

  Scratch scratch;
  std::string type = "qwen3_moe";
};

TEST_F(Quantization, EvaluatesWhatCompressedTensorsIgnores) {
  for (const char *all : {R"("re:.*mlp.*")", R"("re:model")", R"("Linear")",
                          R"("re:.*experts\\.\\d+\\.(gate|up|down)_proj$")"})
    EXPECT_EQ(read(compressed(all)), Plain) << all;
  // An expression is tied to the start, and a name must be whole.
  for (const char *none :
       {R"("re:.*mlp.gate$")", R"("re:mlp")", R"("model.layers.0")",
        R"("re:.*mlp\\.(gate|up|down)_proj.*")", R"("re:.*layers\\.12\\.")",
        R"-("re:(?!.*experts)")-",
        R"("model.layers.0.mlp.experts.12.up_proj")"})
    EXPECT_EQ(read(compressed(none)), Int4G128) << none;
  EXPECT_REFUSED(read(compressed(R"("lm_head", "re:.*gate.*")")), "ignore[1]",
                 "experts.0.gate_proj is plain", "up_proj is int4_g128");
  EXPECT_REFUSED(read(compressed(R"("re:.*experts\\.\\d\\d\\.")")),
                 "experts.10.gate_proj is plain", "--weights");
  for (auto [number, first] : {std::pair("7", "7"),
                               {"[5-8]", "5"},
                               {"[0-9]1", "11"},
                               {R"((\\d)\\1)", "11"}})
    EXPECT_REFUSED(
        read(compressed(strCat(R"("re:.*experts\\.)", number, R"(\\.")"))),
        strCat("experts.", first, ".gate_proj is plain"));
  EXPECT_REFUSED(read(compressed(R"("model.layers.9.mlp.experts.7.up_proj")")),
                 "ignore[0]", "layers.9.mlp.experts.7.up_proj is plain");
}

TEST_F(Quantization, TakesTheGroupThatTargetsTheExperts) {
  std::string attention = group(R"("re:.*self_attn.*")", 16);
  EXPECT_EQ(read(compressed("", attention)), Plain);
  EXPECT_EQ(read(compressed("", attention + R"(, "b": )" +
                                    group(R"("re:.*experts.*")", 32))),
            Int4);
  // An expression comes before a class.
  EXPECT_EQ(read(compressed("", group(R"("re:.*experts.*")", 64) +
                                    R"(, "b": )" + group(R"("Linear")"))),
            Int4G64);
  EXPECT_REFUSED(read(compressed("", group(R"("re:.*down_proj")"))),
                 "targets[0]", "down_proj is int4_g128");
}

TEST_F(Quantization, EvaluatesTransformersLists) {
  for (const char *all : {R"("model.layers.*.mlp")", R"("mlp.experts")",
                          R"("model.layers.")", R"("*.experts.*")"})
    EXPECT_EQ(read(skipping(all)), Plain) << all;
  for (const char *none :
       {R"("gate")", R"("model.layers.*.mlp.gate")", R"("model.layers.12")",
        R"("model.layers.*.ml")", R"("mtp.layers.0.mlp.experts")"})
    EXPECT_EQ(read(skipping(none)), Fp8Block) << none;
}

TEST_F(Quantization, BuildsLayersThatDifferApart) {
  std::string one = skipping(R"("model.layers.1")");
  EXPECT_REFUSED(read(one), "modules_to_not_convert[0]", "--layer");
  EXPECT_EQ(read(one, {.layer = 1}), Plain);
  EXPECT_EQ(read(one, {.layer = 11}), Fp8Block);
  EXPECT_REFUSED(read(one, {.layer = 12}), "--layer is 12");

  type = "deepseek_v3";
  auto dense = [&](std::optional<int64_t> layer) {
    return readText(text(strCat(R"("n_group": 1, "topk_group": 1,
                                   "quantization_config": {)",
                                one, "},")),
                    {.layer = layer});
  };
  EXPECT_EQ(dense({}), Fp8Block);
  EXPECT_REFUSED(dense(1), "dense MLP");
}

TEST_F(Quantization, KnowsEachFamilysModules) {
  type = "mixtral";
  EXPECT_EQ(read(compressed(R"("re:.*block_sparse_moe.*w[123]")")), Plain);
  type = "llama4_text";
  EXPECT_EQ(read(compressed(R"("re:.*mlp.*")")), Int4G128);
  std::string shared = compressed(R"("re:.*feed_forward.shared_expert\\.")");
  EXPECT_REFUSED(read(shared), "--shared-experts 0");
  EXPECT_EQ(read(shared, {.sharedExperts = 0}), Int4G128);

  auto nested = [&](std::string_view ignore) {
    return readText(strCat(R"({"quantization_config": {)", compressed(ignore),
                           R"(}, "text_config": )", text(), '}'));
  };
  EXPECT_EQ(nested(R"("re:language_model.model.layers")"), Plain);
  EXPECT_EQ(nested(R"("re:model.language_model.layers")"), Plain);
  EXPECT_EQ(nested(R"-("re:(?!language_model)")-"), Int4G128);
}

TEST_F(Quantization, RefusesAnExpressionThatItCannotEvaluate) {
  for (const char *bad : {R"("re:(")", R"("re:.*(?<!shared_)experts")",
                          R"("re:\\Amodel")", R"("re:(.*.*)*x")"})
    EXPECT_REFUSED(read(compressed(bad)), "ignore[0]", "cannot evaluate");
  EXPECT_REFUSED(read(compressed(strCat("\"re:", std::string(9999, '('), '"'))),
                 "1024 bytes");
}

TEST_F(Quantization, ReadsTheFilesBesideAConfig) {
  scratch.write("hf_quant_config.json", nvfp4);
  EXPECT_EQ(readText(text()), Nvfp4);
  EXPECT_EQ(readMoeConfig(scratch.path(), 1).problem.format, Nvfp4);
  scratch.write("hf_quant_config.json", replaced(nvfp4, "NVFP4", "NVFP4_AWQ"));
  EXPECT_REFUSED(readText(text()), "hf_quant_config.json", "quant_algo",
                 "NVFP4_AWQ");
  EXPECT_EQ(readText(text(), {Mxfp4}), Mxfp4);
  EXPECT_EQ(readRouteConfig(scratch.path(), 1).problem.experts, 12);

  scratch.write("hf_quant_config.json", replaced(nvfp4, "lm_head", "*.mlp*"));
  EXPECT_EQ(readText(text()), Plain);
  scratch.write("hf_quant_config.json", replaced(nvfp4, R"("NVFP4")", "null"));
  EXPECT_EQ(readText(text()), Plain);
  EXPECT_REFUSED(read(fp8), "hf_quant_config.json", "plain", "fp8_block");
  std::filesystem::remove(scratch / "hf_quant_config.json");

  for (const char *name : {"quantize_config.json", "quant_config.json",
                           "quantization_config.json"}) {
    scratch.write(name, R"({"bits": 4, "group_size": 128})");
    EXPECT_REFUSED(readText(text()), name, "quantised");
    scratch.write(name, '{' + fp8 + '}');
    EXPECT_EQ(readText(text()), Fp8Block);
    std::filesystem::remove(scratch / name);
  }
  std::filesystem::create_symlink("absent", scratch / "quant_config.json");
  EXPECT_REFUSED(readText(text()), "quant_config.json", "No such file");
}

TEST_F(Quantization, RefusesAnotherTypeOfExpertsOrScales) {
  for (std::string member :
       {R"("expert_dtype": "fp4")", R"("store_dtype": "mxfp4")"}) {
    std::string key = member.substr(1, member.find('"', 1) - 1);
    EXPECT_REFUSED(read(fp8 + ',' + member), key, "fp4", "--weights");
    EXPECT_REFUSED(readText(text(member + ',')), key, "plain");
    EXPECT_REFUSED(readText(text(strCat(member, R"(, "quantization_config": {)",
                                        fp8, "},"))),
                   key, "fp8_block");
    EXPECT_EQ(read(R"("quant_method": "mxfp4", )" + member), Mxfp4);
  }
  EXPECT_REFUSED(readText(text(R"("expert_dtype": "fp8",)")), "expert_dtype");
  EXPECT_EQ(read(fp8 + R"(, "expert_dtype": "fp8", "scale_fmt": "float")"),
            Fp8Block);
  EXPECT_EQ(read(fp8 + R"(, "scale_fmt": "ue8m0")"), Fp8BlockUe8m0);
  EXPECT_REFUSED(read(fp8 + R"(, "scale_fmt": "e4m3")"), "scale_fmt", "e4m3");
}

TEST_F(Quantization, ReadsAwqGptqAndScalesForWholeTensors) {
  EXPECT_EQ(read(R"("quant_method": "fp8")"), Fp8);
  EXPECT_EQ(read(R"("quant_method": "fp8", "activation_scheme": "static")"),
            Fp8Static);

  std::string awq = R"("w_bit": 4, "q_group_size": 64, "version": "GEMM")";
  EXPECT_EQ(read(awq), Int4G64Zeros);
  EXPECT_REFUSED(read(replaced(awq, "GEMM", "gemv")), "version", "gemv");
  EXPECT_REFUSED(read(replaced(awq, "64", "48")), "q_group_size is 48");

  std::string gptq = R"("bits": 4, "group_size": 32, "desc_act": false)";
  EXPECT_EQ(read(gptq), Int4);
  EXPECT_EQ(read(gptq + R"(, "sym": false)"), Int4Zeros);
  EXPECT_REFUSED(read(replaced(gptq, "4", "3")), "bits is 3");
  std::string ordered = replaced(gptq, "false", "true");
  EXPECT_REFUSED(read(ordered), "desc_act is true", "permuted");
  EXPECT_EQ(read(ordered + R"(, "static_groups": true)"), Int4);
  EXPECT_EQ(read(replaced(ordered, "32", "-1")), Int4G128);
}

TEST_F(Quantization, TakesTheGroupWhoseKeyNamesTheExperts) {
  std::string mixed = R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {
    "model.layers.0.mlp.experts": {"quant_algo": "W4A16_NVFP4"},
    "model.layers.1.mlp.experts": {"quant_algo": "FP8"}})";
  for (auto [layer, format] : {std::pair(0, Nvfp4), {1, Fp8Static}, {2, Plain}})
    EXPECT_EQ(read(mixed, {.layer = layer}), format);
  EXPECT_REFUSED(read(mixed), "--layer");

  std::string quark = R"("quant_method": "quark", "global_quant_config": {},
    "layer_quant_config": {"*attn*": {}, "*experts*": {"weight":
      {"dtype": "fp8_e4m3", "qscheme": "per_tensor"}}})";
  EXPECT_EQ(read(quark), Fp8A16);
  EXPECT_EQ(read(quark + R"(, "exclude": ["*.mlp.*"])"), Plain);
  EXPECT_REFUSED(read(replaced(quark, "attn", "mlp")), "not the only format");
  EXPECT_REFUSED(read(quark + R"(, "algo_config": [{"name": "rotation"}])"),
                 "rotation");
}

TEST_F(Quantization, RefusesEveryUnknownKey) {
  EXPECT_REFUSED(read(fp8 + R"(, "novel": 1)"), "novel");
  EXPECT_EQ(read(fp8 + R"(, "novel": null)"), Fp8Block);
  for (const char *after : {R"("ignore")", R"("targets")", R"("num_bits")"})
    EXPECT_REFUSED(
        read(replaced(compressed(""), after, strCat(R"("novel": 1, )", after))),
        "novel");
}

TEST(PublishedCheckpoints, AreBuiltOrRefusedByName) {
  if (!sharedFile("checkpoints"))
    GTEST_SKIP() << "KERNELGEN_TEST_DATA is not set";
  auto folder = [](const std::string &name) {
    return *sharedFile("checkpoints/" + name);
  };
  EXPECT_EQ(readMoeConfig(folder("Qwen3-30B-A3B-FP8"), 1).problem.format,
            Fp8Block);
  EXPECT_EQ(readMoeConfig(folder("Qwen3-235B-A22B-NVFP4"), 1).problem.format,
            Nvfp4);
  EXPECT_REFUSED(readMoeConfig(folder("Kimi-K2.5"), 1), "--shared-experts 0");
  EXPECT_EQ(readMoeConfig(folder("Kimi-K2.5"), 1, {.sharedExperts = 0})
                .problem.format,
            Int4);
  for (const char *name : {"Kimi-K2.5", "Llama-3.1-70B-Instruct-FP8",
                           "Meta-Llama-3.1-8B", "Qwen3-235B-A22B-NVFP4",
                           "Qwen3-30B-A3B-FP8", "Qwen3-32B-FP8", "Qwen3-8B"})
    EXPECT_THAT(readAttentionConfig(folder(name), 1).notes, testing::IsEmpty());
}

} // namespace

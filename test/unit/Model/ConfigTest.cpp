//===- ConfigTest.cpp - Tests of reading config.json ----------------------===//

#include "kernelgen/Model/Config.h"

#include "Helpers/Helpers.h"

using namespace kernelgen;

namespace {

using Shape = std::array<int64_t, 4>;

Shape shapeOf(const MoeProblem &moe) {
  return {moe.hidden, moe.inter, moe.experts, moe.topK};
}

class Config : public testing::Test {
protected:
  MoeProblem read(std::string_view text, int64_t tensorParallel = 1) const {
    return readMoeConfig(scratch.write("config.json", text), tensorParallel);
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
  EXPECT_EQ(shapeOf(readMoeConfig(scratch.path(), 8)),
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
                 "n_shared_experts", "shared experts");
  EXPECT_REFUSED(readWith("{", R"({"swiglu_limit": 7.0,)"), "swiglu_limit");
  EXPECT_REFUSED(readWith("qwen3_moe", "llama4_text"), "model_type",
                 "weight on the input");
  EXPECT_REFUSED(readWith("qwen3_moe", "novel"), "novel", "mixtral, qwen3_moe",
                 "--hidden");
  EXPECT_REFUSED(readWith("silu", "relu2"), "hidden_act", "relu2");
  EXPECT_REFUSED(readWith("moe_intermediate_size", "intermediate_size"),
                 "moe_intermediate_size is missing");
  EXPECT_REFUSED(readWith("{", R"({"num_local_experts": 64,)"),
                 "num_local_experts is 64", "128");
}

TEST_F(Config, RefusesBadSizes) {
  EXPECT_REFUSED(read(R"({"model_type": "llama"})"), "no experts",
                 "num_local_experts");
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
                         tensorParallel);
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

TEST_F(PublishedConfig, OtherLayersAreRefusedByField) {
  EXPECT_REFUSED(read("DeepSeek-V3"), "quantization_config");
  EXPECT_REFUSED(read("Kimi-K2-Instruct"), "quantization_config");
  EXPECT_REFUSED(read("gpt-oss-20b"), "swiglu_limit");
  EXPECT_REFUSED(read("gpt-oss-120b"), "swiglu_limit");
  EXPECT_REFUSED(read("Llama-4-Scout-17B-16E-Instruct"),
                 "text_config.model_type");
}

} // namespace

//===- MoeConfig.cpp - A model's config.json as an MoE layer --------------===//

#include "ConfigFile.h"
#include "kernelgen/Model/Config.h"
#include "kernelgen/Support/Math.h"

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

constexpr std::string_view useFlags =
    ". To describe the layer yourself, pass --hidden, --inter, --experts, "
    "--topk and the like";

/// A field that some model types ignore, and that others would obey.
void requireIfThere(const JsonField &layer, std::string_view key,
                    std::string_view text) {
  if (std::optional<JsonField> field = layer.find(key);
      field && field->str() != text)
    field->mustBe(text, " for this model_type", useFlags);
}

void readMixtral(const JsonField &layer, MoeProblem &) {
  requireIfThere(layer, "norm_topk_prob", "true");
}

void readQwen(const JsonField &layer, MoeProblem &moe) {
  std::optional<JsonField> field = layer.find("norm_topk_prob");
  moe.router.renormalize = field && field->asBool();
}

void readGroups(const JsonField &layer, MoeProblem &moe) {
  moe.router.groups = layer["n_group"].asInteger(1, moe.experts);
  if (moe.experts % moe.router.groups != 0)
    layer["n_group"].mustBe("a divisor of the number of experts, ",
                            moe.experts);
  moe.router.topGroups = layer["topk_group"].asInteger(
      divideUp(moe.topK, moe.experts / moe.router.groups), moe.router.groups);
}

/// One shared MLP of n times the width is n experts side by side.
void readScaleAndShared(const JsonField &layer, MoeProblem &moe) {
  moe.router.scale = layer["routed_scaling_factor"].asNumber();
  if (moe.router.scale <= 0)
    layer["routed_scaling_factor"].mustBe("above 0");
  moe.sharedExperts =
      layer["n_shared_experts"].asInteger(0, maxTopK - moe.topK);
}

void readDeepSeekV2(const JsonField &layer, MoeProblem &moe) {
  requireIfThere(layer, "scoring_func", R"("softmax")");
  // Transformers and the model's own code disagree on what true would mean.
  requireIfThere(layer, "norm_topk_prob", "false");
  moe.router.renormalize = false;
  if (JsonField method = layer["topk_method"];
      method.asString() == "group_limited_greedy")
    readGroups(layer, moe);
  else if (method.asString() != "greedy")
    method.mustBe("greedy or group_limited_greedy");
  readScaleAndShared(layer, moe);
}

void readDeepSeekV3(const JsonField &layer, MoeProblem &moe) {
  requireIfThere(layer, "scoring_func", R"("sigmoid")");
  requireIfThere(layer, "topk_method", R"("noaux_tc")");
  moe.router = {Scoring::Sigmoid, layer["norm_topk_prob"].asBool(),
                /*bias=*/true};
  readGroups(layer, moe);
  readScaleAndShared(layer, moe);
}

/// Its softmax of the best logits is the renormalised softmax of them all.
void readGptOss(const JsonField &layer, MoeProblem &moe) {
  requireIfThere(layer, "experts_per_token", strCat(moe.topK));
  requireIfThere(layer, "swiglu_alpha", "1.702");
  moe.biases = moe.interleaved = true;
  moe.swigluLimit = 7;
  if (std::optional<JsonField> limit = layer.find("swiglu_limit")) {
    moe.swigluLimit = limit->asNumber();
    if (moe.swigluLimit <= 0)
      limit->mustBe("above 0");
  }
}

void readLlama4(const JsonField &, MoeProblem &moe) {
  moe.router = {Scoring::Sigmoid, /*renormalize=*/false};
  moe.weightOnInput = true;
  moe.sharedExperts = 1;
}

/// A config does not say everything about its layer: biases or a shared expert
/// may follow from the model type alone. So only known types are built.
struct ModelFamily {
  std::string_view modelType;
  std::string_view interKey;
  void (*read)(const JsonField &layer, MoeProblem &moe);
};

constexpr std::array<ModelFamily, 10> families{{
    {"deepseek_v2", "moe_intermediate_size", readDeepSeekV2},
    {"deepseek_v3", "moe_intermediate_size", readDeepSeekV3},
    {"deepseek_v32", "moe_intermediate_size", readDeepSeekV3},
    {"glm4_moe", "moe_intermediate_size", readDeepSeekV3},
    {"gpt_oss", "intermediate_size", readGptOss},
    {"kimi_k2", "moe_intermediate_size", readDeepSeekV3},
    {"llama4_text", "intermediate_size", readLlama4},
    {"mixtral", "intermediate_size", readMixtral},
    {"olmoe", "intermediate_size", readQwen},
    {"qwen3_moe", "moe_intermediate_size", readQwen},
}};

constexpr std::array<std::string_view, 3> expertCountKeys{
    "num_experts", "num_local_experts", "n_routed_experts"};

constexpr std::array<std::pair<std::string_view, Activation>, 5> activations{{
    {"silu", Activation::Silu},
    {"swish", Activation::Silu},
    {"gelu", Activation::Gelu},
    {"gelu_new", Activation::GeluTanh},
    {"gelu_pytorch_tanh", Activation::GeluTanh},
}};

int64_t readExpertCount(const JsonField &layer, const std::string &source) {
  std::optional<int64_t> count;
  for (std::string_view key : expertCountKeys) {
    std::optional<JsonField> field = layer.find(key);
    if (!field)
      continue;
    if (count && field->asInteger() != count)
      field->mustBe(*count, ", like the config's other count of experts");
    count = field->asInteger(1, maxExperts);
  }
  if (!count)
    badInput(source, ": the model has no experts; an MoE config has one of ",
             commaList(expertCountKeys));
  return *count;
}

/// A field of another model type suggests that this one has been altered.
void refuseForeignFields(const JsonField &layer, const MoeProblem &moe) {
  auto refuse = [&](std::string_view key, double ours,
                    std::string_view feature) {
    if (std::optional<JsonField> field = layer.find(key);
        field && field->asNumber() != ours)
      field->reject("asks for ", feature, " that this model_type does not have",
                    useFlags);
  };
  refuse("swiglu_limit", moe.swigluLimit, "a clamp");
  refuse("routed_scaling_factor", moe.router.scale, "a scale");
  for (std::string_view key : {"n_shared_experts", "num_shared_experts"})
    refuse(key, moe.sharedExperts, "shared experts");
  for (std::string_view key :
       {"shared_expert_intermediate_size", "shared_intermediate_size"})
    refuse(key, 0, "shared experts");
}

const ModelFamily &readFamily(const JsonField &layer) {
  JsonField field = layer["model_type"];
  const std::string &type = field.asString();
  const auto *family =
      std::ranges::find(families, type, &ModelFamily::modelType);
  if (family == families.end())
    field.mustBe("one of ", commaList(families, &ModelFamily::modelType),
                 useFlags);
  return *family;
}

Activation readActivation(const JsonField &layer) {
  std::optional<JsonField> field = layer.find("hidden_act");
  if (!field)
    return Activation::Silu;
  for (const auto &[name, activation] : activations)
    if (name == field->asString())
      return activation;
  field->mustBe("one of ", commaList(activations, [](const auto &row) {
                  return row.first;
                }));
}

int64_t readLength(const JsonField &field, const FormatSpec &format) {
  int64_t length = field.asInteger(1, INT32_MAX);
  if (int64_t reach = format.weights.reach; reach && length % reach != 0)
    field.mustBe("a multiple of ", reach, ", the scale block of ", format.name);
  return length;
}

/// A rank holds whole scale blocks, even if that takes padding.
int64_t readInter(const JsonField &field, const FormatSpec &format,
                  int64_t ranks, std::vector<std::string> &notes) {
  int64_t whole = readLength(field, format), reach = format.weights.reach;
  if (!reach) {
    if (whole % ranks != 0 || whole / ranks % rowGranule != 0)
      field.reject("is ", whole, "; divided by --tp ", ranks,
                   " it must be a multiple of ", rowGranule);
    return whole / ranks;
  }
  if (ranks > whole / reach)
    field.reject("is ", whole, ", or ", whole / reach, " scale blocks of ",
                 format.name, "; --tp ", ranks, " must be at most that");
  int64_t share = divideUp(whole / reach, ranks) * reach;
  if (share * ranks != whole)
    notes.push_back(strCat("--tp ", ranks, " would split the ", reach,
                           "-wide scale blocks of ", format.name,
                           ", so each rank's inter is ", share, ". Pad ", whole,
                           " to ", share * ranks,
                           " with zero weights and biases, and then shard."));
  return share;
}

} // namespace

MoeModel readMoeConfig(const fs::path &path, int64_t tensorParallel,
                       const MoeOverrides &overrides) {
  ConfigFile config = openConfig(path, tensorParallel);
  const JsonField &layer = config.text;

  MoeModel model;
  MoeProblem &moe = model.problem;
  moe.experts = readExpertCount(layer, config.source);
  const ModelFamily &family = readFamily(layer);
  moe.topK =
      layer["num_experts_per_tok"].asInteger(1, std::min(maxTopK, moe.experts));
  moe.activation = readActivation(layer);
  family.read(layer, moe);
  refuseForeignFields(layer, moe);
  moe.sharedExperts = overrides.sharedExperts.value_or(moe.sharedExperts);
  moe.format = overrides.format ? *overrides.format
                                : readFormat(config, moe.sharedExperts > 0);
  moe.hidden = readLength(layer["hidden_size"], specOf(moe.format));
  moe.inter = readInter(layer[family.interKey], specOf(moe.format),
                        tensorParallel, model.notes);
  if (moe.biases && tensorParallel > 1)
    model.notes.emplace_back("The ranks' outputs are summed, so give w2_bias "
                             "to one rank and zeros to the others.");
  if (std::optional<std::string> fault = findFault(moe))
    badInput(config.source, ": ", *fault);
  return model;
}

} // namespace kernelgen

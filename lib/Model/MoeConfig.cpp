//===- MoeConfig.cpp - A model's config.json as an MoE layer --------------===//

#include "ConfigFile.h"
#include "kernelgen/Model/Config.h"

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

constexpr std::string_view useFlags =
    ". For a plain gated layer of the same shape, pass --hidden, --inter, "
    "--experts and --topk";

/// A config does not say everything about its layer: biases or a shared expert
/// may follow from the model type alone. So only known types are built.
struct ModelFamily {
  std::string_view modelType;
  std::string_view interKey;
};

constexpr std::array<ModelFamily, 2> families{{
    {"mixtral", "intermediate_size"},
    {"qwen3_moe", "moe_intermediate_size"},
}};

constexpr std::array<std::string_view, 3> expertCountKeys{
    "num_experts", "num_local_experts", "n_routed_experts"};

/// A field that, unless it is null or 0, asks for something that we lack.
struct MissingFeature {
  std::string_view key;
  std::string_view feature;
};

constexpr std::array<MissingFeature, 7> missingFeatures{{
    {"swiglu_limit", "a clamped activation with biases"},
    {"quantization_config", "quantised weights"},
    {"compression_config", "quantised weights"},
    {"n_shared_experts", "shared experts"},
    {"num_shared_experts", "shared experts"},
    {"shared_expert_intermediate_size", "shared experts"},
    {"shared_intermediate_size", "shared experts"},
}};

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

void refuseMissingFeatures(const JsonField &config) {
  for (const auto &[key, feature] : missingFeatures)
    if (std::optional<JsonField> field = config.find(key);
        field && field->str() != "0")
      field->reject("asks for ", feature, ", which kernel-gen cannot build yet",
                    useFlags);
}

const ModelFamily &readFamily(const JsonField &layer) {
  JsonField field = layer["model_type"];
  const std::string &type = field.asString();
  if (type.starts_with("llama4"))
    field.reject(
        "is ", quote(type),
        ", which puts the routing weight on the input and has a shared "
        "expert; kernel-gen cannot build that yet",
        useFlags);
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

int64_t readInter(const JsonField &field, int64_t tensorParallel) {
  int64_t whole = field.asInteger(1);
  if (whole % tensorParallel != 0 || whole / tensorParallel % rowGranule != 0)
    field.reject("is ", whole, "; divided by --tp ", tensorParallel,
                 " it must be a multiple of ", rowGranule);
  return whole / tensorParallel;
}

} // namespace

MoeProblem readMoeConfig(const fs::path &path, int64_t tensorParallel) {
  auto [source, config, layer] = openConfig(path, tensorParallel);

  MoeProblem moe;
  moe.experts = readExpertCount(layer, source);
  refuseMissingFeatures(config);
  refuseMissingFeatures(layer);
  moe.inter = readInter(layer[readFamily(layer).interKey], tensorParallel);
  moe.hidden = layer["hidden_size"].asInteger(1);
  moe.topK =
      layer["num_experts_per_tok"].asInteger(1, std::min(maxTopK, moe.experts));
  moe.activation = readActivation(layer);
  if (std::optional<std::string> fault = findFault(moe))
    badInput(source, ": ", *fault);
  return moe;
}

} // namespace kernelgen

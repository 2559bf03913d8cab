//===- AttentionConfig.cpp - A model's config.json as attention -----------===//

#include "ConfigFile.h"
#include "kernelgen/Model/Config.h"

#include <algorithm>
#include <cmath>

namespace kernelgen {
namespace {

constexpr int64_t maxLayers = 4096;

constexpr std::string_view useFlags =
    ". For plain attention of the same shape, pass --heads, --kv-heads and "
    "--head-dim";

/// What a layer's queries see. The names are those of `layer_types`.
enum class Reach { Full, Window, Chunk };
constexpr EnumNames<Reach, 3> reachNames{
    {"full_attention", "sliding_attention", "chunked_attention"}};

/// Which layers are not full, in a config that has no `layer_types`.
enum class Pattern {
  /// None, whatever `sliding_window` says.
  None,
  /// All of them, if there is a `sliding_window`.
  All,
  /// All, or those from `max_window_layers` on, if `use_sliding_window`.
  AllIfAsked,
  UpperIfAsked,
  Even,
  /// All but each `sliding_window_pattern`th.
  Periodic,
  /// Those with rotary embeddings are chunked.
  Chunked
};

enum class Width {
  /// `head_dim`, or else `hidden_size` over the heads.
  Derived,
  /// `head_dim`, whose default is not that quotient.
  Stated,
  /// DeepSeek's latent attention, expanded for prefill.
  Latent
};

/// Sinks, a bias or a scale may follow from the model type alone. So only known
/// types are built.
struct Family {
  std::string_view modelType;
  Pattern pattern = Pattern::None;
  Width width = Width::Derived;
  bool sinks = false;
};

constexpr std::array<Family, 18> families{{
    {"deepseek_v2", Pattern::None, Width::Latent},
    {"deepseek_v3", Pattern::None, Width::Latent},
    {"gemma", Pattern::None, Width::Stated},
    {"gemma3_text", Pattern::Periodic, Width::Stated},
    {"glm4_moe"},
    {"gpt_oss", Pattern::Even, Width::Stated, true},
    {"granite"},
    {"kimi_k2", Pattern::None, Width::Latent},
    {"llama"},
    {"llama4_text", Pattern::Chunked, Width::Stated},
    {"mistral", Pattern::All},
    {"mixtral", Pattern::All},
    {"olmo2"},
    {"olmoe"},
    {"phi3", Pattern::All},
    {"qwen2", Pattern::UpperIfAsked},
    {"qwen3", Pattern::UpperIfAsked, Width::Stated},
    {"qwen3_moe", Pattern::AllIfAsked},
}};

const Family &readFamily(const JsonField &config) {
  if (std::optional<JsonField> cap = config.find("attn_logit_softcapping"))
    cap->reject("caps the scores, which kernel-gen cannot do yet", useFlags);
  if (std::optional<JsonField> both =
          config.find("use_bidirectional_attention");
      both && both->asBool())
    both->reject("asks for a window on both sides, which kernel-gen cannot "
                 "build yet",
                 useFlags);
  JsonField field = config["model_type"];
  const auto *family =
      std::ranges::find(families, field.asString(), &Family::modelType);
  if (family == families.end())
    field.mustBe("one of ", commaList(families, &Family::modelType), useFlags);
  return *family;
}

int64_t countOr(const JsonField &config, std::string_view key, int64_t absent) {
  std::optional<JsonField> field = config.find(key);
  return field ? field->asInteger(1, maxWindow) : absent;
}

/// The layer's entry in a list, unless the list is absent or empty.
std::optional<JsonField> entryOf(const JsonField &config, std::string_view key,
                                 int64_t layer) {
  std::optional<JsonField> field = config.find(key);
  if (!field)
    return std::nullopt;
  std::vector<JsonField> entries = field->elements(maxLayers);
  if (entries.empty())
    return std::nullopt;
  if (layer >= std::ssize(entries))
    field->reject("has no entry for layer ", layer);
  return entries[layer];
}

Reach readReach(const JsonField &config, Pattern pattern, int64_t layer) {
  if (std::optional<JsonField> entry = entryOf(config, "layer_types", layer))
    return entry->asEnum(reachNames);
  auto windowIf = [](bool holds) {
    return holds ? Reach::Window : Reach::Full;
  };
  bool hasWindow = config.find("sliding_window").has_value();
  std::optional<JsonField> use = config.find("use_sliding_window");
  bool asked = hasWindow && use && use->asBool();
  switch (pattern) {
  case Pattern::None:
    return Reach::Full;
  case Pattern::All:
    return windowIf(hasWindow);
  case Pattern::AllIfAsked:
    return windowIf(asked);
  case Pattern::UpperIfAsked:
    return windowIf(asked && layer >= config["max_window_layers"].asInteger(0));
  case Pattern::Even:
    return windowIf(layer % 2 == 0);
  case Pattern::Periodic:
    return windowIf((layer + 1) % countOr(config, "sliding_window_pattern", 6));
  case Pattern::Chunked:
    break;
  }
  std::optional<JsonField> entry = entryOf(config, "no_rope_layers", layer);
  bool rotary =
      entry ? entry->asInteger(0, 1)
            : (layer + 1) % countOr(config, "no_rope_layer_interval", 4);
  return rotary ? Reach::Chunk : Reach::Full;
}

/// With YaRN, DeepSeek sharpens the scores. Other families scale q and k as
/// they rotate them, before attention.
double readYarnGain(const JsonField &config) {
  std::optional<JsonField> rope = config.find("rope_scaling");
  if (!rope)
    rope = config.find("rope_parameters");
  std::optional<JsonField> weight =
      rope ? rope->find("mscale_all_dim") : std::nullopt;
  if (!weight)
    return 1;
  double factor = std::max((*rope)["factor"].asNumber(), 1.0);
  return std::pow(1 + 0.1 * weight->asNumber() * std::log(factor), 2);
}

void readWidths(const JsonField &config, Width width,
                AttentionProblem &problem) {
  auto read = [&](std::string_view key) {
    return config[key].asInteger(1, maxRowLength);
  };
  if (width == Width::Latent) {
    problem.headDim = read("qk_nope_head_dim") + read("qk_rope_head_dim");
    problem.valueDim = read("v_head_dim");
    return;
  }
  problem.headDim = problem.valueDim =
      width == Width::Stated || config.find("head_dim")
          ? read("head_dim")
          : read("hidden_size") / read("num_attention_heads");
}

double readScale(const JsonField &config, const Family &family,
                 int64_t headDim) {
  if (family.modelType == "granite")
    return config["attention_multiplier"].asNumber();
  if (family.modelType == "gemma3_text")
    return 1 / std::sqrt(config["query_pre_attn_scalar"].asNumber());
  return (family.width == Width::Latent ? readYarnGain(config) : 1) /
         std::sqrt(headDim);
}

void readHeads(const JsonField &config, int64_t ranks,
               AttentionProblem &problem) {
  JsonField heads = config["num_attention_heads"];
  JsonField kvHeads = config.find("num_key_value_heads").value_or(heads);
  int64_t whole = heads.asInteger(1, maxHeads);
  int64_t kvWhole = kvHeads.asInteger(1, maxHeads);
  if (whole % kvWhole != 0)
    heads.mustBe("a multiple of num_key_value_heads, ", kvWhole);
  if (whole % ranks != 0)
    heads.mustBe("a multiple of --tp ", ranks);
  if (kvWhole % ranks != 0 && ranks % kvWhole != 0)
    kvHeads.mustBe("a multiple or a divisor of --tp ", ranks);
  problem.heads = whole / ranks;
  problem.kvHeads = std::max<int64_t>(kvWhole / ranks, 1);
}

} // namespace

AttentionLayer readAttentionConfig(const std::filesystem::path &path,
                                   int64_t tensorParallel, int64_t layer) {
  auto [source, root, config] = openConfig(path, tensorParallel);
  const Family &family = readFamily(config);
  int64_t layers = config["num_hidden_layers"].asInteger(1, maxLayers);
  if (layer < 0 || layer >= layers)
    badInput("--layer is ", layer, "; it must be from 0 to ", layers - 1);

  AttentionLayer result{{.causal = true, .sinks = family.sinks}};
  AttentionProblem &problem = result.problem;
  readHeads(config, tensorParallel, problem);
  readWidths(config, family.width, problem);
  problem.scale = readScale(config, family, problem.headDim);

  Reach reach = readReach(config, family.pattern, layer);
  if (reach == Reach::Window)
    problem.window = config["sliding_window"].asInteger(1, maxWindow);
  if (reach == Reach::Chunk)
    result.chunk = config["attention_chunk_size"].asInteger(1);
  for (int64_t other = 0; other < layers && !result.differentLayer; ++other)
    if (readReach(config, family.pattern, other) != reach)
      result.differentLayer = other;

  if (std::optional<std::string> fault = findFault(problem))
    badInput(source, ": ", *fault);
  return result;
}

} // namespace kernelgen

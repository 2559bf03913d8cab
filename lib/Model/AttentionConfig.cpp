//===- AttentionConfig.cpp - A model's config.json as attention -----------===//

#include "AttentionConfig.h"

#include "ConfigFile.h"
#include "kernelgen/Operation/Format.h"

#include <algorithm>
#include <cmath>

namespace kernelgen {
namespace {

/// What a layer's queries see. The names are those of `layer_types`.
enum class Reach { Full, Window, Chunk };
constexpr EnumNames<Reach, 3> reachNames{
    {"full_attention", "sliding_attention", "chunked_attention"}};

/// Whether the layer ends a run of as many as the key says.
bool endsPeriod(const ConfigFile &config, std::string_view key, int64_t layer) {
  std::optional<JsonField> period = config.find(key);
  return period && (layer + 1) % period->asInteger(1) == 0;
}

/// Where there are chunks, the layers with rotary embeddings have them.
bool isChunked(const ConfigFile &config, int64_t layer) {
  if (!config.find("attention_chunk_size"))
    return false;
  if (std::optional<JsonField> rotary = config.entryOf("no_rope_layers", layer))
    return rotary->asInteger(0, 1);
  return !endsPeriod(config, "no_rope_layer_interval", layer);
}

Reach readReach(const ConfigFile &config, int64_t layer) {
  if (std::optional<JsonField> entry = config.entryOf("layer_types", layer))
    return entry->asEnum(reachNames);
  if (isChunked(config, layer))
    return Reach::Chunk;
  if (config.declares("use_sliding_window"))
    if (std::optional<JsonField> use = config.find("use_sliding_window");
        !use || !use->asBool())
      return Reach::Full;
  return config.find("sliding_window") &&
                 layer >= config["max_window_layers"].asInteger(0) &&
                 !endsPeriod(config, "sliding_window_pattern", layer)
             ? Reach::Window
             : Reach::Full;
}

int64_t readWindow(const ConfigFile &config, int64_t layer) {
  constexpr std::string_view useFlag = ". Pass --window to say what holds";
  if (std::optional<JsonField> use = config.find("use_sliding_window");
      use && !use->asBool())
    use->reject("is false, yet other keys give layer ", layer, " a window",
                useFlag);
  if (!config.declares("sliding_window"))
    config["layer_types"].reject("gives layer ", layer, " a window, which ",
                                 config.family().modelType, " does not have",
                                 useFlag);
  return config["sliding_window"].asInteger(1, maxWindow);
}

/// DeepSeek's latent attention is expanded for prefill.
bool isLatent(const ConfigFile &config) {
  return config.declares("qk_nope_head_dim");
}

/// With YaRN, DeepSeek sharpens the scores. Other families scale q and k as
/// they rotate them, before attention.
double readYarnGain(const ConfigFile &config) {
  JsonField rope = config["rope_scaling"];
  if (isEmpty(rope))
    rope = config["rope_parameters"];
  if (isEmpty(rope))
    return 1;
  std::optional<JsonField> type = rope.find("rope_type");
  if (!type)
    type = rope.find("type");
  std::optional<JsonField> weight = rope.find("mscale_all_dim");
  if (!weight || !type || type->asString() == "default")
    return 1;
  double factor = std::max(rope["factor"].asNumber(), 1.0);
  return std::pow(1 + 0.1 * weight->asNumber() * std::log(factor), 2);
}

void readWidths(const ConfigFile &config, AttentionProblem &problem) {
  auto read = [&](std::string_view key) {
    return config[key].asInteger(1, maxRowLength);
  };
  if (isLatent(config)) {
    problem.headDim = read("qk_nope_head_dim") + read("qk_rope_head_dim");
    problem.valueDim = read("v_head_dim");
    return;
  }
  problem.headDim = problem.valueDim =
      config.find("head_dim")
          ? read("head_dim")
          : read("hidden_size") / read("num_attention_heads");
}

double readScale(const ConfigFile &config, int64_t headDim) {
  if (config.declares("attention_multiplier"))
    return config["attention_multiplier"].asNumber();
  if (config.declares("query_pre_attn_scalar"))
    return 1 / std::sqrt(config["query_pre_attn_scalar"].asNumber());
  return (isLatent(config) ? readYarnGain(config) : 1) / std::sqrt(headDim);
}

void readHeads(const ConfigFile &config, int64_t ranks,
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

void readMask(const ConfigFile &config, const AttentionOverrides &overrides,
              AttentionModel &model) {
  int64_t layers = config.countLayers(overrides.layer);
  int64_t layer = overrides.layer.value_or(0);
  Reach reach = readReach(config, layer);
  AttentionProblem &problem = model.problem;
  problem.causal =
      overrides.causal ? *overrides.causal : config["is_causal"].asBool();
  if (overrides.window) {
    problem.window = *overrides.window;
  } else if (reach == Reach::Window) {
    problem.window = readWindow(config, layer);
    if (!problem.causal)
      badInput("layer ", layer, " has a window of ", problem.window,
               " keys, which must be causal, but ",
               overrides.causal ? "--no-causal is given" : "is_causal is false",
               "; --window 0 takes the window away");
  } else if (reach == Reach::Chunk && problem.causal) {
    problem.chunk = config["attention_chunk_size"].asInteger(1, maxWindow);
  }

  for (int64_t other = 1; other < layers && !overrides.layer; ++other) {
    if (readReach(config, other) != reach) {
      model.notes.push_back(
          strCat("this is layer 0; layer ", other,
                 " attends differently, and --layer builds that"));
      break;
    }
  }
}

} // namespace

AttentionModel readAttentionConfig(const std::filesystem::path &path,
                                   int64_t tensorParallel,
                                   const AttentionOverrides &overrides) {
  checkRanks(tensorParallel);
  ConfigFile config(path, attentionKeys);
  const Family &family = config.family();
  if (family.sparseAttention)
    badInput(config.path().string(), ": model_type is ", family.modelType,
             ", whose indexer chooses each query's keys, which kernel-gen "
             "cannot do",
             attentionKeys.advice);

  AttentionModel model{{.sinks = family.sinks}, config.checkKeys()};
  AttentionProblem &problem = model.problem;
  problem.type = overrides.type ? *overrides.type : config.readType();
  readHeads(config, tensorParallel, problem);
  readWidths(config, problem);
  problem.scale =
      overrides.scale ? *overrides.scale : readScale(config, problem.headDim);
  readMask(config, overrides, model);
  config.check(problem);
  return model;
}

} // namespace kernelgen

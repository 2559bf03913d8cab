//===- AttentionConfig.cpp - A model's config.json as attention -----------===//

#include "AttentionConfig.h"

#include "kernelgen/Operation/Format.h"

#include <algorithm>
#include <cmath>

namespace kernelgen {
namespace {

/// Whether the layer ends a run of as many as the key says.
bool endsPeriod(const ConfigFile &config, std::string_view key, int64_t layer) {
  std::optional<JsonField> period = config.find(key);
  return period && (layer + 1) % period->asInteger(1) == 0;
}

/// Kimi's lists count layers from 1.
bool isKimiAttention(const ConfigFile &config, int64_t layer) {
  std::optional<JsonField> settings = config.find("linear_attn_config");
  if (!settings || !settings->find("kda_layers"))
    return layer > 0 && layer % 4 == 0;
  auto lists = [&](std::string_view key) {
    return listsLayer((*settings)[key], layer + 1);
  };
  if (lists("full_attn_layers") == lists("kda_layers"))
    settings->reject("must list layer ", layer + 1,
                     " in one of full_attn_layers and kda_layers");
  return lists("full_attn_layers");
}

Reach readListedReach(const ConfigFile &config, const JsonField &entry) {
  Reach reach = entry.asEnum(reachNames);
  if ((reach == Reach::Recurrent &&
       config.family().recurrence == Recurrence::None) ||
      (reach == Reach::Indexed && !config.declares("index_topk")))
    entry.mustBe("a kind that ", config.family().modelType,
                 " has, such as full_attention");
  return reach;
}

bool attends(Reach reach) {
  return reach != Reach::Recurrent && reach != Reach::Nothing;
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
  // This one does not count the query's own key.
  if (std::optional<JsonField> earlier = config.findOwn("sliding_window_size"))
    return earlier->asInteger(0, maxWindow - 1) + 1;
  return config["sliding_window"].asInteger(1, maxWindow);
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

void readWidths(const ConfigFile &config, int64_t layer,
                AttentionProblem &problem) {
  auto read = [&](std::string_view key) {
    return config[key].asInteger(1, maxRowLength);
  };
  if (isLatent(config)) {
    problem.headDim = read("qk_nope_head_dim") + read("qk_rope_head_dim");
    problem.valueDim = read("v_head_dim");
    return;
  }
  std::optional<JsonField> width = findOfLayer(config, "head_dim", layer);
  problem.headDim = width ? width->asInteger(1, maxRowLength)
                          : read("hidden_size") / read("num_attention_heads");
  if (!width && problem.headDim % 8 != 0)
    config["hidden_size"].reject(
        "is ", read("hidden_size"),
        " and there is no head_dim, which makes heads ", problem.headDim,
        " wide; that must be a multiple of 8");
  width = findOfLayer(config, "v_head_dim", layer);
  problem.valueDim =
      width ? width->asInteger(1, maxRowLength) : problem.headDim;
}

double readScale(const ConfigFile &config, int64_t headDim) {
  if (config.declares("attention_multiplier") ||
      config.find("attention_multiplier"))
    return config["attention_multiplier"].asNumber();
  if (std::optional<JsonField> width = config.find("query_pre_attn_scalar"))
    return 1 / std::sqrt(width->asNumber());
  return (isLatent(config) && !config.family().has(NoRope)
              ? readYarnGain(config)
              : 1) /
         std::sqrt(headDim);
}

void readHeads(const ConfigFile &config, int64_t ranks, int64_t layer,
               AttentionProblem &problem) {
  JsonField heads = findOfLayer(config, "num_attention_heads", layer)
                        .value_or(config["num_attention_heads"]);
  JsonField kvHeads =
      findOfLayer(config, "num_key_value_heads", layer).value_or(heads);
  int64_t whole = heads.asInteger(1, maxHeads);
  int64_t kvWhole = countKvHeads(config, layer);
  if (whole % kvWhole != 0)
    heads.mustBe("a multiple of num_key_value_heads, ", kvWhole);
  if (whole % ranks != 0)
    heads.mustBe("a multiple of --tp ", ranks);
  if (kvWhole % ranks != 0 && ranks % kvWhole != 0)
    kvHeads.mustBe("a multiple or a divisor of --tp ", ranks);
  problem.heads = whole / ranks;
  problem.kvHeads = std::max<int64_t>(kvWhole / ranks, 1);
}

void readMask(const ConfigFile &config, int64_t layer,
              const AttentionOverrides &overrides, AttentionProblem &problem) {
  Reach reach = readReach(config, layer);
  problem.sinks =
      config.family().has(Sinks) ||
      (reach == Reach::Window && config.isOn("add_swa_attention_sink_bias"));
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
}

/// Transformers saves how layers differ under their numbers.
std::optional<JsonField> findListed(const JsonField &layers,
                                    std::string_view key, int64_t layer) {
  for (const auto &[number, own] : layers.members()) {
    if (std::strtoll(number.c_str(), nullptr, 10) != layer)
      continue;
    for (const auto &[name, value] : own.members())
      if (!isListed(name, "head_dim num_attention_heads num_key_value_heads"))
        value.mustBe("absent, as layers may differ only in their heads");
    return own.find(key);
  }
  return std::nullopt;
}

} // namespace

bool isLatent(const ConfigFile &config) {
  return config.declares("qk_nope_head_dim");
}

bool hasRope(const ConfigFile &config, int64_t layer) {
  if (std::optional<JsonField> rotary = config.entryOf("no_rope_layers", layer))
    return rotary->asInteger(0, 1);
  if (config.family().has(RopeInWindows) && config.find("sliding_window"))
    return readReach(config, layer) == Reach::Window;
  return !config.family().has(NoRope) &&
         !endsPeriod(config, "no_rope_layer_interval", layer);
}

Reach readReach(const ConfigFile &config, int64_t layer) {
  const Family &family = config.family();
  if (!config.blocks().empty()) {
    char block = config.blocks()[layer];
    if (block == 'M')
      return Reach::Recurrent;
    return block == '*' ? Reach::Full : Reach::Nothing;
  }
  if (family.has(FullLastLayer) && layer + 1 == config.countLayers(layer))
    return Reach::Full;
  if (std::optional<JsonField> entry = config.entryOf("layer_types", layer))
    return readListedReach(config, *entry);
  if (config.declares("index_topk"))
    return Reach::Indexed;
  if (family.recurrence != Recurrence::None)
    return (family.recurrence == Recurrence::KimiDelta
                ? isKimiAttention(config, layer)
                : endsPeriod(config, "full_attention_interval", layer))
               ? Reach::Full
               : Reach::Recurrent;
  if (config.declares("hybrid_layer_pattern"))
    if (auto entry = config.entryOf("hybrid_layer_pattern", layer))
      return entry->asInteger(0, 1) ? Reach::Window : Reach::Full;
  if (family.has(FullFirstLayer) && layer == 0)
    return Reach::Full;
  // Where there are chunks, the layers with rotary embeddings have them.
  if (config.find("attention_chunk_size") && hasRope(config, layer))
    return Reach::Chunk;
  if (config.declares("use_sliding_window") &&
      !config.isOn("use_sliding_window"))
    return Reach::Full;
  return config.find("sliding_window") &&
                 layer >= config["max_window_layers"].asInteger(0) &&
                 !endsPeriod(config, "sliding_window_pattern", layer)
             ? Reach::Window
             : Reach::Full;
}

std::optional<JsonField> findOfLayer(const ConfigFile &config,
                                     const std::string &key, int64_t layer) {
  std::optional<JsonField> own;
  if (std::optional<JsonField> layers = config.findOwn("per_layer_config"))
    own = findListed(*layers, key, layer);
  else if (readReach(config, layer) == Reach::Window)
    own = config.findOwn("swa_" + key);
  else if (key != "num_key_value_heads" || config.isOn("attention_k_eq_v"))
    own = config.findOwn("global_" + key);
  return own ? own : config.find(key);
}

int64_t countKvHeads(const ConfigFile &config, int64_t layer) {
  // MiMo's windows have twice as many, unless the config says how many.
  constexpr std::string_view ofWindows = "swa_num_key_value_heads";
  bool isDoubled = config.declares(ofWindows) && !config.find(ofWindows) &&
                   readReach(config, layer) == Reach::Window;
  return findOfLayer(config, "num_key_value_heads", layer)
             .value_or(config["num_attention_heads"])
             .asInteger(1, maxHeads) *
         (isDoubled ? 2 : 1);
}

AttentionProblem readAttentionLayer(const ConfigFile &config, int64_t ranks,
                                    int64_t layer,
                                    const AttentionOverrides &overrides) {
  AttentionProblem problem;
  problem.type = overrides.type ? *overrides.type : config.readType();
  readHeads(config, ranks, layer, problem);
  readWidths(config, layer, problem);
  problem.scale =
      overrides.scale ? *overrides.scale : readScale(config, problem.headDim);
  if (std::optional<JsonField> cap = config.find("attn_logit_softcapping"))
    problem.softcap = cap->asNumber();
  readMask(config, layer, overrides, problem);
  config.check(problem);
  return problem;
}

Settings pagedSettings(const AttentionProblem &attention) {
  Settings settings = Problem(attention).settings();
  std::erase_if(settings, [](const auto &entry) {
    return isListed(entry.first, "varlen int8 fp8 seqlen exp2 grid schedule");
  });
  return settings;
}

AttentionModel readAttentionConfig(const std::filesystem::path &path,
                                   int64_t tensorParallel,
                                   const AttentionOverrides &overrides) {
  checkRanks(tensorParallel);
  ConfigFile config(path, attentionKeys);
  if (!attentionKeys.isBuiltFor(config.family()))
    badInput(config.path().string(), ": model_type is ",
             config.family().modelType,
             ", whose indexer chooses each query's keys, which kernel-gen "
             "cannot do",
             attentionKeys.advice);

  AttentionModel model{.notes = config.checkKeys(),
                       .isLatent = isLatent(config)};
  int64_t layers = config.countLayers(overrides.layer);
  int64_t layer = overrides.layer.value_or(0);
  while (!overrides.layer && layer + 1 < layers &&
         !attends(readReach(config, layer)))
    ++layer;
  Reach reach = readReach(config, layer);
  if (!attends(reach))
    badInput(config.path().string(), ": layer ", layer,
             " has no softmax attention");
  model.problem = readAttentionLayer(config, tensorParallel, layer, overrides);
  for (int64_t other = layer + 1; other < layers && !overrides.layer; ++other) {
    if (Reach its = readReach(config, other); its != reach && attends(its)) {
      model.notes.push_back(
          strCat("this is layer ", layer, "; layer ", other,
                 " attends differently, and --layer builds that"));
      break;
    }
  }
  return model;
}

} // namespace kernelgen

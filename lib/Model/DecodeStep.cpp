//===- DecodeStep.cpp - The operations that a model needs -----------------===//

#include "AttentionConfig.h"
#include "StepBuilder.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

/// vLLM pads a vocabulary to a multiple of this before it shares it out.
constexpr int64_t vocabularyGranule = 64;

double factorOf(const ConfigFile &config, std::string_view key) {
  std::optional<JsonField> factor = config.findOwn(key);
  if (factor && factor->asNumber() <= 0)
    factor->mustBe("above 0");
  return factor ? factor->asNumber() : 1;
}

void addLayer(StepBuilder &builder, int64_t layer) {
  const ConfigFile &config = builder.config;
  builder.layer = layer;
  Reach reach = readReach(builder.attentionConfig, layer);
  if (reach == Reach::Recurrent)
    addRecurrence(builder);
  else if (reach != Reach::Nothing)
    addAttention(builder);
  addMlp(builder);

  if (config.declares("hc_mult"))
    builder.lack("hyper-connections, which mix the residual streams");
  if (config.findOwn("attn_res_block_size"))
    builder.lack("attention over earlier blocks' residuals");
  int64_t hidden = builder.hidden().whole;
  if (double factor = factorOf(config, "residual_multiplier"); factor != 1)
    builder.addElementwise("block_scale", hidden, {{"scale", factor}});
  if (builder.family.has(LayerScalar)) {
    builder.addElementwise("layer_scale", hidden, {});
    builder.note("Run layer_scale on a layer's result and on the residual, "
                 "with its layer_scalar as the scale.");
  }
  if (auto width = config.findOwn("hidden_size_per_layer_input");
      width && width->asInteger(0) > 0)
    builder.lack("per-layer embeddings, with their gate and projections");
}

/// Of a module that lies beside the layers.
std::vector<std::string> namesBeside(const ConfigFile &config,
                                     std::string_view module) {
  std::vector<std::string> names = namesOf(config, 0, "");
  for (std::string &name : names)
    name.replace(name.rfind("layers."), name.npos, module);
  return names;
}

/// The layers are those of a decoder, whatever head a class puts on them.
void checkClass(StepBuilder &builder) {
  for (const JsonField &list : builder.config.everywhere("architectures")) {
    if (isEmpty(list))
      continue;
    for (const JsonField &entry : list.elements(maxLayers)) {
      const std::string &name = entry.asString();
      if (name.find("Bidirectional") != name.npos)
        entry.mustBe("a causal decoder");
      if (name.ends_with("Classification"))
        builder.lack("the head of " + printable(name, 80));
    }
  }
}

void addHead(StepBuilder &builder) {
  const ConfigFile &config = builder.config;
  builder.layer.reset();
  Extent tokens = StepBuilder::whole(config["vocab_size"]);
  if (int64_t ranks = builder.ranks; ranks > 1) {
    tokens.share = divideUp(
        divideUp(tokens.whole, vocabularyGranule) * vocabularyGranule, ranks);
    if (tokens.share * ranks != tokens.whole)
      builder.note(strCat("Pad lm_head from ", tokens.whole, " to ",
                          tokens.share * ranks, " rows, and then shard."));
  }
  std::vector<JsonField> ties = config.everywhere("tie_word_embeddings");
  bool isTied =
      (ties.empty() ? config["tie_word_embeddings"] : ties[0]).asBool();
  // Such a head is the embedding, which quantisers leave alone.
  Linear head{.role = "lm_head",
              .parts = {{"lm_head", tokens}},
              .cols = builder.hidden(),
              .kind = isTied ? LinearKind::NeverQuantised : LinearKind::Head};
  const Checkpoint &checkpoint = builder.checkpoint;
  if (checkpoint.checkShape(namesBeside(config, "embed_tokens"),
                            {tokens.whole, head.cols.whole}) &&
      !isTied) {
    std::vector names = namesOf(config, std::nullopt, "lm_head");
    // DeepSeek-V4's.
    names.emplace_back("head");
    checkpoint.require(names);
  }
  checkpoint.checkNorm(namesBeside(config, "norm"), head.cols.whole);
  builder.addNorm({"final_norm", head.cols.whole, builder.normAddsResidual()},
                  {head});
  Settings logits;
  if (config.findOwn("final_logit_softcapping"))
    logits["softcap"] = factorOf(config, "final_logit_softcapping");
  if (double divisor = factorOf(config, "logits_scaling"); divisor != 1)
    logits["scale"] = 1 / divisor;
  if (!logits.empty())
    builder.addElementwise("logits", tokens.share, logits);
}

/// Returns how many layers draft tokens.
int64_t nameOtherParts(StepBuilder &builder) {
  const ConfigFile &config = builder.config;
  if (!config.everywhere("vision_config").empty())
    builder.lack("the vision tower");
  if (!config.everywhere("audio_config").empty())
    builder.lack("the audio tower");
  int64_t drafts = 0;
  for (std::string_view key : {"num_nextn_predict_layers", "num_mtp_layers",
                               "num_mtp_modules", "mtp_num_hidden_layers"})
    for (const JsonField &count : config.everywhere(key))
      drafts = std::max(drafts, count.asInteger(0, maxLayers));
  if (drafts > 0)
    builder.lack("the layers that draft tokens (MTP), if you speculate");
  return drafts;
}

DecodeStep buildStep(const DecodeOptions &options) {
  if (std::optional<DataType> cache =
          parseDataType(options.cacheType.value_or("bf16"));
      !cache ||
      !std::ranges::count(std::array{DataType::BF16, DataType::F16,
                                     DataType::F8E4M3, DataType::F8E4M3Fnuz},
                          *cache))
    badInput("--kv-dtype is ", quote(*options.cacheType),
             "; it must be bf16, fp16, fp8 or fp8-fnuz");
  checkRanks(options.tensorParallel);
  StepBuilder builder(options);
  DecodeStep &step = builder.step;
  builder.moeConfig.checkKeys();
  builder.attentionConfig.checkKeys();
  step.notes = builder.config.checkKeys();
  step.modelType = builder.family.modelType;
  step.layers = builder.config.countLayers(std::nullopt);
  for (int64_t layer = 0; layer < step.layers; ++layer)
    addLayer(builder, layer);
  addHead(builder);
  checkClass(builder);

  std::vector<std::string> next =
      namesOf(builder.config, step.layers + nameOtherParts(builder), "");
  for (std::string &name : next)
    name.pop_back();
  builder.checkpoint.checkAbsent(next,
                                 strCat("there are ", step.layers, " layers"));
  std::set<std::string> unchecked = builder.checkpoint.unchecked();
  // A tied head has no tensor.
  unchecked.erase("lm_head");
  if (!unchecked.empty())
    builder.note(strCat("The checkpoint has other names for these modules, so "
                        "they are not checked: ",
                        commaList(unchecked)));
  for (const std::string &file : builder.checkpoint.cutShort())
    builder.note(strCat(
        quote(file), " ends before its tensors do; is it fully downloaded?"));
  if (builder.quantization.coversCache() && !options.cacheType)
    builder.note("The checkpoint has scales for a quantised cache, which "
                 "--kv-dtype fp8 would use.");
  return std::move(step);
}

} // namespace

DecodeStep readDecodeStep(const DecodeOptions &options) try {
  return buildStep(options);
} catch (const Error &error) {
  // The readers end with advice on the flags of a single operation.
  std::string_view text = error.what();
  size_t advice = text.rfind(". ");
  for (const char *flag : {"--weights", "--hidden", "--heads", "--window",
                           "--layer", "--shared-experts"})
    if (advice != text.npos && text.find(flag, advice) != text.npos)
      throw Error(error.kind(), std::string(text.substr(0, advice)));
  throw;
}

} // namespace kernelgen

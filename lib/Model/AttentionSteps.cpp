//===- AttentionSteps.cpp - A layer's attention, as operations ------------===//

#include "AttentionConfig.h"
#include "StepBuilder.h"

namespace kernelgen {
namespace {

/// What `mla` is built for.
constexpr int64_t latentWidth = 512, latentRotaryWidth = 64;
/// Transformers' latent norms have this whatever `rms_norm_eps` says.
constexpr double latentEps = 1e-6;

class AttentionSteps {
public:
  AttentionSteps(StepBuilder &builder, int64_t layer)
      : builder(builder), config(builder.config), keys(builder.attentionConfig),
        family(builder.family), layer(layer),
        attention(readAttentionLayer(keys, builder.ranks, layer,
                                     {.type = builder.type})),
        heads{attention.heads * builder.ranks, attention.heads,
              keys["num_attention_heads"]},
        hidden(builder.hidden()) {}

  void addGrouped();
  void addLatent();
  void addCompressed();

private:
  Linear::Part part(std::string_view name, const Extent &rows) const {
    return {strCat(family.names.attention, '.', name), rows};
  }
  Linear single(const std::string &name, const Extent &rows,
                const Extent &cols) const {
    return {name, {part(name, rows)}, cols};
  }
  int64_t readRotaryWidth() const;
  void addRope();
  void checkNorms(const Extent &q, const Extent &k) const;
  void addLatentRope();
  void addLatentPrefill();
  void addOutputGate() {
    builder.addElementwise("attention_gate", heads.share * attention.valueDim,
                           {{"gate", true}});
  }

  StepBuilder &builder;
  const ConfigFile &config, &keys;
  const Family &family;
  int64_t layer;
  AttentionProblem attention;
  Extent heads, hidden;
};

int64_t AttentionSteps::readRotaryWidth() const {
  JsonField rope = config["rope_parameters"];
  if (isEmpty(rope))
    rope = config["rope_scaling"];
  std::optional<JsonField> factor;
  if (!isEmpty(rope)) {
    rope = rope.find(reachNames.nameOf(readReach(keys, layer))).value_or(rope);
    // Its table has angles of 0 for the pairs that do not turn.
    if (std::optional<JsonField> kind = rope.find("rope_type");
        kind && kind->asString() == "proportional")
      return attention.headDim;
    factor = rope.find("partial_rotary_factor");
  }
  if (factor && factor->asNumber() != 1 &&
      !config.declares("partial_rotary_factor"))
    factor->mustBe("1, as kernel-gen builds no other ", family.modelType);
  if (!factor && config.declares("partial_rotary_factors"))
    factor = config.entryOf("partial_rotary_factors", layer);
  if (std::optional<JsonField> width = config.findOwn("rotary_dim");
      width && !factor)
    return width->asInteger(2, attention.headDim);
  if (!factor)
    factor = config.find("partial_rotary_factor");
  if (!factor)
    return attention.headDim;
  double share = factor->asNumber();
  auto width =
      share > 0 && share <= 1
          ? static_cast<int64_t>(static_cast<double>(attention.headDim) * share)
          : 0;
  if (width == 0 || width % 2 != 0)
    factor->mustBe("a share of ", attention.headDim, " columns that is even");
  return width;
}

void AttentionSteps::addRope() {
  Settings settings = builder.withCache({{"kv_heads", attention.kvHeads},
                                         {"head_dim", attention.headDim},
                                         {"value_dim", attention.valueDim}});
  // Llama-4 normalises after turning, but with no weight, so the two commute.
  bool turns = hasRope(keys, layer);
  bool hasNorms =
      family.has(HeadNorms) || (turns && config.isOn("use_qk_norm"));
  // Early configs have a number here.
  if (auto tuning = config.findOwn("attn_temperature_tuning");
      !turns && tuning && !isListed(tuning->str(), "false 0"))
    builder.lack("scaling q by its position (attn_temperature_tuning)");
  if (family.has(PositionScale))
    builder.lack("scaling q by its position (llama_4_scaling_beta), which is 1 "
                 "below original_max_position_embeddings");

  Settings turning{{"heads", attention.heads},
                   {"kv_heads", attention.kvHeads},
                   {"head_dim", attention.headDim},
                   {"rotary_dim", readRotaryWidth()},
                   {"interleaved", family.has(PairedRope)}};
  if (turns && !builder.options.unfused && !family.has(NormsAfterRope)) {
    settings.merge(turning);
    if (hasNorms)
      settings.insert({{"qk_norm", true},
                       {"eps", config["rms_norm_eps"].asNumber()},
                       {"unit_offset", family.has(UnitOffset)}});
    return builder.add("rope", "rope", settings);
  }
  auto addNorms = [&] {
    for (const char *role : {"q_norm", "k_norm"})
      builder.addNorm({role, attention.headDim});
  };
  if (hasNorms && !family.has(NormsAfterRope))
    addNorms();
  if (turns)
    builder.add("rope", "rope", turning);
  if (family.has(NormsAfterRope))
    addNorms();
  builder.add("cache_write", "cache-write", settings);
}

void AttentionSteps::checkNorms(const Extent &q, const Extent &k) const {
  bool hasWeights =
      family.has(HeadNorms) || family.has(RowNorms) ||
      (config.isOn("use_qk_norm") && !family.has(NormsAfterRope) &&
       !config.declares("attention_chunk_size"));
  for (auto [name, all] : {std::pair("q_norm", q.whole), {"k_norm", k.whole}}) {
    std::vector names =
        namesOf(config, layer, strCat(family.names.attention, '.', name));
    if (hasWeights)
      builder.checkpoint.checkNorm(
          names, family.has(RowNorms) ? all : attention.headDim);
    else
      builder.checkpoint.checkAbsent(
          names, strCat("it is ", family.modelType, ", with no such weight"));
  }
}

void AttentionSteps::addLatentRope() {
  bool turns = hasRope(keys, layer);
  Settings turning{
      {"heads", heads.share},
      {"interleaved", family.has(PairedRope) ||
                          (turns && config["rope_interleave"].asBool())}};
  if (turns && !builder.options.unfused) {
    turning.insert({{"norm", true}, {"eps", latentEps}});
    return builder.add("rope", "mla-rope", builder.withCache(turning));
  }
  builder.addNorm({.role = "kv_a_norm", .cols = latentWidth, .eps = latentEps});
  turning.insert({{"kv_heads", int64_t{1}}, {"head_dim", latentRotaryWidth}});
  if (turns)
    builder.add("rope", "rope", turning);
  builder.add("cache_write", "cache-write",
              builder.withCache({{"kv_heads", int64_t{1}},
                                 {"head_dim", latentWidth},
                                 {"value_dim", latentRotaryWidth}}));
}

/// A server expands a prompt's keys. It attends to those in the cache apart,
/// and merges the two by their `lse`.
void AttentionSteps::addLatentPrefill() {
  for (bool causal : {true, false})
    builder.add(causal ? "prefill" : "cached_prefill", "attention",
                {{"heads", heads.share},
                 {"head_dim", attention.headDim},
                 {"value_dim", attention.valueDim},
                 {"scale", attention.scale},
                 {"causal", causal},
                 {"varlen", true},
                 {"lse", true}});
}

void AttentionSteps::addGrouped() {
  Extent kvHeads{
      countKvHeads(keys, layer), attention.kvHeads,
      findOfLayer(keys, "num_key_value_heads", layer).value_or(heads.key)};
  Extent q = heads * (attention.headDim * (family.has(QueryGate) ? 2 : 1));
  Extent k = kvHeads * attention.headDim, v = kvHeads * attention.valueDim;
  Linear qkv{"qkv_proj",
             {part("q_proj", q), part("k_proj", k), part("v_proj", v)},
             hidden};
  if (family.has(JoinedQkv))
    qkv.parts = {part("qkv_proj", q + k + v)};
  if (config.isOn("attention_k_eq_v") && readReach(keys, layer) == Reach::Full)
    qkv.parts.pop_back();
  std::vector readers{qkv};
  if (family.has(HeadGate))
    readers.push_back(single("g_proj", heads, hidden));
  builder.addInputNorm("input_norm", readers);

  checkNorms(q, k);
  if (family.has(RowNorms)) {
    builder.addNorm({"q_norm", q.whole});
    builder.addNorm({"k_norm", k.whole});
    if (builder.ranks > 1)
      builder.note("q_norm and k_norm span all ranks' heads, so gather q and k "
                   "before them.");
  }
  if (family.has(ValueNorm))
    builder.addNorm({"v_norm", attention.valueDim});
  if (config.findOwn("clip_qkv"))
    builder.lack("clamping q, k and v at clip_qkv");
  if (std::optional<JsonField> scale = config.findOwn("attention_value_scale"))
    builder.note(strCat("Multiply v_proj, or its scales, by "
                        "attention_value_scale, ",
                        scale->asNumber(), '.'));
  addRope();
  builder.add("attention", "paged-attention",
              builder.withCache(pagedSettings(attention)));
  if (family.has(HeadGate))
    builder.addElementwise("attention_gate", attention.valueDim,
                           {{"row_gate", true}});
  if (family.has(QueryGate)) {
    addOutputGate();
    builder.note("q_proj holds each head's query and then its gate. Move all "
                 "the gates' rows after the queries'.");
  }
  builder.addLinear(single("o_proj", hidden, heads * attention.valueDim));
  if (family.has(OutputNorms))
    builder.addNorm({"attention_output_norm", hidden.whole});
}

void AttentionSteps::addLatent() {
  Extent latent = StepBuilder::whole(config["kv_lora_rank"]);
  Extent rotary = StepBuilder::whole(keys["qk_rope_head_dim"]);
  if (latent.whole != latentWidth)
    latent.key.mustBe(latentWidth, ", which mla is built for");
  if (rotary.whole != latentRotaryWidth)
    rotary.key.mustBe(latentRotaryWidth, ", which mla is built for");
  if (!attention.causal)
    keys["is_causal"].mustBe("true, which mla is built for");
  Extent q = heads * attention.headDim, out = heads * attention.valueDim;

  std::optional<JsonField> rank = config.find("q_lora_rank");
  Linear::Part kv = part("kv_a_proj_with_mqa", latent + rotary);
  std::vector<Linear> readers{single("q_proj", q, hidden),
                              {"kv_a_proj", {kv}, hidden}};
  if (rank)
    readers = {{"qkv_a_proj",
                {part("q_a_proj", StepBuilder::whole(*rank)), kv},
                hidden}};
  bool isGated = config.isOn("mla_use_output_gate");
  if (isGated)
    readers.push_back(single("g_proj", out, hidden));
  builder.addInputNorm("input_norm", readers);
  if (rank) {
    Extent cols = StepBuilder::whole(*rank);
    builder.addNorm({.role = "q_a_norm", .cols = cols.whole, .eps = latentEps},
                    {single("q_b_proj", q, cols)});
  }

  addLatentRope();
  if (builder.options.unfused)
    addLatentPrefill();
  if (readReach(keys, layer) == Reach::Indexed)
    builder.lack("the sparse indexer; mla sees every key, which is right only "
                 "up to index_topk keys");
  int64_t unturned = attention.headDim - latentRotaryWidth;
  builder.addLinear(
      single("kv_b_proj", heads * (unturned + attention.valueDim), latent));
  auto absorb = [&](const std::string &role, int64_t n, int64_t k) {
    builder.add(role, "head-gemm", {{"heads", heads.share}, {"n", n}, {"k", k}},
                {strCat(family.names.attention, ".kv_b_proj")});
  };
  absorb("q_absorb", latentWidth, unturned);
  builder.add(
      "attention", "mla",
      builder.withCache({{"heads", heads.share}, {"scale", attention.scale}}));
  absorb("v_absorb", attention.valueDim, latentWidth);
  builder.note("q_absorb takes each head's key rows of kv_b_proj, transposed, "
               "and v_absorb its value rows, both in 16 bits.");
  if (isGated)
    addOutputGate();
  builder.addLinear(single("o_proj", hidden, out));
}

/// DeepSeek-V4's.
void AttentionSteps::addCompressed() {
  Extent rank = StepBuilder::whole(config["q_lora_rank"]);
  Extent width = StepBuilder::whole(keys["head_dim"]);
  builder.addInputNorm("input_norm",
                       {{"qkv_a_proj",
                         {part("q_a_proj", rank), part("kv_proj", width)},
                         hidden}});
  builder.addNorm({"q_a_norm", rank.whole},
                  {single("q_b_proj", heads * width.whole, rank)});
  builder.addNorm({"q_norm", width.whole});
  builder.addNorm({"kv_norm", width.whole});
  builder.lack("compressed sparse attention, with its compressor, indexer and "
               "rotary positions");
  Extent groups = builder.split(config["o_groups"]);
  int64_t groupRank = StepBuilder::whole(config["o_lora_rank"]).whole;
  if (heads.whole * width.whole % groups.whole != 0)
    groups.key.mustBe("a divisor of all heads' width, ",
                      heads.whole * width.whole);
  builder.add("o_a_proj", "head-gemm",
              {{"heads", groups.share},
               {"n", groupRank},
               {"k", heads.whole * width.whole / groups.whole}},
              {strCat(family.names.attention, ".o_a_proj")});
  builder.note("o_a_proj takes its weights in 16 bits.");
  builder.addLinear(single("o_b_proj", hidden, groups * groupRank));
}

} // namespace

void addAttention(StepBuilder &builder) {
  AttentionSteps steps(builder, builder.layer.value_or(0));
  if (builder.config.declares("o_groups"))
    steps.addCompressed();
  else if (isLatent(builder.config))
    steps.addLatent();
  else
    steps.addGrouped();
}

} // namespace kernelgen

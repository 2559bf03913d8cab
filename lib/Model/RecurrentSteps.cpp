//===- RecurrentSteps.cpp - A recurrent layer, as operations --------------===//

#include "StepBuilder.h"

namespace kernelgen {
namespace {

int64_t sizeOf(const StepBuilder &builder, std::string_view key) {
  return StepBuilder::whole(builder.config[key]).whole;
}

/// `rule` has the shape of one rank's heads, and how the family gates them.
void addDeltaRule(StepBuilder &builder, Settings rule, const JsonField &taps) {
  const ConfigFile &config = builder.config;
  auto size = [&](const char *name) { return std::get<int64_t>(rule[name]); };
  builder.add("conv", "causal-conv",
              {{"channels", 2 * size("k_heads") * size("k_dim") +
                                size("v_heads") * size("v_dim")},
               {"taps", taps.asInteger(2, 8)},
               {"fresh", true}});
  rule.insert({{"l2norm", true},
               {"raw_gates", true},
               {"norm", true},
               {"eps", config["rms_norm_eps"].asNumber()},
               {"fresh", true}});
  builder.add("delta_rule", "delta-rule", rule);
  if (builder.options.unfused) {
    rule.erase("fresh");
    rule["keep_states"] = true;
    builder.add("draft_rule", "delta-rule", rule);
  }
  builder.note("conv takes all of q, k and v side by side, and its weights as "
               "[taps, channels].");
}

void addGatedDelta(StepBuilder &builder) {
  Extent hidden = builder.hidden();
  Extent heads = builder.split(builder.config["linear_num_value_heads"]);
  Extent keyHeads = builder.split(builder.config["linear_num_key_heads"]);
  int64_t keyDim = sizeOf(builder, "linear_key_head_dim");
  int64_t valueDim = sizeOf(builder, "linear_value_head_dim");
  Extent keys = keyHeads * keyDim, values = heads * valueDim;
  Linear qkvz{"in_proj_qkvz",
              {{"linear_attn.in_proj_qkv", keys * 2 + values},
               {"linear_attn.in_proj_z", values}},
              hidden};
  Linear ba{
      "in_proj_ba",
      {{"linear_attn.in_proj_b", heads}, {"linear_attn.in_proj_a", heads}},
      hidden};
  if (builder.family.has(JoinedDeltaInputs)) {
    qkvz.parts = {{"linear_attn.in_proj_qkvz", (keys + values) * 2}};
    ba.parts = {{"linear_attn.in_proj_ba", heads * 2}};
    builder.note("in_proj_qkvz and in_proj_ba hold their parts by key head. "
                 "Bring each part's rows together.");
  }
  builder.addInputNorm("input_norm", {qkvz, ba});
  JsonField taps = builder.config["linear_conv_kernel_dim"];
  builder.checkpoint.checkShape(
      namesOf(builder.config, builder.layer, "linear_attn.conv1d"),
      {(keys * 2 + values).whole, 1, taps.asInteger()});
  if (builder.config["hidden_act"].asString() != "silu")
    builder.config["hidden_act"].mustBe("silu, which causal-conv is built for");
  addDeltaRule(builder,
               {{"k_heads", keyHeads.share},
                {"v_heads", heads.share},
                {"k_dim", keyDim},
                {"v_dim", valueDim}},
               taps);
  builder.addLinear({"out_proj", {{"linear_attn.out_proj", hidden}}, values});
}

void addKimiDelta(StepBuilder &builder) {
  const ConfigFile &config = builder.config;
  auto find = [&](std::string_view key) {
    std::optional<JsonField> settings = config.find("linear_attn_config");
    return settings ? settings->find(key) : std::nullopt;
  };
  Extent hidden = builder.hidden();
  Extent heads =
      builder.split(find("num_heads").value_or(config["linear_num_heads"]));
  Extent width =
      StepBuilder::whole(find("head_dim").value_or(config["linear_head_dim"]));
  Extent all = heads * width.whole;
  auto single = [](const std::string &name, const Extent &rows,
                   const Extent &cols) {
    return Linear{"linear_" + name, {{"self_attn." + name, rows}}, cols};
  };
  std::optional<JsonField> fullGate = find("use_full_rank_gate");
  bool hasFullGate = fullGate && fullGate->asBool();
  builder.addInputNorm("input_norm",
                       {{"linear_qkv_proj",
                         {{"self_attn.q_proj", all},
                          {"self_attn.k_proj", all},
                          {"self_attn.v_proj", all}},
                         hidden},
                        single("f_a_proj", width, hidden),
                        single("b_proj", heads, hidden),
                        hasFullGate ? single("g_proj", all, hidden)
                                    : single("g_a_proj", width, hidden)});
  builder.addLinear(single("f_b_proj", all, width));
  if (!hasFullGate)
    builder.addLinear(single("g_b_proj", all, width));
  Settings rule{
      {"k_heads", heads.share}, {"v_heads", heads.share},
      {"k_dim", width.whole},   {"v_dim", width.whole},
      {"channel_decay", true},  {"norm_gate", std::string("sigmoid")}};
  if (std::optional<JsonField> bound = find("gate_lower_bound")) {
    if (bound->asNumber() >= 0)
      bound->mustBe("below 0");
    rule["decay_bound"] = -bound->asNumber();
  }
  addDeltaRule(builder, rule,
               find("short_conv_kernel_size")
                   .value_or(config["linear_conv_kernel_dim"]));
  builder.addLinear(single("o_proj", hidden, all));
}

void addMamba2(StepBuilder &builder) {
  Extent hidden = builder.hidden();
  Extent heads = builder.split(builder.config["mamba_num_heads"]);
  Extent inner = heads * sizeOf(builder, "mamba_head_dim");
  // Each rank holds a copy of a lone group.
  Extent groups = StepBuilder::whole(builder.config["n_groups"]);
  if (groups.whole > 1)
    groups = builder.split(groups.key);
  Extent rows =
      (inner + groups * sizeOf(builder, "ssm_state_size")) * 2 + heads;
  builder.addInputNorm("input_norm",
                       {{"in_proj", {{"mixer.in_proj", rows}}, hidden}});
  builder.lack("the Mamba-2 state-space scan, its convolution and its gated "
               "norm");
  builder.addLinear({"out_proj", {{"mixer.out_proj", hidden}}, inner});
}

} // namespace

void addRecurrence(StepBuilder &builder) {
  if (builder.family.recurrence == Recurrence::GatedDelta)
    addGatedDelta(builder);
  else if (builder.family.recurrence == Recurrence::KimiDelta)
    addKimiDelta(builder);
  else
    addMamba2(builder);
}

} // namespace kernelgen

//===- MoeConfig.cpp - A model's config.json as an MoE layer --------------===//

#include "MoeConfig.h"

#include "QuantizationConfig.h"
#include "kernelgen/Support/Math.h"

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

/// The names are those of `topk_method`.
enum class Choice { Greedy, BestGroups, BiasedGroups };
constexpr EnumNames<Choice, 3> choiceNames{
    {"greedy", "group_limited_greedy", "noaux_tc"}};

constexpr std::array<std::pair<std::string_view, Activation>, 7> activations{{
    {"silu", Activation::Silu},
    {"swish", Activation::Silu},
    {"gelu", Activation::Gelu},
    {"gelu_new", Activation::GeluTanh},
    {"gelu_pytorch_tanh", Activation::GeluTanh},
    {"relu2", Activation::Relu2},
    {"situ", Activation::Situ},
}};

ConfigFile openConfig(const fs::path &path, int64_t tensorParallel) {
  checkRanks(tensorParallel);
  ConfigFile config(path, moeKeys);
  if (!moeKeys.isBuiltFor(config.family()))
    badInput(config.path().string(), ": model_type is ",
             config.family().modelType, ", which has no experts",
             moeKeys.advice);
  return config;
}

double readPositive(const JsonField &field) {
  if (field.asNumber() <= 0)
    field.mustBe("above 0");
  return field.asNumber();
}

Mlp readListedMlp(const ConfigFile &config, const JsonField &entry) {
  const std::string &name = entry.asString();
  if (name == "hash_moe" && config.declares("num_hash_layers"))
    return Mlp::Hashed;
  if (!isListed(name, "dense sparse moe"))
    entry.mustBe("one of dense, sparse");
  return name == "dense" ? Mlp::Dense : Mlp::Sparse;
}

bool hasExperts(const ConfigFile &config, int64_t layer) {
  if (config.declares("enable_moe_block"))
    return config.isOn("enable_moe_block");
  if (std::optional<JsonField> sparse = config.find("moe_layers"))
    return listsLayer(*sparse, layer);
  if (std::optional<JsonField> dense = config.find("mlp_only_layers");
      dense && listsLayer(*dense, layer))
    return false;
  if (std::optional<JsonField> last = config.findOwn("moe_layer_end_index");
      last && last->asInteger(-1) != -1 && layer > last->asInteger())
    return false;
  // It is a period, or a flag for each layer.
  std::optional<JsonField> frequency = config.find("moe_layer_freq");
  if (frequency && frequency->str().starts_with('[') && !isEmpty(*frequency))
    return config.entryOf("moe_layer_freq", layer)
        .value_or(*frequency)
        .asInteger(0, 1);
  return layer >= config["first_k_dense_replace"].asInteger(0) &&
         (!frequency || layer % frequency->asInteger(1) == 0) &&
         (layer + 1) % config["decoder_sparse_step"].asInteger(1) == 0 &&
         (layer + 1) % config["interleave_moe_layer_step"].asInteger(1) == 0;
}

/// Those that the bundle is for.
std::vector<int64_t> readLayers(const ConfigFile &config,
                                std::optional<int64_t> wanted) {
  std::vector<int64_t> layers;
  for (int64_t layer = 0, end = config.countLayers(wanted); layer < end;
       ++layer)
    if (wanted.value_or(layer) == layer &&
        readMlp(config, layer) != Mlp::Dense &&
        readMlp(config, layer) != Mlp::None)
      layers.push_back(layer);
  if (wanted && layers.empty())
    badInput("--layer is ", *wanted, ", which has a dense MLP and no experts");
  return layers;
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
                 format.name, "; --tp ", ranks,
                 " must be at most that, unless ranks share out whole experts");
  int64_t share = divideUp(whole / reach, ranks) * reach;
  if (share * ranks != whole)
    notes.push_back(strCat("--tp ", ranks, " would split the ", reach,
                           "-wide scale blocks of ", format.name,
                           ", so each rank's inter is ", share, ". Pad ", whole,
                           " to ", share * ranks,
                           " with zero weights and biases, and then shard."));
  return share;
}

/// One shared MLP of n times the width is n experts side by side.
int64_t countSharedExperts(const ConfigFile &config, int64_t most) {
  std::optional<JsonField> own =
      config.findOwn("shared_expert_intermediate_size");
  if (!own) {
    std::optional<JsonField> count = config.find("n_shared_experts");
    return count ? count->asInteger(0, most) : 0;
  }
  int64_t each = expertWidth(config).asInteger(1, INT32_MAX);
  if (own->asInteger(0, most * each) % each != 0)
    own->mustBe("a multiple of an expert's width, ", each,
                ". Run the shared expert apart, and pass --shared-experts 0");
  return own->asInteger() / each;
}

} // namespace

Mlp readMlp(const ConfigFile &config, int64_t layer) {
  if (!config.blocks().empty()) {
    char block = config.blocks()[layer];
    if (block == 'E')
      return Mlp::Sparse;
    return block == '-' ? Mlp::Dense : Mlp::None;
  }
  if (std::optional<JsonField> entry = config.entryOf("mlp_layer_types", layer))
    return readListedMlp(config, *entry);
  if (!config.declares("num_experts") || !hasExperts(config, layer))
    return Mlp::Dense;
  return layer < config["num_hash_layers"].asInteger(0) ? Mlp::Hashed
                                                        : Mlp::Sparse;
}

Activation readActivation(const ConfigFile &config) {
  JsonField field = config["hidden_act"];
  if (field.asString() == "gelu" && config.family().has(TanhGelu))
    return Activation::GeluTanh;
  for (const auto &[name, activation] : activations)
    if (name == field.asString())
      return activation;
  field.mustBe("one of ", commaList(activations,
                                    [](const auto &row) { return row.first; }));
}

GateBounds readBounds(const ConfigFile &config) {
  GateBounds bounds;
  if (config.declares("swiglu_limit"))
    bounds.clamp = readPositive(config["swiglu_limit"]);
  if (readActivation(config) != Activation::Situ)
    return bounds;
  if (!config.declares("activation_situ_beta"))
    config["hidden_act"].mustBe("another than situ, which ",
                                config.family().modelType, " does not have");
  std::optional<JsonField> gate = config.find("activation_situ_beta");
  std::optional<JsonField> up = config.find("activation_situ_linear_beta");
  bounds.gateCap = gate ? readPositive(*gate) : 1;
  bounds.upCap = up ? readPositive(*up) : 0;
  return bounds;
}

RouteProblem readRouter(const ConfigFile &config) {
  int64_t experts = config["num_experts"].asInteger(1, maxExperts);
  int64_t topK =
      config["num_experts_per_tok"].asInteger(1, std::min(maxTopK, experts));
  Choice choice = config["topk_method"].asEnum(choiceNames);
  std::optional<JsonField> renormalize = config.find("norm_topk_prob");
  std::optional<JsonField> scale = config.find("routed_scaling_factor");
  Router router{.scoring = config["scoring_func"].asEnum(scoringNames),
                .renormalize = renormalize && renormalize->asBool(),
                .bias = choice == Choice::BiasedGroups,
                .scale = scale ? readPositive(*scale) : 1};
  if (router.bias && router.scoring == Scoring::Softmax &&
      config.declares("topk_method"))
    config["topk_method"].mustBe("greedy or group_limited_greedy");
  if (choice != Choice::Greedy) {
    router.groups = config["n_group"].asInteger(1, experts);
    if (experts % router.groups != 0)
      config["n_group"].mustBe("a divisor of the number of experts, ", experts);
    router.topGroups = config["topk_group"].asInteger(
        divideUp(topK, experts / router.groups), router.groups);
  }
  return {experts, topK, router};
}

JsonField expertWidth(const ConfigFile &config) {
  return config[config.declares("moe_intermediate_size")
                    ? "moe_intermediate_size"
                    : "intermediate_size"];
}

int64_t readSharedWidth(const ConfigFile &config) {
  if (auto own = config.findOwn("shared_expert_intermediate_size"))
    return own->asInteger(0, INT32_MAX);
  return countSharedExperts(config, maxTopK) *
         expertWidth(config).asInteger(1, INT32_MAX);
}

RouteModel readRouteConfig(const fs::path &path, int64_t tensorParallel) {
  ConfigFile config = openConfig(path, tensorParallel);
  std::vector<std::string> notes = config.checkKeys();
  RouteProblem route = readRouter(config);
  config.check(route);
  return {route, notes};
}

MoeModel readMoeConfig(const fs::path &path, int64_t tensorParallel,
                       const MoeOverrides &overrides) {
  ConfigFile config = openConfig(path, tensorParallel);
  std::vector<std::string> notes = config.checkKeys();
  MoeModel model = readMoeLayer(config, tensorParallel, overrides);
  model.notes.insert(model.notes.begin(), notes.begin(), notes.end());
  return model;
}

MoeModel readMoeLayer(const ConfigFile &config, int64_t ranks,
                      const MoeOverrides &overrides) {
  const Family &family = config.family();
  MoeModel model;
  auto [experts, topK, router] = readRouter(config);
  MoeProblem &moe = model.problem;
  moe = {.type = overrides.type ? *overrides.type : config.readType(),
         .experts = experts,
         .topK = topK,
         .activation = overrides.activation ? *overrides.activation
                                            : readActivation(config),
         .router = router,
         .biases = family.has(OssExperts),
         .interleaved = family.has(OssExperts),
         .weightOnInput = family.has(WeightOnInput),
         .ungated = family.has(Ungated)};
  if (!overrides.activation)
    moe.bounds = readBounds(config);
  if (family.has(OssExperts))
    moe.swigluLimit = std::exchange(moe.bounds.clamp, 0);
  moe.sharedExperts = overrides.sharedExperts
                          ? *overrides.sharedExperts
                          : countSharedExperts(config, maxTopK - topK);
  moe.sharedGate = family.has(SharedGate) && moe.sharedExperts > 0;

  std::vector<int64_t> layers = readLayers(config, overrides.layer);
  moe.format = overrides.format ? *overrides.format
                                : Quantization(config).ofExperts(moe, layers);
  const FormatSpec &format = specOf(moe.format);
  moe.hidden = readLength(config.findOwn("routed_expert_hidden_size")
                              .value_or(config["hidden_size"]),
                          format);
  if (config.findOwn("routed_expert_hidden_size") && moe.sharedExperts > 0)
    config["routed_expert_hidden_size"].mustBe(
        "absent beside shared experts. Run those apart, and pass "
        "--shared-experts 0");
  moe.inter = readInter(expertWidth(config), format, ranks, model.notes);
  if (family.has(ParallelExperts))
    model.notes.emplace_back("Multiply each expert's w2, or its scales, by the "
                             "router's per_expert_scale.");
  if (moe.biases && ranks > 1)
    model.notes.emplace_back("The ranks' outputs are summed, so give w2_bias "
                             "to one rank and zeros to the others.");
  config.check(moe);
  return model;
}

} // namespace kernelgen

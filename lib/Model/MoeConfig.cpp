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

/// The names are those of `mlp_layer_types`.
enum class Mlp { Dense, Sparse };
constexpr EnumNames<Mlp, 2> mlpNames{{"dense", "sparse"}};

constexpr std::array<std::pair<std::string_view, Activation>, 6> activations{{
    {"silu", Activation::Silu},
    {"swish", Activation::Silu},
    {"gelu", Activation::Gelu},
    {"gelu_new", Activation::GeluTanh},
    {"gelu_pytorch_tanh", Activation::GeluTanh},
    {"relu2", Activation::Relu2},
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

RouteProblem readRoute(const ConfigFile &config) {
  int64_t experts = config["num_experts"].asInteger(1, maxExperts);
  int64_t topK =
      config["num_experts_per_tok"].asInteger(1, std::min(maxTopK, experts));
  Choice choice = config["topk_method"].asEnum(choiceNames);
  std::optional<JsonField> renormalize = config.find("norm_topk_prob");
  Router router{.scoring = config["scoring_func"].asEnum(scoringNames),
                .renormalize = renormalize && renormalize->asBool(),
                .bias = choice == Choice::BiasedGroups,
                .scale = readPositive(config["routed_scaling_factor"])};
  if (router.bias && router.scoring != Scoring::Sigmoid)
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

Activation readActivation(const JsonField &field) {
  for (const auto &[name, activation] : activations)
    if (name == field.asString())
      return activation;
  field.mustBe("one of ", commaList(activations,
                                    [](const auto &row) { return row.first; }));
}

bool listsLayer(const JsonField &list, int64_t layer) {
  return std::ranges::count(
      list.elements(maxLayers), layer,
      [](const JsonField &entry) { return entry.asInteger(); });
}

bool hasExperts(const ConfigFile &config, int64_t layer) {
  if (std::optional<JsonField> entry = config.entryOf("mlp_layer_types", layer))
    return entry->asEnum(mlpNames) == Mlp::Sparse;
  if (std::optional<JsonField> sparse = config.find("moe_layers"))
    return listsLayer(*sparse, layer);
  if (std::optional<JsonField> dense = config.find("mlp_only_layers");
      dense && listsLayer(*dense, layer))
    return false;
  return layer >= config["first_k_dense_replace"].asInteger(0) &&
         layer % config["moe_layer_freq"].asInteger(1) == 0 &&
         (layer + 1) % config["decoder_sparse_step"].asInteger(1) == 0 &&
         (layer + 1) % config["interleave_moe_layer_step"].asInteger(1) == 0;
}

/// Those that the bundle is for.
std::vector<int64_t> readLayers(const ConfigFile &config,
                                std::optional<int64_t> wanted) {
  std::vector<int64_t> layers;
  for (int64_t layer = 0, end = config.countLayers(wanted); layer < end;
       ++layer)
    if (wanted.value_or(layer) == layer && hasExperts(config, layer))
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

RouteModel readRouteConfig(const fs::path &path, int64_t tensorParallel) {
  ConfigFile config = openConfig(path, tensorParallel);
  std::vector<std::string> notes = config.checkKeys();
  RouteProblem route = readRoute(config);
  config.check(route);
  return {route, notes};
}

MoeModel readMoeConfig(const fs::path &path, int64_t tensorParallel,
                       const MoeOverrides &overrides) {
  ConfigFile config = openConfig(path, tensorParallel);
  const Family &family = config.family();
  MoeModel model{.notes = config.checkKeys()};
  auto [experts, topK, router] = readRoute(config);
  MoeProblem &moe = model.problem;
  moe = {.type = overrides.type ? *overrides.type : config.readType(),
         .experts = experts,
         .topK = topK,
         .activation = overrides.activation
                           ? *overrides.activation
                           : readActivation(config["hidden_act"]),
         .router = router,
         .biases = family.expertBiases,
         .interleaved = family.interleaved,
         .weightOnInput = family.weightOnInput};
  if (config.declares("swiglu_limit") && !overrides.activation)
    moe.swigluLimit = readPositive(config["swiglu_limit"]);
  // One shared MLP of n times the width is n experts side by side.
  if (overrides.sharedExperts)
    moe.sharedExperts = *overrides.sharedExperts;
  else if (std::optional<JsonField> shared = config.find("n_shared_experts"))
    moe.sharedExperts = shared->asInteger(0, maxTopK - topK);

  std::vector<int64_t> layers = readLayers(config, overrides.layer);
  moe.format =
      overrides.format ? *overrides.format : readFormat(config, moe, layers);
  const FormatSpec &format = specOf(moe.format);
  moe.hidden = readLength(config["hidden_size"], format);
  moe.inter = readInter(
      config[config.declares("moe_intermediate_size") ? "moe_intermediate_size"
                                                      : "intermediate_size"],
      format, tensorParallel, model.notes);
  if (moe.biases && tensorParallel > 1)
    model.notes.emplace_back("The ranks' outputs are summed, so give w2_bias "
                             "to one rank and zeros to the others.");
  config.check(moe);
  return model;
}

} // namespace kernelgen

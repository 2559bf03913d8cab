//===- MlpSteps.cpp - A layer's MLP or experts, as operations -------------===//

#include "MoeConfig.h"
#include "StepBuilder.h"

namespace kernelgen {
namespace {

void checkAbsent(const StepBuilder &builder, std::string_view module,
                 std::string_view why) {
  builder.checkpoint.checkAbsent(namesOf(builder.config, builder.layer, module),
                                 why);
}

struct DenseMlp {
  Linear up, down;
};

/// `prefix` starts its roles.
DenseMlp describeMlp(StepBuilder &builder, const std::string &prefix,
                     std::string_view block, const Extent &inner) {
  auto part = [&](std::string_view name, const Extent &rows) {
    return Linear::Part{strCat(block, '.', name), rows};
  };
  Extent hidden = builder.hidden();
  bool isGated = !builder.family.has(Ungated);
  Linear up{prefix + (isGated ? "gate_up_proj" : "up_proj"),
            {part("up_proj", inner)},
            hidden};
  if (!isGated)
    checkAbsent(builder, strCat(block, ".gate_proj"), "the MLP has no gate");
  if (builder.family.has(JoinedGateUp))
    up.parts = {part("gate_up_proj", inner * 2)};
  else if (isGated)
    up.parts.insert(up.parts.begin(), part("gate_proj", inner));

  Activation activation = readActivation(builder.moeConfig);
  GateBounds bounds = readBounds(builder.moeConfig);
  up.epilogue = {{"out_act", std::string(activationNames.nameOf(activation))}};
  if (isGated)
    up.epilogue.insert({{"gated", true}, {"clamp", bounds.clamp}});
  if (activation == Activation::Situ)
    up.epilogue.insert(
        {{"gate_cap", bounds.gateCap}, {"up_cap", bounds.upCap}});
  return {up, {prefix + "down_proj", {part("down_proj", hidden)}, inner}};
}

void checkExperts(StepBuilder &builder, int64_t experts, int64_t hidden,
                  Format format) {
  const ModuleNames &names = builder.family.names;
  auto namesOfPart = [&](const auto &...parts) {
    return namesOf(builder.config, builder.layer,
                   strCat(names.experts, '.', parts...));
  };
  Checkpoint &checkpoint = builder.checkpoint;
  int64_t inner = StepBuilder::whole(expertWidth(builder.moeConfig)).whole;
  const auto &[gate, up, down] = names.matrices;
  if (!checkpoint.has(namesOfPart("0.", down)))
    return checkpoint.checkStack(namesOfPart("down_proj"), experts, hidden,
                                 inner, format);
  for (int64_t expert = 0; expert < experts; ++expert) {
    if (!builder.family.has(Ungated))
      checkpoint.checkMatrix(namesOfPart(expert, '.', gate), inner, hidden,
                             format);
    checkpoint.checkMatrix(namesOfPart(expert, '.', up), inner, hidden, format);
    checkpoint.checkMatrix(namesOfPart(expert, '.', down), hidden, inner,
                           format);
  }
  checkpoint.checkAbsent(namesOfPart(experts),
                         strCat("there are ", experts, " experts"));
}

/// Returns how many shared experts can run among the routed ones, whose width
/// and format they then must have. Otherwise it adds their own products.
int64_t placeSharedExperts(StepBuilder &builder, const RouteProblem &route,
                           Format format) {
  const ConfigFile &config = builder.moeConfig;
  int64_t width = readSharedWidth(config);
  if (width == 0) {
    checkAbsent(builder, builder.family.names.shared, "no expert is shared");
    return 0;
  }
  Extent each = StepBuilder::whole(expertWidth(config));
  JsonField key =
      config.findOwn("shared_expert_intermediate_size").value_or(each.key);
  auto [up, down] = describeMlp(builder, "shared_", builder.family.names.shared,
                                {width, width / builder.ranks, key});
  bool joins = !builder.options.unfused && !builder.options.expertParallel &&
               width % each.whole == 0 &&
               route.topK + width / each.whole <= maxTopK &&
               !config.findOwn("routed_expert_hidden_size");
  for (const Linear *linear : {&up, &down})
    for (const Linear::Part &part : linear->parts)
      joins &= builder.storageOf(part.module).format == format;
  if (joins) {
    for (const Linear *linear : {&up, &down})
      for (const auto &[module, rows] : linear->parts)
        if (!builder.checkpoint.isEmpty())
          builder.checkpoint.checkMatrix(namesOf(config, builder.layer, module),
                                         rows.whole, linear->cols.whole,
                                         format);
    return width / each.whole;
  }

  if (width % builder.ranks != 0)
    key.mustBe("a multiple of --tp ", builder.ranks);
  // The residual is the routed experts' result.
  bool isGated = builder.family.has(SharedGate);
  down.epilogue["residual"] = !isGated;
  builder.addLinear(up);
  builder.addLinear(down);
  if (isGated)
    builder.addElementwise("shared_sum", builder.hidden().whole,
                           {{"row_gate", true}, {"residual", true}});
  return 0;
}

void addExperts(StepBuilder &builder, int64_t layer) {
  const ConfigFile &config = builder.moeConfig;
  const ModuleNames &names = builder.family.names;
  RouteProblem route = readRouter(config);
  Extent hidden = builder.hidden();
  auto addPlain = [&](const std::string &role, const std::string &module,
                      const Extent &rows, const Extent &cols) {
    builder.addLinear(
        {role, {{module, rows}}, cols, {}, LinearKind::NeverQuantised});
  };
  auto addLogits = [&](const std::string &role, const std::string &module,
                       const Extent &rows, bool inF32) {
    builder.addLinear({role,
                       {{module, rows}},
                       hidden,
                       {{"out_f32", inF32}},
                       LinearKind::Router});
  };
  addLogits("router", std::string(names.router),
            StepBuilder::whole(config["num_experts"]), /*inF32=*/true);
  if (readMlp(config, layer) == Mlp::Hashed)
    builder.lack("routing by a table of tokens, which gives moe its topk_ids "
                 "and topk_weights");

  // Kimi-K3's experts work in a narrower space.
  std::optional<JsonField> narrow = config.findOwn("routed_expert_hidden_size");
  Extent width = narrow ? StepBuilder::whole(*narrow) : hidden;
  if (narrow) {
    addPlain("expert_input_proj", "block_sparse_moe.routed_expert_down_proj",
             width, hidden);
    if (config.isOn("latent_moe_use_norm"))
      builder.addNorm({"expert_output_norm", width.whole});
    addPlain("expert_output_proj", "block_sparse_moe.routed_expert_up_proj",
             hidden, width);
  }

  Format format =
      builder.quantization.ofExperts({.type = builder.type,
                                      .experts = route.experts,
                                      .ungated = builder.family.has(Ungated)},
                                     std::span(&layer, 1));
  if (!builder.checkpoint.isEmpty())
    checkExperts(builder, route.experts, width.whole, format);
  int64_t shared = placeSharedExperts(builder, route, format);
  if (builder.family.has(SharedGate) && readSharedWidth(config) > 0)
    addLogits("shared_gate", strCat(names.shared, "_gate"), {1, 1, hidden.key},
              /*inF32=*/shared > 0);
  auto [moe, notes] =
      readMoeLayer(config, builder.options.expertParallel ? 1 : builder.ranks,
                   {format, shared, builder.type, std::nullopt, layer});
  if (builder.options.expertParallel && builder.ranks > 1)
    moe.localExperts = builder.split(config["num_experts"]).share;
  if (builder.options.unfused)
    builder.add("route", route);
  std::vector modules{std::string(names.experts)};
  if (shared > 0)
    modules.emplace_back(names.shared);
  builder.add("experts", moe, modules);
  for (const std::string &note : notes)
    builder.note(note);
}

} // namespace

void addMlp(StepBuilder &builder) {
  const ConfigFile &config = builder.config;
  int64_t layer = builder.layer.value_or(0), hidden = builder.hidden().whole;
  Mlp mlp = readMlp(builder.moeConfig, layer);
  if (mlp == Mlp::None)
    return;
  if (mlp == Mlp::Dense)
    checkAbsent(builder, builder.family.names.experts, "that layer is dense");
  bool hasBoth = mlp != Mlp::Dense && builder.family.has(ParallelExperts);
  if (mlp == Mlp::Dense || hasBoth) {
    auto [up, down] =
        describeMlp(builder, "", builder.family.names.mlp,
                    builder.split(config.findOwn("intermediate_size_mlp")
                                      .value_or(config["intermediate_size"])));
    builder.addInputNorm("mlp_norm", {up});
    builder.addLinear(down);
  } else {
    builder.addInputNorm("mlp_norm", {});
  }
  if (hasBoth)
    for (const char *role : {"dense_output_norm", "router_norm",
                             "expert_input_norm", "expert_output_norm"})
      builder.addNorm({role, hidden});
  if (mlp != Mlp::Dense)
    addExperts(builder, layer);
  // Its residual is how it sums the two results.
  std::vector names = namesOf(config, layer, "post_feedforward_layernorm");
  std::ranges::move(namesOf(config, layer, "post_mlp_layernorm"),
                    std::back_inserter(names));
  if (!builder.family.has(OutputNorms))
    return builder.checkpoint.checkAbsent(names, "no norm follows the MLP");
  builder.checkpoint.checkNorm(names, hidden);
  builder.addNorm({"mlp_output_norm", hidden, hasBoth});
}

} // namespace kernelgen

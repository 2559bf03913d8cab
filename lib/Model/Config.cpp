//===- Config.cpp - A problem from a model's config -----------------------===//

#include "kernelgen/Model/Config.h"

#include "AttentionConfig.h"
#include "MoeConfig.h"

#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

/// What the user gave, as the fields of a problem that lacks the rest.
template <typename Fields>
struct Given : Fields {
  explicit Given(const Settings &settings) : settings(settings) {
    for (const Parameter &parameter : Fields::parameters())
      if (auto value = settings.find(parameter.name); value != settings.end())
        parameter.set(parameter.checked(value->second));
  }

  template <typename Value>
  std::optional<Value> operator()(std::string_view name, Value value) const {
    return settings.contains(name) ? std::optional(value) : std::nullopt;
  }

  const Settings &settings;
};

ModelProblem readMoe(const ModelSource &source, Settings settings) {
  // Whether a type is the layer's own, and so means plain, is not yet known.
  if (auto word = settings.find("weights");
      word != settings.end() && parseDataType(textOf(word->second)))
    word->second = "plain";
  // Nor is the config's format, to which zero points are then added.
  if (!settings.contains("weights"))
    settings.erase("zero_points");
  Given<MoeProblem> given(settings);
  auto [problem, notes] = readMoeConfig(
      source.path, source.tensorParallel,
      {given("weights", given.format),
       given("shared_experts", given.sharedExperts), given("dtype", given.type),
       given("act", given.activation), source.layer});
  return {problem, notes};
}

ModelProblem readRoute(const ModelSource &source, const Settings &) {
  auto [problem, notes] = readRouteConfig(source.path, source.tensorParallel);
  return {problem, notes};
}

AttentionModel readGivenAttention(const ModelSource &source,
                                  const Settings &settings) {
  Given<AttentionProblem> given(settings);
  return readAttentionConfig(source.path, source.tensorParallel,
                             {given("dtype", given.type),
                              given("causal", given.causal),
                              given("window", given.window),
                              given("scale", given.scale), source.layer});
}

ModelProblem readAttention(const ModelSource &source,
                           const Settings &settings) {
  AttentionModel model = readGivenAttention(source, settings);
  return {model.problem, model.notes};
}

ModelProblem readPaged(const ModelSource &source, const Settings &given) {
  AttentionModel model = readGivenAttention(source, given);
  if (model.isLatent)
    badInput(source.path.string(),
             ": the model's attention is latent, so its "
             "cache is read by mla; kernel-gen model builds that");
  Settings settings = given;
  settings.merge(pagedSettings(model.problem));
  return {{operationNamed("paged-attention"), settings}, model.notes};
}

using Reader =
    std::function<ModelProblem(const ModelSource &, const Settings &)>;

const std::map<std::string, Reader> &readers() {
  static const std::map<std::string, Reader> table{
      {"moe", readMoe},
      {"route", readRoute},
      {"attention", readAttention},
      {"paged-attention", readPaged}};
  return table;
}

} // namespace

bool isReadFromModels(const Declaration &operation) {
  return readers().contains(operation.name);
}

ModelProblem readModel(const Declaration &operation, const ModelSource &source,
                       const Settings &given) {
  for (const Parameter &parameter : operation.listParameters())
    if (parameter.isFromModel && given.contains(parameter.name))
      badInput("--model excludes --", parameter.dashedName(),
               ", which the config says");
  auto [problem, notes] = readers().at(operation.name)(source, given);
  return {problem.with(given), notes};
}

} // namespace kernelgen

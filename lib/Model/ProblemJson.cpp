//===- ProblemJson.cpp - A problem in a manifest --------------------------===//

#include "kernelgen/Model/Problem.h"
#include "kernelgen/Support/Json.h"

#include <nlohmann/json.hpp>

using nlohmann::json;

namespace kernelgen {
namespace {

json describe(const Router &router) {
  return {{"scoring", scoringNames.nameOf(router.scoring)},
          {"renormalize", router.renormalize},
          {"bias", router.bias},
          {"groups", router.groups},
          {"top_groups", router.topGroups},
          {"scale", router.scale}};
}

json describe(const RouteProblem &route) {
  return {{"kind", "route"},
          {"experts", route.experts},
          {"topk", route.topK},
          {"router", describe(route.router)}};
}

json describe(const MoeProblem &moe) {
  return {{"kind", "moe"},
          {"dtype", nameOf(moe.type)},
          {"hidden", moe.hidden},
          {"inter", moe.inter},
          {"experts", moe.experts},
          {"topk", moe.topK},
          {"activation", activationNames.nameOf(moe.activation)},
          {"combine", combineNames.nameOf(moe.combine)},
          {"weights", nameOf(moe.format)},
          {"router", describe(moe.router)},
          {"biases", moe.biases},
          {"interleaved", moe.interleaved},
          {"swiglu_limit", moe.swigluLimit},
          {"weight_on_input", moe.weightOnInput},
          {"shared_experts", moe.sharedExperts},
          {"local_experts", moe.localExperts}};
}

json describe(const AlignProblem &align) {
  return {
      {"kind", "align"}, {"experts", align.experts}, {"block", align.block}};
}

json describe(const GemmProblem &gemm) {
  json object{{"kind", "gemm"},
              {"dtype", nameOf(gemm.type)},
              {"n", gemm.n},
              {"k", gemm.k}};
  if (gemm.isInteger()) {
    object["out_dtype"] = nameOf(gemm.outType);
    object["single_scale"] = gemm.singleScale;
  }
  if (const std::optional<LinearInput> &input = gemm.input)
    object["input"] = {
        {"dtype", nameOf(input->type)},
        {"activation", inputActivationNames.nameOf(input->activation)},
        {"rotation", input->rotation}};
  return object;
}

json describe(const SoftmaxProblem &softmax) {
  return {{"kind", "softmax"},
          {"dtype", nameOf(softmax.type)},
          {"cols", softmax.cols}};
}

json describe(const AttentionProblem &attention) {
  return {{"kind", "attention"},           {"dtype", nameOf(attention.type)},
          {"heads", attention.heads},      {"kv_heads", attention.kvHeads},
          {"head_dim", attention.headDim}, {"value_dim", attention.valueDim},
          {"causal", attention.causal},    {"window", attention.window},
          {"sinks", attention.sinks},      {"packed", attention.packed},
          {"lse", attention.lse},          {"scale", attention.scale}};
}

Router readRouter(const JsonField &field) {
  return {field["scoring"].asEnum(scoringNames),
          field["renormalize"].asBool(),
          field["bias"].asBool(),
          field["groups"].asInteger(),
          field["top_groups"].asInteger(),
          field["scale"].asNumber()};
}

MoeProblem readMoe(const JsonField &field) {
  std::optional<Format> format = parseFormat(field["weights"].asString());
  if (!format)
    field["weights"].mustBe("one of ",
                            commaList(allFormats(), &FormatSpec::name));
  return {field["dtype"].asDataType(),
          field["hidden"].asInteger(),
          field["inter"].asInteger(),
          field["experts"].asInteger(),
          field["topk"].asInteger(),
          field["activation"].asEnum(activationNames),
          field["combine"].asEnum(combineNames),
          *format,
          readRouter(field["router"]),
          field["biases"].asBool(),
          field["interleaved"].asBool(),
          field["swiglu_limit"].asNumber(),
          field["weight_on_input"].asBool(),
          field["shared_experts"].asInteger(),
          field["local_experts"].asInteger()};
}

GemmProblem readGemm(const JsonField &field) {
  GemmProblem gemm{field["dtype"].asDataType(), field["n"].asInteger(),
                   field["k"].asInteger()};
  if (gemm.isInteger()) {
    gemm.outType = field["out_dtype"].asDataType();
    gemm.singleScale = field["single_scale"].asBool();
  }
  if (std::optional<JsonField> input = field.find("input"))
    gemm.input = {(*input)["dtype"].asDataType(),
                  (*input)["activation"].asEnum(inputActivationNames),
                  (*input)["rotation"].asInteger()};
  return gemm;
}

Problem readProblem(const JsonField &field) {
  std::string kind = field["kind"].asString();
  if (kind == "moe")
    return readMoe(field);
  if (kind == "route")
    return RouteProblem{field["experts"].asInteger(), field["topk"].asInteger(),
                        readRouter(field["router"])};
  if (kind == "align")
    return AlignProblem{field["experts"].asInteger(),
                        field["block"].asInteger()};
  if (kind == "gemm")
    return readGemm(field);
  if (kind == "softmax")
    return SoftmaxProblem{field["dtype"].asDataType(),
                          field["cols"].asInteger()};
  if (kind == "attention")
    return AttentionProblem{
        field["dtype"].asDataType(),    field["heads"].asInteger(),
        field["kv_heads"].asInteger(),  field["head_dim"].asInteger(),
        field["value_dim"].asInteger(), field["causal"].asBool(),
        field["window"].asInteger(),    field["sinks"].asBool(),
        field["packed"].asBool(),       field["lse"].asBool(),
        field["scale"].asNumber()};
  field["kind"].mustBe("one of moe, route, align, gemm, softmax, attention");
}

} // namespace

std::string problemToJson(const Problem &problem) {
  return std::visit([](const auto &each) { return describe(each); }, problem)
      .dump();
}

Problem problemFromJson(std::string_view text) {
  const std::string source = "the manifest's problem";
  Problem problem = readProblem(JsonField::parse(text, source));
  if (std::optional<std::string> fault = findFault(problem))
    badInput(source, ": ", *fault);
  return problem;
}

} // namespace kernelgen

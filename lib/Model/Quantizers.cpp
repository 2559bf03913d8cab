//===- Quantizers.cpp - What each quantiser writes in a config ------------===//

#include "Quantizers.h"

#include "ConfigFile.h"

namespace kernelgen {
namespace {

constexpr std::string_view useFlag =
    ". If you convert the weights, name their format with --weights";

/// Unless it is absent, the field must read as one of these.
void allow(const JsonField &object, std::string_view key,
           std::initializer_list<std::string_view> texts,
           std::string_view advice = useFlag) {
  if (std::optional<JsonField> field = object.find(key);
      field && !std::ranges::count(texts, field->str()))
    field->mustBe(texts.size() > 1 ? "one of " : "", commaList(texts), advice);
}

/// Any key here is about the weights, so an unknown one is never harmless.
void refuseOtherKeys(const JsonField &object, std::string_view known) {
  for (const auto &[key, field] : object.members())
    if (!isListed(key, known) && !isEmpty(field))
      field.reject("is ", printable(field.str(), 60),
                   ", and kernel-gen does not know what that does to the "
                   "weights",
                   useFlag);
}

Format readFp8(const JsonField &settings) {
  if (!settings.find("weight_block_size"))
    settings.reject(
        "has no weight_block_size, so it has one scale for each tensor. Repeat "
        "that for each row, and pass --weights fp8");
  allow(settings, "weight_block_size", {"[128,128]"});
  allow(settings, "activation_scheme", {R"("dynamic")"});
  allow(settings, "fmt", {R"("e4m3")", R"("float8_e4m3fn")"});
  allow(settings, "scale_fmt", {R"("float")"},
        ", as kernel-gen does not round the scales of activations to powers of "
        "two. To run these weights with f32 scales, pass --weights fp8_block");
  for (std::string_view key :
       {"dequantize", "weight_per_tensor", "act_per_tensor"})
    allow(settings, key, {"false"});
  // `modules_to_convert` only adds others, such as embeddings.
  refuseOtherKeys(settings,
                  "quant_method weight_block_size activation_scheme fmt "
                  "scale_fmt dequantize weight_per_tensor act_per_tensor "
                  "expert_dtype store_dtype modules_to_convert "
                  "modules_to_not_convert ignored_layers ignore");
  return Format::Fp8Block;
}

Format readMxfp4(const JsonField &settings) {
  allow(settings, "dequantize", {"false"});
  refuseOtherKeys(settings, "quant_method dequantize expert_dtype store_dtype "
                            "modules_to_not_convert ignored_layers ignore");
  return Format::Mxfp4;
}

/// We build none of its algorithms. Without one, only the cache is quantised.
Format readModelOpt(const JsonField &settings) {
  if (JsonField algorithm = settings["quant_algo"]; !isEmpty(algorithm))
    algorithm.reject("is ", printable(algorithm.str(), 60),
                     ", which kernel-gen cannot build", useFlag);
  return Format::Plain;
}

/// A pair of compressed-tensors' schemes, as `describeScheme` puts them.
struct Schemes {
  std::string_view weights, activations;
  Format format;
};

constexpr std::array<Schemes, 10> knownSchemes{{
    {"float8 channel", "float8 token", Format::Fp8},
    {"int8 channel", "int8 token", Format::Int8},
    {"float8 block [128,128]", "float8 group 128", Format::Fp8Block},
    {"float8 group 32 e8m0", "float8 group 32 e8m0", Format::Mxfp8},
    {"float4 group 32 e8m0", "plain", Format::Mxfp4},
    {"float4 group 32 e8m0", "float8 group 32 e8m0", Format::Mxfp4A8},
    {"float4 group 32 e8m0", "float4 group 32 e8m0", Format::Mxfp4A4},
    {"int4 group 32", "plain", Format::Int4},
    {"int4 group 64", "plain", Format::Int4G64},
    {"int4 group 128", "plain", Format::Int4G128},
}};

/// What is absent has compressed-tensors' own default.
std::string describeScheme(const JsonField &scheme) {
  allow(scheme, "symmetric", {"true"});
  // The other orders leave a permutation of the columns in the checkpoint.
  allow(scheme, "actorder", {"false", R"("weight")", R"("static")"});
  refuseOtherKeys(scheme, "type num_bits strategy block_structure group_size "
                          "scale_dtype symmetric actorder dynamic zp_dtype "
                          "observer observer_kwargs");
  std::optional<JsonField> type = scheme.find("type");
  std::optional<JsonField> bits = scheme.find("num_bits");
  std::string strategy = "tensor";
  if (std::optional<JsonField> stated = scheme.find("strategy"))
    strategy = stated->asString();
  else if (std::optional<JsonField> group = scheme.find("group_size"))
    strategy = group->asInteger() > 0 ? "group" : "channel";

  std::string text = strCat(type ? type->asString() : "int",
                            bits ? bits->asInteger() : 8, ' ', strategy);
  if (strategy == "block")
    text += ' ' + scheme["block_structure"].str();
  if (strategy == "group")
    text += ' ' + scheme["group_size"].str();
  if (std::optional<JsonField> scales = scheme.find("scale_dtype")) {
    const std::string &name = scales->asString();
    if (name.ends_with("uint8"))
      text += " e8m0";
    else if (!name.ends_with("float16") && !name.ends_with("float32"))
      text += ' ' + name;
  }
  return text;
}

/// The others are sparse, or arranged for one kernel.
void checkStorage(const JsonField &object) {
  allow(object, "format",
        {R"("dense")", R"("fakequant")", R"("naive-quantized")",
         R"("int-quantized")", R"("float-quantized")", R"("pack-quantized")",
         R"("mxfp4-pack-quantized")", R"("mxfp8-quantized")",
         R"("mixed-precision")"});
}

Format readGroup(const JsonField &group) {
  refuseOtherKeys(group, "targets weights input_activations format");
  checkStorage(group);
  allow(group["weights"], "dynamic", {"false"});
  std::string weights = describeScheme(group["weights"]), activations = "plain";
  if (std::optional<JsonField> scheme = group.find("input_activations")) {
    if (JsonField dynamic = (*scheme)["dynamic"]; dynamic.str() != "true")
      dynamic.mustBe("true", useFlag);
    activations = describeScheme(*scheme);
  }
  for (const Schemes &known : knownSchemes)
    if (known.weights == weights && known.activations == activations)
      return known.format;
  group.reject("has ", quote(weights), " weights and ", quote(activations),
               " activations; they must be one of ",
               commaList(knownSchemes,
                         [](const Schemes &known) {
                           return strCat(known.weights, " and ",
                                         known.activations);
                         }),
               useFlag);
}

std::vector<JsonField> listGroups(const JsonField &settings) {
  allow(settings, "transform_config", {"{}"});
  if (std::optional<JsonField> sparsity = settings.find("sparsity_config"))
    allow(*sparsity, "format", {R"("dense")"});
  checkStorage(settings);
  refuseOtherKeys(settings,
                  "quant_method config_groups ignore format transform_config "
                  "sparsity_config expert_dtype store_dtype kv_cache_scheme "
                  "quantization_status global_compression_ratio version");
  std::vector<JsonField> groups;
  for (const auto &member : settings["config_groups"].members())
    groups.push_back(member.second);
  return groups;
}

std::vector<JsonField> itself(const JsonField &settings) { return {settings}; }

constexpr std::string_view transformersLists =
    "modules_to_not_convert ignored_layers ignore";

constexpr auto quantizers = std::to_array<Quantizer>({
    {"fp8", transformersLists, Syntax::Transformers, itself, readFp8},
    {"mxfp4", transformersLists, Syntax::Transformers, itself, readMxfp4},
    {"compressed-tensors", "ignore", Syntax::CompressedTensors, listGroups,
     readGroup},
    {"modelopt", "exclude_modules ignore", Syntax::Shell, itself, readModelOpt},
});

} // namespace

const Quantizer &quantizerOf(const JsonField &settings) {
  std::string_view method;
  // Model Optimizer's own file does not name its method.
  for (const auto &member : settings.members())
    if (member.first == "quant_algo")
      method = "modelopt";
  std::optional<JsonField> stated = settings.find("quant_method");
  if (method.empty() && !stated)
    settings.reject("says that the weights are quantised, but has no "
                    "quant_method",
                    useFlag);
  if (method.empty())
    method = stated->asString();
  const auto *found = std::ranges::find(quantizers, method, &Quantizer::method);
  if (found == quantizers.end())
    settings["quant_method"].mustBe("fp8, mxfp4 or compressed-tensors",
                                    useFlag);
  return *found;
}

} // namespace kernelgen

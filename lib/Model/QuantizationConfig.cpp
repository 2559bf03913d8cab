//===- QuantizationConfig.cpp - A model's quantisation as a format --------===//

#include "ConfigFile.h"

namespace kernelgen {
namespace {

constexpr std::string_view useFlag =
    ". If you convert the weights, name their format with --weights";
constexpr size_t maxModules = 1 << 20;

/// Unless it is absent, the field must read as one of these.
void allow(const JsonField &object, std::string_view key,
           std::initializer_list<std::string_view> texts) {
  if (std::optional<JsonField> field = object.find(key);
      field && !std::ranges::count(texts, field->str()))
    field->mustBe(texts.size() > 1 ? "one of " : "", commaList(texts), useFlag);
}

Format readFp8(const JsonField &quantization) {
  if (!quantization.find("weight_block_size"))
    quantization.reject(
        "has no weight_block_size, so it has one scale for each tensor. Repeat "
        "that for each row, and pass --weights fp8");
  allow(quantization, "weight_block_size", {"[128,128]"});
  allow(quantization, "activation_scheme", {R"("dynamic")"});
  allow(quantization, "fmt", {R"("e4m3")"});
  return Format::Fp8Block;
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

std::string describeScheme(const JsonField &scheme) {
  allow(scheme, "symmetric", {"true"});
  // The other orders leave a permutation of the columns in the checkpoint.
  allow(scheme, "actorder", {"false", R"("weight")", R"("static")"});
  const std::string &strategy = scheme["strategy"].asString();
  std::string text = strCat(scheme["type"].asString(),
                            scheme["num_bits"].asInteger(), ' ', strategy);
  if (strategy == "block")
    text += ' ' + scheme["block_structure"].str();
  if (strategy == "group")
    text += ' ' + scheme["group_size"].str();
  if (std::optional<JsonField> type = scheme.find("scale_dtype");
      type && type->asString().ends_with("uint8"))
    text += " e8m0";
  return text;
}

Format readGroup(const JsonField &group) {
  allow(group, "output_activations", {"null"});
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

Format readCompressedTensors(const JsonField &quantization) {
  allow(quantization, "transform_config", {"{}"});
  if (std::optional<JsonField> sparsity = quantization.find("sparsity_config"))
    allow(*sparsity, "format", {R"("dense")"});
  JsonField groups = quantization["config_groups"];
  std::optional<Format> format;
  for (const auto &[name, group] : groups.members()) {
    Format own = readGroup(group);
    if (format.value_or(own) != own)
      groups.reject("has both ", nameOf(*format), " and ", nameOf(own),
                    "; name the experts' format with --weights");
    format = own;
  }
  if (!format)
    groups.mustBe("an object with at least one group");
  return *format;
}

/// These lists hold names and patterns of modules that stay plain.
void refuseExceptions(const JsonField &quantization, bool hasShared) {
  for (std::string_view key :
       {"ignore", "ignored_layers", "modules_to_not_convert"}) {
    std::optional<JsonField> list = quantization.find(key);
    if (!list)
      continue;
    for (const JsonField &module : list->elements(maxModules)) {
      const std::string &name = module.asString();
      bool isShared = name.find("shared_expert") != std::string::npos;
      if (isShared && hasShared)
        module.reject("is ", quote(name),
                      ", so the shared experts are not quantised like the "
                      "others. Run them apart, and pass --shared-experts 0");
      if (!isShared && name.find("experts") != std::string::npos)
        module.reject("is ", quote(name),
                      ", so not all experts are quantised. Name this "
                      "layer's format with --weights");
    }
  }
}

} // namespace

Format readFormat(const ConfigFile &config, bool hasShared) {
  std::optional<JsonField> quantization;
  for (std::string_view key : {"quantization_config", "compression_config"})
    for (const JsonField &parent : {config.root, config.text})
      if (!quantization)
        quantization = parent.find(key);
  if (!quantization)
    return Format::Plain;

  JsonField method = (*quantization)["quant_method"];
  Format format = Format::Mxfp4;
  if (method.asString() == "fp8")
    format = readFp8(*quantization);
  else if (method.asString() == "compressed-tensors")
    format = readCompressedTensors(*quantization);
  else if (method.asString() != "mxfp4")
    method.mustBe("fp8, mxfp4 or compressed-tensors", useFlag);
  refuseExceptions(*quantization, hasShared);
  return format;
}

} // namespace kernelgen

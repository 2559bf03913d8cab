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

bool says(const JsonField &object, std::string_view key,
          std::string_view text) {
  std::optional<JsonField> field = object.find(key);
  return field && field->str() == text;
}

/// Without blocks, each tensor has one scale, which every row then repeats.
Format readFp8(const JsonField &settings) {
  bool hasBlocks = settings.find("weight_block_size").has_value();
  allow(settings, "weight_block_size", {"[128,128]"});
  allow(settings, "fmt", {R"("e4m3")", R"("float8_e4m3fn")"});
  if (hasBlocks) {
    allow(settings, "activation_scheme", {R"("dynamic")"});
    allow(settings, "scale_fmt", {R"("float")", R"("ue8m0")"});
  } else {
    allow(settings, "activation_scheme", {R"("dynamic")", R"("static")"});
    allow(settings, "scale_fmt", {R"("float")"});
  }
  for (std::string_view key :
       {"dequantize", "weight_per_tensor", "act_per_tensor"})
    allow(settings, key, {"false"});
  // `modules_to_convert` only adds others, such as embeddings.
  refuseOtherKeys(settings,
                  "quant_method weight_block_size activation_scheme fmt "
                  "scale_fmt dequantize weight_per_tensor act_per_tensor "
                  "expert_dtype store_dtype modules_to_convert "
                  "modules_to_not_convert ignored_layers ignore");
  if (hasBlocks)
    return says(settings, "scale_fmt", R"("ue8m0")") ? Format::Fp8BlockUe8m0
                                                     : Format::Fp8Block;
  return says(settings, "activation_scheme", R"("static")") ? Format::Fp8Static
                                                            : Format::Fp8;
}

Format readMxfp4(const JsonField &settings) {
  allow(settings, "dequantize", {"false"});
  refuseOtherKeys(settings, "quant_method dequantize expert_dtype store_dtype "
                            "modules_to_not_convert ignored_layers ignore");
  return Format::Mxfp4;
}

/// Without an algorithm only the cache is quantised, and a mixed one names its
/// modules.
Format readModelOpt(const JsonField &group) {
  constexpr auto algorithms =
      std::to_array<std::pair<std::string_view, Format>>({
          {"FP8", Format::Fp8Static},
          {"FP8_PER_CHANNEL_PER_TOKEN", Format::Fp8},
          {"NVFP4", Format::Nvfp4},
          {"W4A16_NVFP4", Format::Nvfp4},
          {"MIXED_PRECISION", Format::Plain},
      });
  JsonField algorithm = group["quant_algo"];
  if (isEmpty(algorithm))
    return Format::Plain;
  allow(group, "group_size", {"16"});
  allow(group, "has_zero_point", {"false"});
  allow(group, "pre_quant_scale", {"false"});
  // `config_groups` repeats the algorithm, in compressed-tensors' words.
  refuseOtherKeys(group, "quant_method quant_algo group_size has_zero_point "
                         "pre_quant_scale quantized_layers exclude_modules "
                         "ignore config_groups producer kv_cache_quant_algo "
                         "kv_cache_scheme kv_cache_quantized_layers");
  for (const auto &[name, format] : algorithms)
    if (name == algorithm.asString())
      return format;
  algorithm.mustBe(
      "one of ",
      commaList(algorithms, [](const auto &row) { return row.first; }),
      useFlag);
}

/// A wider group, or -1 for a whole row, repeats its scale.
Format integersOf(const JsonField &bits, const JsonField &group) {
  int64_t size = group.asInteger();
  bool isWide = size == -1 || (size > 0 && size % 128 == 0);
  if (bits.asInteger() == 8 && isWide)
    return size == -1 ? Format::Int8A16 : Format::Int8G128;
  if (bits.asInteger() != 4)
    bits.mustBe("4, or 8 in groups of 128", useFlag);
  if (!isWide && size != 32 && size != 64)
    group.mustBe("32, 64, a multiple of 128, or -1", useFlag);
  if (isWide)
    return Format::Int4G128;
  return size == 32 ? Format::Int4 : Format::Int4G64;
}

/// The first of two spellings that is there.
JsonField either(const JsonField &object, std::string_view usual,
                 std::string_view other) {
  return object[object.find(other) && !object.find(usual) ? other : usual];
}

/// Transformers saves these for both AWQ and GPTQ. They say how the weights
/// were found, or which of its kernels to use.
constexpr std::string_view calibrationKeys =
    "quant_method bits group_size format desc_act sym modules_to_not_convert "
    "tokenizer dataset damp_percent damp_auto_increment act_group_aware "
    "true_sequential static_groups meta backend model_seqlen batch_size "
    "block_name_to_quantize module_name_preceding_first_block pad_token_id "
    "max_input_length cache_block_outputs exllama_config use_exllama "
    "disable_exllama use_cuda_fp16 model_name_or_path model_file_base_name "
    "do_fuse fuse_max_seq_len modules_to_fuse ";

Format readAwq(const JsonField &settings) {
  for (std::string_view key : {"version", "format"})
    allow(settings, key, {R"("gemm")", R"("GEMM")"});
  allow(settings, "zero_point", {"true"});
  allow(settings, "desc_act", {"false"});
  if (says(settings, "backend", R"("llm-awq")"))
    settings["backend"].mustBe("autoawq", useFlag);
  refuseOtherKeys(settings, strCat(calibrationKeys,
                                   "version zero_point w_bit q_group_size"));
  JsonField bits = either(settings, "bits", "w_bit");
  if (bits.asInteger() != 4)
    bits.mustBe("4", useFlag);
  return withZeroPoints(
      integersOf(bits, either(settings, "group_size", "q_group_size")));
}

Format readGptq(const JsonField &settings) {
  for (std::string_view key : {"checkpoint_format", "format"})
    allow(settings, key, {R"("gptq")", R"("gptq_v2")"});
  allow(settings, "is_marlin_format", {"false"});
  allow(settings, "pack_dtype", {R"("int32")"});
  allow(settings, "desc_act", {"false", "true"});
  refuseOtherKeys(settings,
                  strCat(calibrationKeys, "checkpoint_format lm_head "
                                          "is_marlin_format pack_dtype"));
  Format format = integersOf(settings["bits"], settings["group_size"]);
  if (specOf(format).weights.coding == Coding::I8)
    allow(settings, "sym", {"true"});
  return says(settings, "sym", "false") ? withZeroPoints(format) : format;
}

/// A pair of schemes, as `describeScheme` and `describeQuark` put them.
struct Schemes {
  std::string_view weights, activations;
  Format format;
};

constexpr auto knownSchemes = std::to_array<Schemes>({
    {"float8 channel", "float8 token", Format::Fp8},
    {"float8 channel", "float8 tensor static", Format::Fp8Static},
    {"float8 channel", "plain", Format::Fp8A16},
    {"int8 channel", "int8 token", Format::Int8},
    {"int8 channel", "plain", Format::Int8A16},
    {"int8 group 128", "plain", Format::Int8G128},
    {"float8 block [128,128]", "float8 group 128", Format::Fp8Block},
    {"float8 block [128,128]", "plain", Format::Fp8BlockA16},
    {"float8 group 32 e8m0", "float8 group 32 e8m0", Format::Mxfp8},
    {"float4 group 32 e8m0", "plain", Format::Mxfp4},
    {"float4 group 32 e8m0", "float8 group 32 e8m0", Format::Mxfp4A8},
    {"float4 group 32 e8m0", "float4 group 32 e8m0", Format::Mxfp4A4},
    {"float4 tensor_group 16", "plain", Format::Nvfp4},
    {"float4 tensor_group 16", "float4 tensor_group 16 static", Format::Nvfp4},
    {"int4 group 32", "plain", Format::Int4},
    {"int4 group 64", "plain", Format::Int4G64},
    {"int4 group 128", "plain", Format::Int4G128},
    {"int4 channel", "plain", Format::Int4G128},
});

/// A tensor's scale serves as each row's, and a token's own is finer than one
/// that is found for all tokens.
Format formatOf(const JsonField &group, std::string weights,
                std::string activations) {
  if (weights.ends_with(" tensor"))
    weights.replace(weights.rfind(' '), weights.npos, " channel");
  if (activations.ends_with(" tensor"))
    activations.replace(activations.rfind(' '), activations.npos, " token");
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

/// What is absent has compressed-tensors' own default.
std::string describeScheme(const JsonField &scheme) {
  allow(scheme, "actorder",
        {"false", R"("weight")", R"("static")", "true", R"("group")",
         R"("dynamic")"});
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
  if (strategy.ends_with("group"))
    text += ' ' + scheme["group_size"].str();
  if (std::optional<JsonField> scales = scheme.find("scale_dtype")) {
    const std::string &name = scales->asString();
    if (name.ends_with("uint8"))
      text += " e8m0";
    else if (strategy == "tensor_group"
                 ? !name.ends_with("float8_e4m3fn")
                 : !name.ends_with("float16") && !name.ends_with("float32"))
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
         R"("nvfp4-pack-quantized")", R"("mixed-precision")"});
}

Format readGroup(const JsonField &group) {
  refuseOtherKeys(group, "targets weights input_activations format");
  checkStorage(group);
  allow(group["weights"], "dynamic", {"false"});
  std::string weights = describeScheme(group["weights"]), activations = "plain";
  if (std::optional<JsonField> scheme = group.find("input_activations")) {
    allow(*scheme, "symmetric", {"true"});
    activations = describeScheme(*scheme) +
                  (says(*scheme, "dynamic", "true") ? "" : " static");
  }
  Format format = formatOf(group, weights, activations);
  if (specOf(format).weights.coding != Coding::I4)
    allow(group["weights"], "symmetric", {"true"});
  return says(group["weights"], "symmetric", "false") ? withZeroPoints(format)
                                                      : format;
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

/// `axis` is that of a scale for each row, and `rows` the word for them.
std::string describeQuark(const JsonField &scheme, std::string_view axis,
                          std::string_view rows) {
  allow(scheme, "dtype", {R"("fp8_e4m3")", R"("fp4")", R"("int8")"});
  allow(scheme, "qscheme",
        {R"("per_tensor")", R"("per_channel")", R"("per_group")"});
  allow(scheme, "symmetric", {"true"});
  allow(scheme, "is_scale_quant", {"false"});
  refuseOtherKeys(scheme,
                  "dtype qscheme ch_axis group_size symmetric is_dynamic "
                  "scale_format scale_type is_scale_quant round_method "
                  "scale_calculation_mode zero_point_type observer_cls "
                  "enable_buffer_reuse max_input_numel");
  const std::string &type = scheme["dtype"].asString();
  std::string text = type == "int8" ? type : strCat("float", type[2]);
  const std::string &strategy = scheme["qscheme"].asString();
  if (strategy == "per_tensor")
    return text + " tensor";
  if (strategy == "per_channel") {
    allow(scheme, "ch_axis", {axis});
    return strCat(text, ' ', rows);
  }
  allow(scheme, "ch_axis", {"-1"});
  return strCat(text, " group ", scheme["group_size"].str(),
                says(scheme, "scale_format", R"("e8m0")") ? " e8m0" : "");
}

/// Only the cache takes a quantised output.
Format readQuark(const JsonField &group) {
  refuseOtherKeys(group, "weight input_tensors target_device");
  if (!group.find("weight") && !group.find("input_tensors"))
    return Format::Plain;
  allow(group["weight"], "is_dynamic", {"false"});
  std::string activations = "plain";
  if (std::optional<JsonField> scheme = group.find("input_tensors"))
    activations = describeQuark(*scheme, "1", "token") +
                  (says(*scheme, "is_dynamic", "true") ? "" : " static");
  return formatOf(group, describeQuark(group["weight"], "0", "channel"),
                  activations);
}

std::vector<JsonField> listQuark(const JsonField &settings) {
  if (std::optional<JsonField> how = settings.find("export"))
    allow(*how, "weight_format", {R"("real_quantized")"});
  // These only change the weights. A rotation may also be left for run time.
  if (std::optional<JsonField> steps = settings.find("algo_config"))
    for (const JsonField &step : steps->elements(maxLayers))
      allow(step, "name",
            {R"("awq")", R"("gptq")", R"("qronos")", R"("smooth")",
             R"("autosmoothquant")"});
  refuseOtherKeys(settings,
                  "quant_method global_quant_config layer_quant_config "
                  "exclude export algo_config quant_mode version "
                  "kv_cache_quant_config kv_cache_post_rope "
                  "softmax_quant_spec expert_dtype store_dtype");
  return {settings["global_quant_config"]};
}

std::vector<JsonField> itself(const JsonField &settings) { return {settings}; }

constexpr std::string_view transformersLists =
    "modules_to_not_convert ignored_layers ignore";

constexpr auto quantizers = std::to_array<Quantizer>({
    {"fp8", transformersLists, Syntax::Transformers, itself, readFp8},
    {"mxfp4", transformersLists, Syntax::Transformers, itself, readMxfp4},
    {"compressed-tensors", "ignore", Syntax::CompressedTensors, listGroups,
     readGroup},
    {"modelopt", "exclude_modules ignore", Syntax::Shell, itself, readModelOpt,
     "quantized_layers"},
    {"awq", "modules_to_not_convert", Syntax::Transformers, itself, readAwq},
    {"gptq", "modules_to_not_convert", Syntax::Transformers, itself, readGptq},
    {"quark", "exclude", Syntax::Shell, listQuark, readQuark,
     "layer_quant_config"},
});

} // namespace

std::optional<JsonField> findPermutation(const JsonField &group) {
  // Groups that are fixed beforehand, or one for a row, keep the columns'
  // order.
  if (says(group, "desc_act", "true") &&
      !says(group, "static_groups", "true") && !says(group, "group_size", "-1"))
    return group["desc_act"];
  std::optional<JsonField> order = group.find("weights");
  if (order)
    order = order->find("actorder");
  return order && isListed(order->str(), R"(true "group" "dynamic")")
             ? order
             : std::nullopt;
}

const Quantizer &quantizerOf(const JsonField &settings) {
  std::string_view method;
  // The quantisers' own files may not name their method.
  std::optional<JsonField> stated = settings.find("quant_method");
  if (!stated && settings.find("w_bit"))
    method = "awq";
  if (!stated && settings.find("desc_act"))
    method = "gptq";
  for (const auto &member : settings.members())
    if (member.first == "quant_algo")
      method = "modelopt";
  if (method.empty() && !stated)
    settings.reject("says that the weights are quantised, but has no "
                    "quant_method",
                    useFlag);
  if (method.empty())
    method = stated->asString();
  const auto *found = std::ranges::find(quantizers, method, &Quantizer::method);
  if (found == quantizers.end())
    settings["quant_method"].mustBe(
        "one of ", commaList(quantizers, &Quantizer::method), useFlag);
  return *found;
}

} // namespace kernelgen

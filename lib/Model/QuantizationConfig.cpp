//===- QuantizationConfig.cpp - A model's quantisation as a format --------===//

#include "QuantizationConfig.h"

#include "Quantizers.h"

#include <fnmatch.h>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

constexpr size_t maxModules = 1 << 20, maxWildcardGroups = 64;

/// The cache in python/kernelgen/_compile.py must know these too.
constexpr std::array siblingFiles{"hf_quant_config.json", "quant_config.json",
                                  "quantization_config.json",
                                  "quantize_config.json"};

/// Each object that says how the model is quantised.
std::vector<JsonField> findSettings(const ConfigFile &config) {
  std::vector<JsonField> found;
  for (std::string_view key :
       {"quantization_config", "compression_config", "quantization"})
    std::ranges::copy(config.everywhere(key), std::back_inserter(found));
  for (const char *name : siblingFiles) {
    fs::path file = config.path().parent_path() / name;
    // A link whose file is still to be downloaded is an error.
    if (std::error_code ignored; fs::exists(fs::symlink_status(file, ignored)))
      found.push_back(readPythonJson(file));
  }
  for (JsonField &settings : found)
    settings = settings.find("quantization").value_or(settings);
  return found;
}

/// A module's format, and the field that gives it that.
struct Verdict {
  Format format;
  const JsonField *cause;
  /// Unless it is plain.
  const JsonField *group = nullptr;
};

} // namespace

/// Says of any module how one quantiser left it.
class Quantization::Judge {
public:
  explicit Judge(const JsonField &settings)
      : settings(settings), quantizer(quantizerOf(settings)),
        groups(quantizer.listGroups(settings)), skipped(quantizer.syntax),
        targeted(quantizer.syntax) {
    for (const auto &[key, list] : settings.members())
      if (isListed(key, quantizer.skipLists) && !isEmpty(list))
        for (const JsonField &pattern : list.elements(maxModules))
          skipped.add(pattern);
    if (!quantizer.namedGroups.empty())
      if (std::optional<JsonField> object =
              settings.find(quantizer.namedGroups))
        addNamedGroups(*object);
    for (const JsonField &group : groups) {
      std::optional<JsonField> targets = group.find("targets");
      if (!targets && forAll)
        group.reject("has no targets, and is not the only such group");
      if (!targets) {
        forAll = &group;
        continue;
      }
      for (const JsonField &target : targets->elements(maxModules)) {
        targeted.add(target);
        groupOf[target.asString()] = &group;
      }
    }
  }

  Verdict judge(std::span<const std::string> names) {
    if (const JsonField *pattern = skipped.match(names))
      return {Format::Plain, pattern};
    if (std::optional<Format> format = findNamed(names))
      return {*format, nullptr};
    const JsonField *target = targeted.match(names);
    const JsonField *group = target ? groupOf.at(target->asString()) : forAll;
    return group ? Verdict{formatOf(*group), target, group}
                 : Verdict{Format::Plain, nullptr};
  }

  Verdict judge(std::span<const std::string> names, LinearKind kind) {
    // These methods' lists do not name what their loaders never convert.
    std::optional<JsonField> head = settings.find("lm_head");
    if (quantizer.method == "mxfp4" || kind == LinearKind::NeverQuantised ||
        (kind == LinearKind::Head && quantizer.syntax == Syntax::Transformers &&
         !(head && head->asBool())))
      return {Format::Plain, nullptr};
    // A router is no Linear, so only a pattern for its name takes it.
    if (kind == LinearKind::Router && !findNamed(names))
      if (const JsonField *target = targeted.match(names);
          !target || target->asString().find('.') == std::string::npos)
        return {Format::Plain, nullptr};
    return judge(names);
  }

  bool mayTellExpertsApart() const {
    return skipped.mayTellExpertsApart() || targeted.mayTellExpertsApart() ||
           !byName.empty() || !byWildcard.empty();
  }

  const JsonField settings;

private:
  /// A group that holds no expert may be one that we could not build.
  Format formatOf(const JsonField &group) {
    if (!formats.contains(&group))
      formats[&group] = quantizer.readGroup(group);
    return formats[&group];
  }

  void addNamedGroups(const JsonField &object) {
    for (const auto &[name, group] : object.members())
      (name.find_first_of("*?[") == name.npos ? byName : byWildcard)
          .emplace(name, group);
    if (byWildcard.size() > maxWildcardGroups)
      object.reject("may have ", maxWildcardGroups, " keys with wildcards");
  }

  std::optional<Format> findNamed(std::span<const std::string> names) {
    for (const std::string &name : names)
      if (auto found = byName.find(name); found != byName.end())
        return formatOf(found->second);
    std::optional<Format> format;
    for (const auto &[pattern, group] : byWildcard) {
      if (fnmatch(pattern.c_str(), names.front().c_str(), 0) != 0)
        continue;
      if (format.value_or(formatOf(group)) != formatOf(group))
        group.reject("is not the only format whose key matches ",
                     names.front());
      format = formatOf(group);
    }
    return format;
  }

  const Quantizer &quantizer;
  std::vector<JsonField> groups;
  ModulePatterns skipped, targeted;
  std::map<std::string, JsonField> byName, byWildcard;
  const JsonField *forAll = nullptr;
  std::map<std::string, const JsonField *> groupOf;
  std::map<const JsonField *, Format> formats;
};

namespace {

/// One matrix of an expert.
struct Module {
  int64_t layer;
  /// Absent for the shared experts.
  std::optional<int64_t> expert;
  std::string_view matrix;
};

/// As ModulePatterns takes them. Loaders join a layer's experts in one module,
/// and may rename it.
std::vector<std::string> namesOfExpert(const ConfigFile &config,
                                       const Module &module) {
  const ModuleNames &names = config.family().names;
  std::string joined(module.expert ? names.experts : names.shared);
  std::string own = joined + '.';
  if (module.expert)
    own += std::to_string(*module.expert) + '.';
  std::vector<std::string> all =
      namesOf(config, module.layer, own.append(module.matrix));
  auto add = [&](std::string_view other) {
    std::ranges::move(namesOf(config, module.layer, other),
                      std::back_inserter(all));
  };
  add(joined);
  if (module.expert && !names.loadedExperts.empty())
    add(names.loadedExperts);
  return all;
}

/// Unless `all`, one expert stands for those whose numbers are as long.
std::vector<Module> listModules(const MoeProblem &moe, const ModuleNames &names,
                                int64_t layer, bool all) {
  size_t gates = moe.ungated ? 1 : 0;
  std::vector<Module> modules;
  for (int64_t expert = 0; expert < moe.experts;
       expert = all ? expert + 1 : std::max<int64_t>(10 * expert, 10))
    for (std::string_view matrix : std::span(names.matrices).subspan(gates))
      modules.push_back({layer, expert, matrix});
  static constexpr ModuleNames usual;
  if (moe.sharedExperts > 0)
    for (std::string_view matrix : std::span(usual.matrices).subspan(gates))
      modules.push_back({layer, std::nullopt, matrix});
  return modules;
}

Format readOneFormat(Quantization::Judge &judge, const ConfigFile &config,
                     const MoeProblem &moe, std::span<const int64_t> layers) {
  const JsonField &settings = judge.settings;
  // DeepSeek-V4's routed experts are MXFP4, beside other weights in fp8.
  std::optional<JsonField> type = config.findOwn("expert_dtype");
  bool isFp4 = type && type->asString() == "fp4";
  std::optional<Verdict> first;
  std::string firstName;
  for (int64_t layer : layers) {
    for (const Module &module : listModules(moe, config.family().names, layer,
                                            judge.mayTellExpertsApart())) {
      std::vector<std::string> names = namesOfExpert(config, module);
      Verdict verdict = judge.judge(names);
      if (isFp4 && module.expert && verdict.format == Format::Fp8BlockUe8m0)
        verdict.format = Format::Mxfp4;
      if (verdict.group && (!first || verdict.group != first->group))
        if (std::optional<JsonField> order = findPermutation(*verdict.group))
          order->mustBe("false, since only a dense layer can have its columns "
                        "permuted");
      if (!first) {
        first = verdict;
        firstName = names.front();
      }
      if (verdict.format == first->format)
        continue;
      // A pattern that skips a module says more than one that names many.
      const JsonField *cause = verdict.cause;
      if (!cause || (first->cause && first->format == Format::Plain))
        cause = first->cause;
      std::string_view advice = "Name one format for the layer with --weights";
      if (layer != layers.front())
        advice = "Build each kind of layer apart, with --layer";
      else if (!module.expert)
        advice = "Run the shared experts apart, and pass --shared-experts 0";
      (cause ? *cause : settings)
          .reject(cause ? "is " + quote(cause->asString())
                        : "tells modules apart",
                  ", so ", firstName, " is ", nameOf(first->format), " but ",
                  names.front(), " is ", nameOf(verdict.format), ". ", advice);
    }
  }
  if (!first)
    settings.reject("holds for no experts, since all of the model's layers "
                    "are dense");
  return first->format;
}

/// Some checkpoints hold their experts in another type than their other
/// weights, and do not say how the activations are then quantised.
void checkExpertType(const JsonField &field, Format format, DataType layer) {
  std::string_view spellings =
      layer == DataType::BF16 ? "bfloat16 bf16" : "float16 fp16 half";
  if (Coding coding = specOf(format).weights.coding; coding == Coding::E4M3)
    spellings = "fp8 float8_e4m3fn";
  else if (coding == Coding::E2M1)
    spellings = "fp4 mxfp4 nvfp4";
  else if (coding != Coding::None)
    spellings = coding == Coding::I8 ? "int8" : "int4";
  if (!isListed(field.asString(), spellings))
    field.reject("is ", quote(field.asString()),
                 ", but by the config's other keys the experts are ",
                 nameOf(format),
                 ". Name their format with --weights, and if shared experts "
                 "have another, pass --shared-experts 0");
}

} // namespace

std::vector<std::string> namesOf(const ConfigFile &config,
                                 std::optional<int64_t> layer,
                                 std::string_view module) {
  std::vector<std::string> names{std::string(config.family().names.root)};
  if (config.isNested())
    names = {"language_model.model", "model.language_model", "model"};
  if (config.isNested() && config.family().has(InnerLanguageModel))
    std::swap(names[0], names[1]);
  if (!layer) {
    names = {std::string(module)};
    if (config.isNested())
      names.push_back("language_model." + names[0]);
    return names;
  }
  for (std::string &name : names)
    name.append(".layers.")
        .append(std::to_string(*layer))
        .append(".")
        .append(module);
  return names;
}

Quantization::Quantization(const ConfigFile &config) : config(config) {
  for (const JsonField &settings : findSettings(config))
    judges.push_back(std::make_unique<Judge>(settings));
}

Quantization::~Quantization() = default;

Storage Quantization::ofLinear(std::span<const std::string> names,
                               LinearKind kind) {
  std::optional<Storage> storage;
  for (const std::unique_ptr<Judge> &judge : judges) {
    Verdict verdict = judge->judge(names, kind);
    if (storage && storage->format != verdict.format)
      judge->settings.reject("makes ", names.front(), ' ',
                             nameOf(verdict.format),
                             ", but other settings of the model make it ",
                             nameOf(storage->format));
    if (!storage)
      storage = {verdict.format};
    if (verdict.group && !storage->permutation)
      storage->permutation = findPermutation(*verdict.group);
  }
  return storage.value_or(Storage());
}

bool Quantization::coversCache() const {
  for (const std::unique_ptr<Judge> &judge : judges)
    for (const auto &[key, field] : judge->settings.members())
      if (isListed(key, "kv_cache_quant_algo kv_cache_scheme "
                        "kv_cache_quant_config") &&
          !isEmpty(field))
        return true;
  return false;
}

Format Quantization::ofExperts(const MoeProblem &moe,
                               std::span<const int64_t> layers) {
  std::optional<Format> format;
  for (const std::unique_ptr<Judge> &judge : judges) {
    const JsonField &settings = judge->settings;
    Format own = readOneFormat(*judge, config, moe, layers);
    if (format.value_or(own) != own)
      settings.reject("makes the experts ", nameOf(own),
                      ", but other settings of the model make them ",
                      nameOf(*format), ". Name their format with --weights");
    format = own;
  }
  for (std::string_view key : {"expert_dtype", "store_dtype"}) {
    std::vector<JsonField> fields = config.everywhere(key);
    for (const std::unique_ptr<Judge> &judge : judges)
      if (std::optional<JsonField> field = judge->settings.find(key))
        fields.push_back(*field);
    // Transformers saves its default, "fp8", even if all experts are skipped.
    for (const JsonField &field : fields)
      if (format != Format::Plain || field.asString() != "fp8")
        checkExpertType(field, format.value_or(Format::Plain), moe.type);
  }
  return format.value_or(Format::Plain);
}

} // namespace kernelgen

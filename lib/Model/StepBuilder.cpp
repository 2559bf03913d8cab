//===- StepBuilder.cpp - Gathering a decode step, layer by layer ----------===//

#include "StepBuilder.h"

#include "kernelgen/Operation/Registry.h"

namespace kernelgen {
namespace {

DataType chooseType(const ConfigFile &config,
                    const std::optional<std::string> &given) {
  if (!given)
    return config.readType();
  std::optional<DataType> type = parseDataType(*given);
  if (type != DataType::BF16 && type != DataType::F16)
    badInput("--dtype is ", quote(*given), "; it must be bf16 or fp16");
  return *type;
}

void checkShare(const Extent &extent, int64_t multiple, std::string_view axis,
                const std::string &module, Format format) {
  if (extent.share % multiple != 0)
    extent.key.reject("is ", extent.key.str(), ", which gives each rank ",
                      extent.share, ' ', axis, " of ", module, "; ",
                      nameOf(format), " weights need a multiple of ", multiple);
}

/// The rows that share their scales.
int64_t blockRowsOf(Format format) {
  const OperandFormat &weights = specOf(format).weights;
  return weights.scaling == Scaling::Block ? weights.reach : 1;
}

} // namespace

StepBuilder::StepBuilder(const DecodeOptions &options)
    : options(options), config(options.path, decoderKeys),
      attentionConfig(options.path, attentionKeys),
      moeConfig(options.path, moeKeys), family(config.family()),
      ranks(options.tensorParallel), type(chooseType(config, options.type)),
      quantization(moeConfig),
      checkpoint(std::filesystem::absolute(config.path()).parent_path()) {}

Extent StepBuilder::whole(const JsonField &key) {
  int64_t size = key.asInteger(1, maxRowLength);
  return {size, size, key};
}

Extent StepBuilder::split(const JsonField &key) const {
  int64_t size = whole(key).whole;
  if (size % ranks != 0)
    key.mustBe("a multiple of --tp ", ranks);
  return {size, size / ranks, key};
}

void StepBuilder::addLayer(std::vector<int64_t> &layers) const {
  if (layer && (layers.empty() || layers.back() != *layer))
    layers.push_back(*layer);
}

void StepBuilder::add(const std::string &role, const Problem &problem,
                      const std::vector<std::string> &modules) {
  auto [place, isNew] =
      placeOfProblem.emplace(problem.toJson(), step.operations.size());
  if (isNew)
    step.operations.push_back({problem});
  std::vector<DecodeStep::Use> &uses = step.operations[place->second].uses;
  auto use = std::ranges::find_if(uses, [&](const DecodeStep::Use &other) {
    return other.role == role && other.modules == modules;
  });
  addLayer((use == uses.end()
                ? uses.emplace_back(DecodeStep::Use{role, modules})
                : *use)
               .layers);
}

void StepBuilder::add(const std::string &role, std::string_view kind,
                      Settings settings,
                      const std::vector<std::string> &modules) try {
  settings["dtype"] = std::string(nameOf(type));
  add(role, Problem(operationNamed(kind), settings), modules);
} catch (const Error &error) {
  badInput(config.path().string(), ": in the ", kind, " for ", role, ", ",
           error.what());
}

Storage StepBuilder::storageOf(const std::string &module, LinearKind kind) {
  std::vector<std::string> names = namesOf(config, layer, module);
  // A list may name the shared experts as one module.
  if (module.starts_with(strCat(family.names.shared, '.')))
    std::ranges::move(namesOf(config, layer, family.names.shared),
                      std::back_inserter(names));
  return quantization.ofLinear(names, kind);
}

std::vector<StepBuilder::Product>
StepBuilder::productsOf(const Linear &linear) {
  bool isGated = linear.epilogue.contains("gated");
  std::vector<Product> products;
  for (const auto &[module, rows] : linear.parts) {
    auto [format, permutation] = storageOf(module, linear.kind);
    const FormatSpec &spec = specOf(format);
    if (!checkpoint.isEmpty())
      checkpoint.checkMatrix(namesOf(config, layer, module), rows.whole,
                             linear.cols.whole, format);
    checkShare(linear.cols, std::max(spec.weights.reach, rowGranule), "columns",
               module, format);
    if (rows.share != rows.whole || isGated)
      checkShare(rows, blockRowsOf(format), "rows", module, format);
    if (permutation && linear.cols.share != linear.cols.whole)
      permutation->reject("is ", permutation->str(), ", so --tp ", ranks,
                          " would split the groups of ", module);

    auto joins = [&](const Product &last) {
      return last.format == format &&
             last.settings.at("permuted") == Setting(permutation.has_value()) &&
             std::get<int64_t>(last.settings.at("n")) % blockRowsOf(format) ==
                 0;
    };
    if (products.empty() || !joins(products.back())) {
      Settings settings{{"n", int64_t{0}},
                        {"k", linear.cols.share},
                        {"weights", std::string(spec.name)},
                        {"zero_points", spec.weights.hasZeroPoints},
                        {"permuted", permutation.has_value()}};
      products.push_back({linear.role, {}, format, settings});
    }
    products.back().modules.push_back(module);
    std::get<int64_t>(products.back().settings["n"]) += rows.share;
  }
  if (options.unfused)
    return products;
  if (products.size() == 1)
    products[0].settings.insert(linear.epilogue.begin(), linear.epilogue.end());
  else if (isGated)
    lack("the activation of a gate and an up that differ in format");
  return products;
}

void StepBuilder::addElementwise(const std::string &role, int64_t cols,
                                 Settings steps) {
  if (options.unfused)
    return;
  steps["cols"] = cols;
  add(role, "elementwise", steps);
}

void StepBuilder::addLinear(const Linear &linear) {
  for (const Product &product : productsOf(linear))
    add(product.role, "gemm", product.settings, product.modules);
}

void StepBuilder::addNorm(const Norm &norm,
                          const std::vector<Linear> &readers) {
  std::vector<Product> products;
  for (const Linear &reader : readers)
    std::ranges::move(productsOf(reader), std::back_inserter(products));
  Format format = products.empty() ? Format::Plain : products[0].format;
  const FormatSpec &spec = specOf(format);
  // Each product has a static scale of its own.
  bool quantises =
      !options.unfused && spec.canStoreActivations() &&
      (products.size() == 1 || spec.activations.scaling != Scaling::Static) &&
      std::ranges::count(products, format, &Product::format) ==
          std::ssize(products);

  Settings settings{
      {"cols", norm.cols},
      {"eps", norm.eps ? *norm.eps : config["rms_norm_eps"].asNumber()},
      {"residual", norm.addsResidual},
      {"unit_offset", family.has(UnitOffset)}};
  if (quantises)
    settings["quantise"] = std::string(spec.name);
  add(norm.role, "rms-norm", settings);
  for (Product &product : products) {
    product.settings["quantised"] = quantises;
    add(product.role, "gemm", product.settings, product.modules);
  }
}

void StepBuilder::addInputNorm(const std::string &role,
                               const std::vector<Linear> &readers) {
  if (family.has(NoInputNorms)) {
    for (const Linear &reader : readers)
      addLinear(reader);
    addElementwise("residual_sum", hidden().whole, {{"residual", true}});
    return;
  }
  addNorm({role, hidden().whole, normAddsResidual()}, readers);
}

bool StepBuilder::normAddsResidual() const {
  // The first norm has nothing to add yet, and some families mix their own.
  return !step.operations.empty() && !family.has(NoInputNorms) &&
         !config.declares("hc_mult") && !config.findOwn("attn_res_block_size");
}

void StepBuilder::lack(const std::string &what) {
  auto gap = std::ranges::find(step.missing, what, &DecodeStep::Gap::what);
  addLayer((gap == step.missing.end()
                ? step.missing.emplace_back(DecodeStep::Gap{what})
                : *gap)
               .layers);
}

void StepBuilder::note(const std::string &text) {
  if (!std::ranges::count(step.notes, text))
    step.notes.push_back(text);
}

Settings StepBuilder::withCache(Settings settings) const {
  settings["page_size"] = options.pageSize;
  if (options.cacheType)
    settings["kv_dtype"] = *options.cacheType;
  return settings;
}

} // namespace kernelgen

//===- ConfigFile.cpp - A model's config.json, key by key -----------------===//

#include "ConfigFile.h"

#include "kernelgen/Support/File.h"

#include <charconv>
#include <set>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

constexpr uint64_t maxBytes = 16 << 20;

std::string quoteNonFinite(std::string_view text) {
  std::string json;
  bool inString = false;
  while (!text.empty()) {
    size_t length = inString && text[0] == '\\' ? 2 : 1;
    inString ^= text[0] == '"';
    std::string_view mark;
    for (std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
      if (!inString && text.starts_with(word)) {
        length = word.size();
        mark = "\"";
      }
    }
    json.append(mark).append(text.substr(0, length)).append(mark);
    text.remove_prefix(std::min(length, text.size()));
  }
  return json;
}

/// 1 and 1.0 are the same.
bool isSame(const JsonField &one, const JsonField &other) {
  auto numberIn = [](const std::string &text) -> std::optional<double> {
    double value = 0;
    auto result =
        std::from_chars(text.data(), text.data() + text.size(), value);
    return result.ec == std::errc() ? std::optional(value) : std::nullopt;
  };
  std::string first = one.str(), second = other.str();
  return first == second ||
         (numberIn(first) && numberIn(first) == numberIn(second));
}

/// Whether they differ only in case, or in up to two neighbouring letters.
bool isMisspelling(std::string_view key, std::string_view known) {
  auto alike = [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  };
  auto head =
      std::mismatch(key.begin(), key.end(), known.begin(), known.end(), alike);
  auto tail = std::mismatch(key.rbegin(), key.rend(), known.rbegin(),
                            known.rend(), alike);
  size_t ends = (head.first - key.begin()) + (tail.first - key.rbegin());
  // In a short key, two letters make another word.
  return known.size() > 6 && ends + 2 >= std::max(key.size(), known.size());
}

const Family &readFamily(const JsonField &root, const JsonField &text,
                         const LayerKeys &keys) {
  std::string_view type;
  if (std::optional<JsonField> outer = root.find("model_type");
      outer && !text.find("model_type"))
    type = textTypeOf(outer->asString());
  if (type.empty())
    type = text["model_type"].asString();
  // Step's configs also come with the text model's keys at the top.
  if (type == "step3p7")
    type = textTypeOf(type);
  std::span<const Family> families = allFamilies();
  auto family = std::ranges::find(families, type, &Family::modelType);
  if (family != families.end())
    return *family;
  std::vector<std::string_view> built;
  for (const Family &other : families)
    if (keys.isBuiltFor(other))
      built.push_back(other.modelType);
  text["model_type"].mustBe("one of ", commaList(built), keys.advice);
}

std::string readBlocks(const ConfigFile &config) {
  constexpr std::string_view letters = "M*E-";
  enum class Block { Mamba, Attention, Experts, Mlp };
  constexpr EnumNames<Block, 4> names{
      {"linear_attention", "full_attention", "moe", "mlp"}};
  std::string blocks;
  if (std::optional<JsonField> list = config.findOwn("layers_block_type"))
    for (const JsonField &entry : list->elements(maxLayers))
      blocks += letters[static_cast<size_t>(entry.asEnum(names))];
  if (!blocks.empty() || !config.declares("hybrid_override_pattern"))
    return blocks;
  JsonField pattern = config["hybrid_override_pattern"];
  blocks = pattern.asString();
  if (blocks.empty() || std::ssize(blocks) > maxLayers ||
      blocks.find_first_not_of(letters) != blocks.npos)
    pattern.mustBe("1 to ", maxLayers, " of the letters ", letters);
  return blocks;
}

/// Those of all kinds of layer.
const std::set<std::string> &tabledKeys() {
  static const std::set<std::string> tabled = [] {
    std::set<std::string> all;
    for (const LayerKeys *layer : allLayerKeys())
      for (std::string_view table : {layer->common, layer->particular})
        for (const auto &member : JsonField::parse(table, "").members())
          all.insert(member.first);
    return all;
  }();
  return tabled;
}

fs::path fileOf(const fs::path &path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? path / "config.json" : path;
}

} // namespace

JsonField readPythonJson(const fs::path &file) {
  return JsonField::parse(quoteNonFinite(readFile(file, maxBytes)),
                          file.string());
}

bool isEmpty(const JsonField &field) {
  return isListed(field.str(), "null [] {}");
}

bool listsLayer(const JsonField &list, int64_t layer) {
  return std::ranges::count(
      list.elements(maxLayers), layer,
      [](const JsonField &entry) { return entry.asInteger(); });
}

void checkRanks(int64_t tensorParallel) {
  if (tensorParallel < 1)
    badInput("--tp is ", tensorParallel, "; it must be at least 1");
}

ConfigFile::ConfigFile(const fs::path &path, const LayerKeys &keys)
    : file(fileOf(path)), keys(keys), root(readPythonJson(file)),
      text(root.find("text_config").value_or(root)),
      row(&readFamily(root, text, keys)) {
  auto add = [source =
                  strCat(file.string(), ", by ", row->modelType, "'s default")](
                 Fields &to, std::string_view json) {
    for (auto &member : JsonField::parse(json, source).members())
      to.insert(std::move(member));
  };
  add(defaults, row->defaults);
  add(common, keys.common);
  add(implied, row->fixed);
  add(implied, keys.particular);
  // What a family fixes for another kind of layer is not our concern.
  Fields concerns = common;
  add(concerns, keys.particular);
  std::erase_if(implied, [&](const auto &entry) {
    const std::string &key = entry.first;
    if (tabledKeys().contains(key))
      return declares(key) || !concerns.contains(key);
    return &keys != &decoderKeys && !hasStem(key, keys.stems);
  });

  JsonField spellings = JsonField::parse(row->spellings, "");
  for (const auto &[key, field] : text.members()) {
    if (isListed(key, row->unused))
      continue;
    std::optional<JsonField> usual = spellings.find(key);
    auto [earlier, isNew] = given.emplace(
        usual ? std::string_view(usual->asString()) : usualSpelling(key),
        field);
    if (isNew || isEmpty(field))
      continue;
    if (isEmpty(earlier->second))
      earlier->second = field;
    else if (!isSame(field, earlier->second))
      field.mustBe(printable(earlier->second.str(), 60),
                   ", like the config's other spelling of ", earlier->first);
  }
  blockLetters = readBlocks(*this);
}

std::vector<std::string> ConfigFile::checkKeys() const {
  JsonField fixed = JsonField::parse(row->fixed, "");
  std::vector<std::string> unknown;
  for (const auto &[key, field] : given) {
    if (isEmpty(field) || hasNoBearing(key))
      continue;
    if (auto ours = implied.find(key);
        ours != implied.end() && !isSame(field, ours->second))
      field.mustBe(isEmpty(ours->second) ? "absent" : ours->second.str(),
                   ", as kernel-gen builds no other ", row->modelType,
                   keys.advice);
    if (!tabledKeys().contains(key) && !declares(key) && !fixed.find(key)) {
      checkUnknown(key, field);
      unknown.push_back(key);
    }
  }
  if (unknown.empty())
    return {};
  return {strCat("these keys of ", file.string(),
                 " are unknown, and taken to have no bearing on this layer: ",
                 printable(commaList(unknown), 500))};
}

void ConfigFile::checkUnknown(const std::string &key,
                              const JsonField &field) const {
  // The key that was meant would quietly take its default.
  for (const Fields *settable : {&defaults, &common})
    for (const auto &entry : *settable)
      if (!given.contains(entry.first) && isMisspelling(key, entry.first))
        field.reject("is an unknown key, and ", entry.first,
                     " is absent; is it misspelt?");
  bool isSwitchedOff =
      startsWithAny(key, {"use_", "enable_"}) && field.str() == "false";
  if (hasStem(key, keys.stems) && !isSwitchedOff)
    field.reject("is ", printable(field.str(), 60), ". It is no known key of ",
                 row->modelType,
                 ", and by its name it could change this layer. If it does "
                 "not, remove it from a copy of the config",
                 keys.advice);
}

JsonField ConfigFile::operator[](std::string_view key) const {
  for (const Fields *fields : {&implied, &given, &defaults, &common})
    if (auto found = fields->find(key); found != fields->end())
      return found->second;
  internalError("no table has the config key ", key);
}

std::optional<JsonField> ConfigFile::find(std::string_view key) const {
  JsonField field = (*this)[key];
  return field.str() == "null" ? std::nullopt : std::optional(field);
}

bool ConfigFile::isOn(std::string_view key) const {
  std::optional<JsonField> field = findOwn(key);
  return field && field->asBool();
}

std::vector<JsonField> ConfigFile::everywhere(std::string_view key) const {
  std::vector<JsonField> fields;
  if (std::optional<JsonField> outer = root.find(key); outer && isNested())
    fields.push_back(*outer);
  if (std::optional<JsonField> inner = text.find(key))
    fields.push_back(*inner);
  return fields;
}

DataType ConfigFile::readType() const {
  // In the order in which Transformers prefers them.
  for (const JsonField &parent : {root, text}) {
    for (std::string_view key : {"dtype", "torch_dtype"}) {
      std::optional<JsonField> field = parent.find(key);
      if (!field || field->asString() == "auto")
        continue;
      std::string_view name = field->asString();
      if (name.starts_with("torch."))
        name.remove_prefix(name.find('.') + 1);
      if (std::optional<DataType> type = parseDataType(name);
          type == DataType::BF16 || type == DataType::F16)
        return *type;
      field->mustBe("bfloat16 or float16. To run the model in one of those, "
                    "pass --dtype");
    }
  }
  return DataType::BF16;
}

void ConfigFile::check(const Problem &problem) const {
  try {
    problem.check();
  } catch (const Error &error) {
    badInput(file.string(), ": ", error.what());
  }
}

int64_t ConfigFile::countLayers(std::optional<int64_t> wanted) const {
  int64_t layers = blocks().empty()
                       ? (*this)["num_hidden_layers"].asInteger(1, maxLayers)
                       : std::ssize(blocks());
  if (wanted && (*wanted < 0 || *wanted >= layers))
    badInput("--layer is ", *wanted, "; it must be from 0 to ", layers - 1);
  return layers;
}

std::optional<JsonField> ConfigFile::entryOf(std::string_view key,
                                             int64_t layer) const {
  JsonField field = (*this)[key];
  if (isEmpty(field))
    return std::nullopt;
  std::vector<JsonField> entries = field.elements(maxLayers);
  if (layer >= std::ssize(entries))
    field.reject("has no entry for layer ", layer);
  return entries[layer];
}

} // namespace kernelgen

//===- Checkpoint.cpp - A checkpoint's tensors against its config ---------===//

#include "Checkpoint.h"

#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Math.h"

#include <cstring>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

/// The limit of safetensors' own reader.
constexpr uint64_t maxHeaderBytes = 100'000'000;
constexpr size_t maxAxes = 16;

using Shape = std::vector<int64_t>;

/// "layers.12.mlp" becomes "layers.N.mlp".
std::string withoutNumbers(std::string_view name) {
  std::string kind;
  bool inNumber = false;
  for (char letter : name) {
    bool isDigit = letter >= '0' && letter <= '9';
    if (isDigit && inNumber)
      continue;
    inNumber = isDigit && kind.ends_with('.');
    kind += inNumber ? 'N' : letter;
  }
  return kind;
}

std::string_view typesOf(Coding coding) {
  if (coding == Coding::None)
    return "BF16 F16 F32";
  if (coding == Coding::E4M3)
    return "F8_E4M3";
  return coding == Coding::I8 ? "I8 I32" : "U8 I8 I32";
}

} // namespace

Checkpoint::Checkpoint(const fs::path &folder) : folder(folder) {
  std::error_code error;
  std::set<fs::path> files;
  if (fs::path index = folder / "model.safetensors.index.json";
      fs::exists(index, error)) {
    JsonField list =
        JsonField::parse(readFile(index, maxHeaderBytes), index.string());
    for (const auto &[name, file] : list["weight_map"].members()) {
      tensors.try_emplace(name);
      files.insert(fs::path(file.asString()).filename());
    }
  } else {
    // Other files hold adapters, or the same weights under other names.
    for (const fs::path &file : fs::directory_iterator(folder, error))
      if (file.extension() == ".safetensors" &&
          file.filename().string().starts_with("model"))
        files.insert(file.filename());
  }
  for (const fs::path &file : files)
    if (fs::exists(folder / file, error))
      readHeader(folder / file);
  for (const auto &[name, tensor] : tensors)
    kinds.insert(withoutNumbers(name.substr(0, name.rfind('.'))));
  hasNorms = std::ranges::any_of(kinds, [](const std::string &kind) {
    return kind.ends_with("layers.N.post_attention_layernorm");
  });
}

void Checkpoint::readHeader(const fs::path &file) {
  MappedFile mapped(file);
  std::string_view bytes = asText(mapped.bytes());
  uint64_t length = UINT64_MAX;
  if (bytes.size() >= sizeof length) {
    std::memcpy(&length, bytes.data(), sizeof length);
    bytes.remove_prefix(sizeof length);
  }
  if (length > std::min<uint64_t>(bytes.size(), maxHeaderBytes))
    badInput(file.string(), " has no whole safetensors header; is it fully "
                            "downloaded?");
  for (const auto &[name, entry] :
       JsonField::parse(bytes.substr(0, length), file.string()).members()) {
    if (name == "__metadata__")
      continue;
    Tensor &tensor = tensors[name] = {entry["dtype"].asString()};
    for (const JsonField &size : entry["shape"].elements(maxAxes))
      tensor.shape.push_back(size.asInteger(0, INT32_MAX));
    if (std::optional<JsonField> range = entry.find("data_offsets"))
      for (const JsonField &offset : range->elements(2))
        if (std::cmp_greater(offset.asInteger(0), bytes.size() - length))
          partial.insert(file.filename());
  }
}

const Checkpoint::Entry *
Checkpoint::find(const std::string &module,
                 std::initializer_list<const char *> suffixes) const {
  for (const char *suffix : suffixes)
    if (auto found = tensors.find(module + suffix); found != tensors.end())
      return &*found;
  return nullptr;
}

void Checkpoint::checkScales(const std::string &module, const Entry &weight,
                             int64_t rows, int64_t cols,
                             const FormatSpec &format) const {
  const Entry *scales =
      find(module, {".weight_scale_inv", ".weight_scale", ".scales", ".scale"});
  if (format.weights.isQuantised() != (scales != nullptr))
    badInput(folder, ": the tensor ", quote(weight.first),
             scales ? " has scales" : " has no scales",
             ", but by the config it is ", format.name);
  if (weight.first.ends_with(".weight_packed") &&
      format.weights.coding == Coding::I4) {
    bool hasZeros = find(module, {".weight_zero_point"}) != nullptr;
    if (hasZeros != format.weights.hasZeroPoints)
      badInput(
          folder, ": the tensor ", quote(weight.first),
          hasZeros
              ? " has zero points, but by the config it is symmetric"
              : " has no zero points, but by the config it is not symmetric");
  }
  if (!scales || scales->second.type.empty())
    return;
  // One scale may serve a wider group than the format's, or the whole tensor.
  const Shape &shape = scales->second.shape;
  int64_t across = shape.size() < 2 ? 1 : shape.back();
  int64_t down = shape.empty() ? 1 : shape.front();
  if (weight.first.ends_with(".qweight"))
    std::swap(across, down);
  Shape wanted{format.weights.scaleRows(rows), format.weights.scaleCols(cols)};
  Scaling scaling = format.weights.scaling;
  bool repeats = scaling == Scaling::Row
                     ? across == 1 && down == 1
                     : scaling == Scaling::Group &&
                           format.weights.reach == 128 && down == rows &&
                           across > 0 && wanted[1] % across == 0;
  if (!repeats && Shape{down, across} != wanted)
    badInput(folder, ": the tensor ", quote(scales->first), " is ",
             formatShape(shape), ", but by the config its matrix is ",
             format.name, ", with ", formatShape(wanted), " scales");
}

void Checkpoint::checkMatrix(std::span<const std::string> names, int64_t rows,
                             int64_t cols, Format format) {
  const FormatSpec &spec = specOf(format);
  for (const std::string &module : names) {
    const Entry *weight =
        find(module, {".weight", ".weight_packed", ".qweight"});
    if (!weight)
      continue;
    const auto &[name, tensor] = *weight;
    int64_t perItem =
        packingOf(spec.weights.coding) * (tensor.type == "I32" ? 4 : 1);
    std::vector<Shape> shapes{{rows, divideUp(cols, perItem)}};
    // GPTQ packs columns and AWQ rows, and both transpose.
    if (name.ends_with(".qweight"))
      shapes = {{divideUp(cols, perItem), rows},
                {cols, divideUp(rows, perItem)}};
    if (!tensor.type.empty() &&
        (!isListed(tensor.type, typesOf(spec.weights.coding)) ||
         !std::ranges::count(shapes, tensor.shape)))
      badInput(folder, ": the tensor ", quote(name), " is ",
               printable(tensor.type, 20), ' ', formatShape(tensor.shape),
               ", but by the config it holds ", rows, " rows of ", cols, ' ',
               spec.name, " weights");
    return checkScales(module, *weight, rows, cols, spec);
  }
  for (const std::string &module : names)
    if (kinds.contains(withoutNumbers(module)))
      require({&module, 1});
  unseen.insert(withoutNumbers(names.front()));
}

void Checkpoint::checkStack(std::span<const std::string> names, int64_t experts,
                            int64_t rows, int64_t cols, Format format) {
  for (const std::string &module : names) {
    const Entry *stack = find(module, {"", "_blocks", ".weight"});
    if (!stack)
      continue;
    const auto &[name, tensor] = *stack;
    Coding coding = specOf(format).weights.coding;
    int64_t items = cols / packingOf(coding);
    // Families differ in the order of the axes, and MXFP4 has one for blocks.
    const std::vector<Shape> shapes{{experts, rows, items},
                                    {experts, items, rows},
                                    {experts, rows, items / 16, 16}};
    if (!tensor.type.empty() && (!isListed(tensor.type, typesOf(coding)) ||
                                 !std::ranges::count(shapes, tensor.shape)))
      badInput(folder, ": the tensor ", quote(name), " is ",
               printable(tensor.type, 20), ' ', formatShape(tensor.shape),
               ", but by the config it holds ", experts, " experts of ", rows,
               " rows of ", cols, ' ', nameOf(format), " weights");
    return;
  }
  unseen.insert(withoutNumbers(names.front()));
}

bool Checkpoint::checkShape(std::span<const std::string> names,
                            const Shape &shape) const {
  for (const std::string &module : names)
    if (const Entry *weight = find(module, {".weight"})) {
      const auto &[name, tensor] = *weight;
      if (!tensor.type.empty() && tensor.shape != shape)
        badInput(folder, ": the tensor ", quote(name), " is ",
                 formatShape(tensor.shape), ", but by the config it is ",
                 formatShape(shape));
      return true;
    }
  return false;
}

void Checkpoint::checkNorm(std::span<const std::string> names,
                           int64_t width) const {
  if (!checkShape(names, {width}) && hasNorms)
    require(names);
}

void Checkpoint::require(std::span<const std::string> names) const {
  for (const std::string &module : names)
    if (find(module, {".weight", ".weight_packed", ".qweight"}))
      return;
  badInput(folder, ": there is no tensor ", quote(names.front() + ".weight"),
           ", which the config calls for");
}

void Checkpoint::checkAbsent(std::span<const std::string> names,
                             std::string_view why) const {
  for (const std::string &module : names)
    if (auto next = tensors.lower_bound(module + '.');
        next != tensors.end() && next->first.starts_with(module + '.'))
      badInput(folder, ": there is a tensor ", quote(next->first),
               ", but by the config ", why);
}

bool Checkpoint::has(std::span<const std::string> names) const {
  return std::ranges::any_of(names, [&](const std::string &module) {
    return kinds.contains(withoutNumbers(module));
  });
}

} // namespace kernelgen

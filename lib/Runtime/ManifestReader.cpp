//===- ManifestReader.cpp - A manifest from JSON --------------------------===//
//
// The runtime trusts a manifest that has come through here: names resolve,
// counts are within their limits, and paths stay inside the bundle.
//
//===----------------------------------------------------------------------===//

#include "ManifestNames.h"

#include "kernelgen/Runtime/Device.h"
#include "kernelgen/Support/Json.h"

#include <cmath>
#include <regex>
#include <utility>

namespace kernelgen {
namespace {

constexpr size_t maxTargets = 64;
constexpr size_t maxKernels = 4096;
constexpr size_t maxPlans = 1024;
constexpr int64_t maxThreads = 1024;
constexpr int64_t maxTileRows = 4096;
constexpr int64_t maxSharedBytes = 1 << 20;
constexpr int64_t maxBoxExtent = 256;
constexpr int64_t maxPackedBytes = int64_t{1} << 56;

using NameSet = std::set<std::string>;

bool isFileName(const std::string &text) {
  static const std::regex pattern("[A-Za-z0-9_][A-Za-z0-9_.$+-]*");
  return text.size() <= 255 && std::regex_match(text, pattern);
}

void checkPath(const std::string &path, const JsonField &field) {
  size_t slash = path.find('/');
  if (slash == std::string::npos || !isFileName(path.substr(0, slash)) ||
      !isFileName(path.substr(slash + 1)))
    field.reject("names the file ", quote(path),
                 "; it must be FOLDER/FILE inside the bundle, in letters, "
                 "digits and _.$+-");
}

std::string readHash(const JsonField &field) {
  const std::string &hash = field.asString();
  if (hash.size() != 64 ||
      hash.find_first_not_of("0123456789abcdef") != std::string::npos)
    field.mustBe("64 lower-case hexadecimal digits");
  return hash;
}

/// Reads a name that is not yet in `names`, and adds it.
std::string declare(const JsonField &field, NameSet &names) {
  const std::string &name = field.asString();
  if (name.empty() || printable(name, 255) != name)
    field.mustBe("a name of 1 to 255 printable characters");
  if (!names.insert(name).second)
    field.reject("repeats the name ", quote(name));
  return name;
}

std::string refer(const JsonField &field, const NameSet &names) {
  if (!names.contains(field.asString()))
    field.mustBe("a declared name: ", commaList(names));
  return field.asString();
}

Expr readExpr(const JsonField &field) {
  const std::string &text = field.asString();
  try {
    return Expr::parse(text);
  } catch (const Error &error) {
    field.reject("is wrong ", error.what());
  }
}

/// Reads an array that may be empty only if `leastCount` is 0.
template <typename Read>
auto readAll(const JsonField &field, size_t leastCount, size_t maxCount,
             Read read) {
  std::vector<decltype(read(field))> items;
  for (const JsonField &element : field.elements(maxCount))
    items.push_back(read(element));
  if (items.size() < leastCount)
    field.reject("has ", items.size(), " elements; it needs ", leastCount);
  return items;
}

std::string readIfThere(const JsonField &field, std::string_view key) {
  std::optional<JsonField> member = field.find(key);
  return member ? member->asString() : "";
}

TensorSpec readTensor(const JsonField &field, NameSet &names) {
  TensorSpec tensor{declare(field["name"], names),
                    field["role"].asEnum(roleNames),
                    field["dtype"].asDataType(),
                    readAll(field["shape"], 0, maxRank, readExpr),
                    field["optional"].asBool(),
                    readIfThere(field, "with"),
                    readIfThere(field, "unless"),
                    field["strided"].asBool(),
                    field["alignment"].asInteger(1, maxAlignment)};
  if (!tensor.with.empty() && !tensor.optional)
    field["with"].reject("needs the tensor to be optional");
  if (!tensor.unless.empty() &&
      (tensor.optional || tensor.strided || tensor.role != TensorRole::Input))
    field["unless"].reject(
        "needs an input that is neither optional nor strided");
  if (maxAlignment % tensor.alignment != 0)
    field["alignment"].mustBe("a power of two");
  for (const JsonField &limit : field["max_strides"].elements(maxRank))
    tensor.maxStrides.push_back(limit.asInteger(0));
  if (!tensor.maxStrides.empty() &&
      (!tensor.strided || tensor.maxStrides.size() != tensor.shape.size()))
    field["max_strides"].mustBe(
        "empty, or a limit for each dimension of a strided tensor");
  tensor.inPlaceOf = readIfThere(field, "in_place_of");
  return tensor;
}

ScalarSpec readScalar(const JsonField &field, NameSet &names) {
  auto usual = static_cast<float>(field["default"].asNumber());
  if (!std::isfinite(usual))
    field["default"].mustBe("within the range of f32");
  return {declare(field["name"], names), usual,
          static_cast<float>(field["min"].asNumber())};
}

/// A tensor may depend only on one that the caller is free to leave out.
void checkPartners(const JsonField &list,
                   const std::vector<TensorSpec> &tensors) {
  NameSet free;
  for (const TensorSpec &tensor : tensors)
    if (tensor.optional && tensor.with.empty() &&
        tensor.role == TensorRole::Input)
      free.insert(tensor.name);
  for (const JsonField &field : list.elements(maxTensors))
    for (std::string_view key : {"with", "unless"})
      if (std::optional<JsonField> other = field.find(key);
          other && !free.contains(other->asString()))
        other->mustBe("an optional input that depends on no other");
}

/// Reads one target, and keeps the names that its fields may refer to.
class TargetReader {
public:
  TargetReader(const std::vector<TensorSpec> &tensors,
               const NameSet &scalarNames)
      : tensors(tensors), scalarNames(scalarNames) {
    for (const TensorSpec &tensor : tensors) {
      tensorNames.insert(tensor.name);
      if (tensor.optional)
        sizeNames.insert(tensor.presenceName());
    }
  }

  TargetSpec read(const JsonField &field, NameSet &archNames) {
    TargetSpec target{declare(field["arch"], archNames),
                      field["target_id"].asString()};
    if (target.targetId.substr(0, target.targetId.find(':')) != target.arch)
      field["target_id"].mustBe(target.arch, ", with or without features");
    target.sizes = readAll(field["sizes"], 0, maxSizes,
                           std::bind_front(&TargetReader::readSize, this));
    for (const TensorSpec &tensor : tensors)
      for (const Expr &extent : tensor.shape)
        for (const std::string &name : extent.names())
          if (!sizeNames.contains(name))
            field["sizes"].reject("lacks ", quote(name),
                                  ", which the shape of ", tensor.name,
                                  " uses");
    target.kernels = readAll(field["kernels"], 1, maxKernels,
                             std::bind_front(&TargetReader::readKernel, this));
    // Packing depends on none of a call's sizes, only on its tensor's strides.
    NameSet shapeNames = std::exchange(sizeNames, {});
    target.packings =
        readAll(field["packings"], 0, maxTensors,
                std::bind_front(&TargetReader::readPacking, this));
    sizeNames = std::move(shapeNames);
    for (const TensorSpec &tensor : tensors)
      declareLayoutNames(tensor, field["sizes"]);
    declareCallName(std::string(unitCountName), field["sizes"]);
    if (!target.packings.empty())
      declareCallName(std::string(packedName), field["sizes"]);
    target.plans = readAll(field["plans"], 1, maxPlans,
                           std::bind_front(&TargetReader::readPlan, this));
    return target;
  }

private:
  /// These come after the check of the shapes, which must not use them.
  void declareCallName(const std::string &name, const JsonField &sizes) {
    if (!sizeNames.insert(name).second)
      sizes.reject("has ", quote(name), ", which the runtime defines");
  }

  void declareLayoutNames(const TensorSpec &tensor, const JsonField &sizes) {
    for (const std::string &name : layoutNamesOf(tensor))
      declareCallName(name, sizes);
  }

  SizeSpec readSize(const JsonField &field) {
    SizeSpec size{declare(field["name"], sizeNames), field["max"].asInteger(0)};
    auto binds = [&](const TensorSpec &tensor) {
      return std::ranges::count(tensor.shape, std::optional(size.name),
                                &Expr::asName) > 0;
    };
    if (std::ranges::none_of(tensors, binds))
      field["name"].mustBe("a whole dimension of some tensor");
    return size;
  }

  KernelSpec readKernel(const JsonField &field) {
    KernelSpec kernel{
        declare(field["name"], kernelNames),
        field["file"].asString(),
        readHash(field["sha256"]),
        static_cast<uint32_t>(field["threads"].asInteger(1, maxThreads)),
        field["tile"].asString(),
        field["schedule"].asString(),
        static_cast<uint32_t>(
            field["dynamic_shared_bytes"].asInteger(0, maxSharedBytes)),
        field["awaits_previous"].asBool()};
    checkPath(kernel.file, field["file"]);
    if (std::optional<JsonField> cubin = field.find("cubin")) {
      kernel.cubin = (*cubin)["file"].asString();
      kernel.cubinSha256 = readHash((*cubin)["sha256"]);
      checkPath(kernel.cubin, (*cubin)["file"]);
    }
    return kernel;
  }

  Packing readPacking(const JsonField &field) {
    std::string name = refer(field["tensor"], tensorNames);
    const TensorSpec &tensor =
        *std::ranges::find(tensors, name, &TensorSpec::name);
    if (tensor.role != TensorRole::Input || tensor.optional ||
        !tensor.unless.empty() ||
        !std::ranges::all_of(tensor.shape, [](const Expr &extent) {
          return extent.asConstant() > 0;
        }))
      field["tensor"].mustBe(
          "an input of constant shape that every call gives");
    std::vector<std::string> strides = layoutNamesOf(tensor);
    sizeNames = NameSet(strides.begin(), strides.end());
    NameSet arrangements;
    Packing packing{declare(field["tensor"], packedNames),
                    declare(field["arrangement"], arrangements),
                    field["bytes"].asInteger(1, maxPackedBytes),
                    field["slices"].asInteger(1), readLaunch(field["launch"])};
    if (packing.slices > 1 &&
        (tensor.shape.empty() ||
         tensor.shape[0].asConstant() != packing.slices ||
         packing.launch.grid[2].asConstant() != packing.slices ||
         packing.bytes % packing.slices != 0))
      field["slices"].mustBe(
          "1, or the first extent of the tensor and the last of the grid");
    for (const Argument &argument : packing.launch.arguments)
      if (!argument.name.empty() && argument.name != name)
        field["launch"].reject("uses ", quote(argument.name),
                               "; it may use only ", quote(name));
    return packing;
  }

  Plan readPlan(const JsonField &field) {
    regionNames.clear();
    Plan plan{declare(field["name"], planNames),
              readSizeExpr(field["when"]),
              field["reason"].asString(),
              field["tile_rows"].asInteger(0, maxTileRows),
              readAll(field["workspace"], 0, maxRegions,
                      std::bind_front(&TargetReader::readRegion, this)),
              readAll(field["launches"], 1, maxLaunches,
                      std::bind_front(&TargetReader::readLaunch, this)),
              field["packed"].asBool()};
    if (plan.packed && packedNames.empty())
      field["packed"].mustBe("false, since the target packs nothing");
    for (const Launch &launch : plan.launches)
      if (std::ranges::count(launch.arguments, Argument::Kind::Packed,
                             &Argument::kind))
        field["launches"].reject("has a packed argument; only a packing can");
    return plan;
  }

  WorkspaceRegion readRegion(const JsonField &field) {
    return {declare(field["name"], regionNames), readSizeExpr(field["bytes"])};
  }

  Launch readLaunch(const JsonField &field) const {
    std::vector<Expr> grid =
        readAll(field["grid"], 3, 3,
                std::bind_front(&TargetReader::readSizeExpr, this));
    Launch launch{refer(field["kernel"], kernelNames),
                  {grid[0], grid[1], grid[2]},
                  readAll(field["arguments"], 0, maxArguments,
                          std::bind_front(&TargetReader::readArgument, this))};
    size_t maps = std::ranges::count_if(
        launch.arguments, [](const Argument &each) { return !!each.map; });
    if (maps > maxTensorMaps)
      field["arguments"].reject("has ", maps, " maps; at most ", maxTensorMaps,
                                " are allowed");
    return launch;
  }

  Argument readArgument(const JsonField &field) const {
    auto members = field.members();
    std::erase_if(members, [](auto &member) { return member.first == "map"; });
    std::optional<Argument::Kind> kind;
    if (members.size() == 1)
      kind = argumentKindNames.parse(members.front().first);
    if (!kind)
      field.mustBe("an object with one key out of ",
                   commaList(argumentKindNames.names));
    const JsonField &value = members.front().second;
    std::optional<TensorMapSpec> map;
    if (std::optional<JsonField> mapField = field.find("map"))
      map = readMap(*mapField);
    if (kind == Argument::Kind::Tensor || kind == Argument::Kind::Packed)
      return {*kind, refer(value, tensorNames), 0, map};
    if (kind == Argument::Kind::Workspace)
      return {*kind, refer(value, regionNames), 0, map};
    if (map)
      field.reject("has a map; only a tensor or a region can have one");
    if (kind == Argument::Kind::Scalar)
      return {*kind, refer(value, scalarNames)};
    return {*kind, "", readSizeExpr(value)};
  }

  TensorMapSpec readMap(const JsonField &field) const {
    auto read = std::bind_front(&TargetReader::readSizeExpr, this);
    TensorMapSpec map{field["element_bytes"].asInteger(1, 8),
                      readAll(field["extents"], 1, TensorMap::maxRank, read)};
    size_t rank = map.extents.size();
    map.strides = readAll(field["strides"], rank - 1, rank - 1, read);
    map.box = readAll(field["box"], rank, rank, [](const JsonField &extent) {
      return extent.asInteger(1, maxBoxExtent);
    });
    map.swizzleBytes = field["swizzle_bytes"].asInteger(0, 128);
    if (8 % map.elementBytes != 0)
      field["element_bytes"].mustBe("1, 2, 4 or 8");
    if (map.swizzleBytes % 32 != 0 || map.swizzleBytes == 96)
      field["swizzle_bytes"].mustBe("0, 32, 64 or 128");
    return map;
  }

  Expr readSizeExpr(const JsonField &field) const {
    Expr expr = readExpr(field);
    for (const std::string &name : expr.names())
      if (!sizeNames.contains(name))
        field.reject("uses ", quote(name),
                     "; the sizes are: ", commaList(sizeNames));
    return expr;
  }

  const std::vector<TensorSpec> &tensors;
  const NameSet &scalarNames;
  NameSet tensorNames, sizeNames, kernelNames, planNames, regionNames,
      packedNames;
};

} // namespace

Manifest manifestFromJson(std::string_view text, const std::string &source) {
  JsonField root = JsonField::parse(text, source);
  if (root["format"].asString() != bundleFormat)
    root["format"].mustBe(bundleFormat);
  if (root["version"].asInteger() != bundleFormatVersion)
    root["version"].mustBe(bundleFormatVersion,
                           " for this release of kernel-gen");

  Manifest manifest{root["generator"].asString()};
  if (std::optional<JsonField> problem = root.find("problem"))
    manifest.problem = problem->str();
  NameSet tensorNames;
  manifest.tensors =
      readAll(root["tensors"], 0, maxTensors, [&](const JsonField &field) {
        return readTensor(field, tensorNames);
      });
  checkPartners(root["tensors"], manifest.tensors);
  size_t strided =
      std::ranges::count_if(manifest.tensors, &TensorSpec::strided);
  if (strided > maxStridedTensors)
    root["tensors"].reject("has ", strided, " strided tensors; at most ",
                           maxStridedTensors, " are allowed");
  NameSet scalarNames, archNames;
  if (std::optional<JsonField> scalars = root.find("scalars"))
    manifest.scalars =
        readAll(*scalars, 0, maxScalars, [&](const JsonField &field) {
          return readScalar(field, scalarNames);
        });
  manifest.targets =
      readAll(root["targets"], 1, maxTargets, [&](const JsonField &field) {
        return TargetReader(manifest.tensors, scalarNames)
            .read(field, archNames);
      });
  for (const auto &[path, hash] : root["listings"].members()) {
    checkPath(path, root["listings"]);
    manifest.listings[path] = readHash(hash);
  }
  return manifest;
}

} // namespace kernelgen

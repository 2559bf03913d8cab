//===- Bundle.cpp - Reading a bundle --------------------------------------===//

#include "kernelgen/Runtime/Bundle.h"

#include "ManifestNames.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Hash.h"
#include "kernelgen/Support/Text.h"

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

constexpr uint64_t maxManifestBytes = 16 << 20;
constexpr uint64_t maxCodeObjectBytes = 64 << 20;

} // namespace

bool runsOn(std::string_view code, std::string_view device) {
  std::string offered = strCat(device, ':');
  std::istringstream parts{std::string(code)};
  std::string part;
  if (!std::getline(parts, part, ':') || !offered.starts_with(part + ':'))
    return false;
  while (std::getline(parts, part, ':'))
    if (offered.find(':' + part + ':') == std::string::npos)
      return false;
  return true;
}

Manifest readManifest(const fs::path &folder) {
  fs::path file = folder / manifestFileName;
  std::error_code error;
  if (!fs::is_directory(folder, error))
    badInput("'", folder.string(), "' is not a bundle: ",
             error ? error.message() : "it is not a folder");
  if (!fs::is_regular_file(file, error))
    badInput("'", folder.string(), "' is not a bundle: it has no ",
             manifestFileName);
  return manifestFromJson(readFile(file, maxManifestBytes), file.string());
}

Bundle Bundle::open(const fs::path &folder) {
  Bundle bundle;
  bundle.contents = readManifest(folder);
  auto load = [&](const std::string &name, const std::string &expectedHash) {
    fs::path file = folder / name;
    std::string bytes = readFile(file, maxCodeObjectBytes);
    if (std::string hash = sha256(bytes); hash != expectedHash)
      badInput("'", file.string(),
               "' has changed since it was built: its SHA-256 is ", hash,
               " and the manifest says ", expectedHash);
    bundle.codeObjects[name] = std::move(bytes);
  };
  for (const TargetSpec &target : bundle.contents.targets) {
    for (const KernelSpec &kernel : target.kernels) {
      load(kernel.file, kernel.sha256);
      if (!kernel.cubin.empty())
        load(kernel.cubin, kernel.cubinSha256);
    }
  }
  return bundle;
}

const TargetSpec &Bundle::target(std::string_view name) const {
  const std::vector<TargetSpec> &targets = contents.targets;
  if (name.empty() && targets.size() == 1)
    return targets.front();
  for (const TargetSpec &target : targets)
    if (name == target.arch || runsOn(target.targetId, name))
      return target;
  std::string held = commaList(targets, &TargetSpec::targetId);
  if (name.empty())
    badInput("the bundle has several targets; choose one with --arch: ", held);
  badInput("the bundle has no code for ", quote(name), "; it has ", held);
}

std::span<const std::byte> Bundle::codeObject(const KernelSpec &kernel) const {
  return asBytes(codeObjects.at(kernel.file));
}

KernelImage Bundle::image(const KernelSpec &kernel) const {
  KernelImage image{kernel.name, codeObject(kernel)};
  if (!kernel.cubin.empty())
    image.cubin = asBytes(codeObjects.at(kernel.cubin));
  image.dynamicSharedBytes = kernel.dynamicSharedBytes;
  image.awaitsPrevious = kernel.awaitsPrevious;
  return image;
}

} // namespace kernelgen

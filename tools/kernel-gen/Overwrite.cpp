//===- Overwrite.cpp - Keeping outputs off a command's inputs -------------===//

#include "Overwrite.h"

#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Hash.h"

namespace fs = std::filesystem;

namespace kernelgen {

void checkOutputs(const fs::path &outputs,
                  const std::vector<fs::path> &inputs) {
  checkFileDestination(outputs);
  for (const fs::path &input : inputs)
    if (std::error_code ignored; fs::equivalent(outputs, input, ignored))
      badInput("--outputs '", outputs.string(), "' is the same file as '",
               input.string(),
               "', which this command reads; name another, so that it is kept");
}

std::vector<fs::path> bundleFiles(const Manifest &manifest,
                                  const fs::path &folder) {
  std::vector<fs::path> files{folder / "manifest.json"};
  for (const TargetSpec &target : manifest.targets)
    for (const KernelSpec &kernel : target.kernels)
      for (const std::string &file : {kernel.file, kernel.cubin})
        if (!file.empty())
          files.push_back(folder / file);
  return files;
}

void checkSource(const fs::path &source, const fs::path &folder) {
  std::error_code ignored;
  if (!fs::exists(folder / "manifest.json", ignored))
    return;
  Manifest manifest = readManifest(folder);
  for (const auto &[listing, hash] : manifest.listings)
    if (fs::equivalent(source, folder / listing, ignored) &&
        sha256(asText(MappedFile(source).bytes())) == hash)
      badInput("'", source.string(), "' is a listing of the bundle in '",
               folder.string(),
               "', which this build would remove; choose another folder");
}

} // namespace kernelgen

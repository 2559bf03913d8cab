//===- Overwrite.h - Keeping outputs off a command's inputs -----*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_KERNEL_GEN_OVERWRITE_H
#define KERNELGEN_TOOLS_KERNEL_GEN_OVERWRITE_H

#include <filesystem>
#include <vector>

namespace kernelgen {

struct Manifest;

/// Refuses an --outputs that cannot be written, or that is one of `inputs` by
/// any name or link.
void checkOutputs(const std::filesystem::path &outputs,
                  const std::vector<std::filesystem::path> &inputs);

/// Those that opening the bundle in `folder` reads.
std::vector<std::filesystem::path>
bundleFiles(const Manifest &manifest, const std::filesystem::path &folder);

/// Refuses a source file that a new bundle in `folder` would remove.
void checkSource(const std::filesystem::path &source,
                 const std::filesystem::path &folder);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_KERNEL_GEN_OVERWRITE_H

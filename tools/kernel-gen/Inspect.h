//===- Inspect.h - The table of a bundle's variants -------------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_INSPECT_H
#define KERNELGEN_TOOLS_INSPECT_H

#include <filesystem>

namespace kernelgen {

/// Prints, for each target, the kernels of every plan and the sizes that each
/// plan serves: as one JSON object if `json`.
void inspectBundle(const std::filesystem::path &folder, bool json = false);

struct KernelSummary;
void warnOfHazards(const KernelSummary &kernel);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_INSPECT_H

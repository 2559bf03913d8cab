//===- ModelFolder.h - A model's bundles, all or nothing --------*- C++ -*-===//
//
// The index alone says which bundles are the model's. New ones arrive beside
// the old, one rename brings in the new index, and then the old ones leave. A
// bundle's name follows from its problem and its targets, so one that is
// replaced in place serves either index.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TOOLS_KERNEL_GEN_MODELFOLDER_H
#define KERNELGEN_TOOLS_KERNEL_GEN_MODELFOLDER_H

#include "kernelgen/Driver/Compile.h"

namespace kernelgen {

/// The value of an index's `format`.
inline constexpr std::string_view modelIndexFormat = "kernel-gen model";

std::string bundleNameOf(const Problem &problem, const CompileOptions &options);

/// Refuses a folder that is neither new, empty nor an earlier model's.
void checkModelDestination(const std::filesystem::path &folder);

/// `bundles` are by their names. Files of the user's are kept.
void writeModel(const std::map<std::string, CompiledBundle> &bundles,
                std::string_view index, const std::filesystem::path &folder);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_KERNEL_GEN_MODELFOLDER_H

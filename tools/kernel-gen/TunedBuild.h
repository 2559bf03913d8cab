//===- TunedBuild.h - Tuning, where it needs the compiler -------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_TUNEDBUILD_H
#define KERNELGEN_TOOLS_TUNEDBUILD_H

#include "Build.h"

namespace kernelgen {

/// Adds `tune NAME`, which searches for the problem that `compile` builds.
CLI::App &
addSearchCommand(CLI::App &tune, const std::string &name,
                 std::function<CompiledBundle(CompileOptions)> compile);

/// Adds --tuning-db and --tuning-units to a build.
void addTuningOptions(CLI::App &command, CompileOptions &options);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_TUNEDBUILD_H

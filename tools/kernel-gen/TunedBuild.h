//===- TunedBuild.h - Building with what tune has found ---------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_TUNEDBUILD_H
#define KERNELGEN_TOOLS_TUNEDBUILD_H

#include "Build.h"

namespace kernelgen {

/// Adds --tuning-db and --tuning-units to a build.
void addTuningOptions(CLI::App &command, CompileOptions &options);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_TUNEDBUILD_H

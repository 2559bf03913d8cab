//===- TuneSearch.h - Building the candidates of a search -------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_TUNESEARCH_H
#define KERNELGEN_TOOLS_TUNESEARCH_H

#include "Build.h"

namespace kernelgen {

/// Adds `tune NAME`, which searches for the problem that `compile` builds.
CLI::App &addSearchCommand(CLI::App &tune, const std::string &name,
                           std::function<Problem()> problem);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_TUNESEARCH_H

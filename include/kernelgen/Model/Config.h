//===- Config.h - A model's config.json as a problem ------------*- C++ -*-===//

#ifndef KERNELGEN_MODEL_CONFIG_H
#define KERNELGEN_MODEL_CONFIG_H

#include "kernelgen/Model/Problem.h"

#include <filesystem>

namespace kernelgen {

/// One rank's MoE layer, with each expert split over `tensorParallel` ranks.
/// `path` is a Hugging Face config.json, or the folder that holds it. The type
/// and the combine keep their defaults. A layer that differs from MoeProblem in
/// any way is refused, naming the field that says so.
MoeProblem readMoeConfig(const std::filesystem::path &path,
                         int64_t tensorParallel);

} // namespace kernelgen

#endif // KERNELGEN_MODEL_CONFIG_H

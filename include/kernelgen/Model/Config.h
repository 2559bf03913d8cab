//===- Config.h - A problem from a model's config ---------------*- C++ -*-===//

#ifndef KERNELGEN_MODEL_CONFIG_H
#define KERNELGEN_MODEL_CONFIG_H

#include "kernelgen/Operation/Problem.h"

#include <filesystem>

namespace kernelgen {

/// Which part of which model.
struct ModelSource {
  /// A Hugging Face config.json, or the folder that holds it.
  std::filesystem::path path;
  int64_t tensorParallel = 1;
  std::optional<int64_t> layer;
};

struct ModelProblem {
  Problem problem;
  /// What the user must know, a sentence or two each.
  std::vector<std::string> notes;
};

bool isReadFromModels(const Declaration &operation);

/// One rank's problem. What is `given` stands in place of the config, whose
/// keys for it are then not read.
ModelProblem readModel(const Declaration &operation, const ModelSource &source,
                       const Settings &given);

} // namespace kernelgen

#endif // KERNELGEN_MODEL_CONFIG_H

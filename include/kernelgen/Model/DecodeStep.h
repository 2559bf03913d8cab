//===- DecodeStep.h - The operations that a model needs ---------*- C++ -*-===//

#ifndef KERNELGEN_MODEL_DECODESTEP_H
#define KERNELGEN_MODEL_DECODESTEP_H

#include "kernelgen/Operation/Problem.h"

#include <filesystem>

namespace kernelgen {

struct DecodeOptions {
  /// A Hugging Face config.json, or the folder that holds it.
  std::filesystem::path path;
  int64_t tensorParallel = 1, pageSize = 16;
  /// As `--dtype` and `--kv-dtype` take them. Both default to the model's type.
  std::optional<std::string> type, cacheType;
  /// Each step is an operation of its own, as a server's layers call them.
  bool unfused = false;
  /// Ranks share out whole experts, and not each expert's width.
  bool expertParallel = false;
};

/// One rank's work for a batch of tokens.
struct DecodeStep {
  /// Layers ascend. What lies outside them all has none.
  struct Use {
    std::string role;
    /// Those of a layer whose rows a product joins, in order.
    std::vector<std::string> modules;
    std::vector<int64_t> layers;
  };
  struct Operation {
    Problem problem;
    std::vector<Use> uses;
  };
  struct Gap {
    std::string what;
    std::vector<int64_t> layers;
  };

  std::string modelType;
  int64_t layers = 0;
  /// No two have the same problem.
  std::vector<Operation> operations;
  /// What the model needs, and no operation does.
  std::vector<Gap> missing;
  /// What the user must know, a sentence or two each.
  std::vector<std::string> notes;
};

/// Refuses a config that it would misread, and a folder whose tensors disagree
/// with its config.
DecodeStep readDecodeStep(const DecodeOptions &options);

} // namespace kernelgen

#endif // KERNELGEN_MODEL_DECODESTEP_H

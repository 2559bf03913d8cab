//===- Config.h - A model's config.json as a problem ------------*- C++ -*-===//

#ifndef KERNELGEN_MODEL_CONFIG_H
#define KERNELGEN_MODEL_CONFIG_H

#include "kernelgen/Model/Problem.h"

#include <filesystem>
#include <vector>

namespace kernelgen {

/// What the user says in place of the config.
struct MoeOverrides {
  std::optional<Format> format;
  std::optional<int64_t> sharedExperts;
};

struct MoeModel {
  /// The type, the combine and the local experts keep their defaults.
  MoeProblem problem;
  /// What whoever shards the weights must know, a sentence or two each.
  std::vector<std::string> notes;
};

/// One rank's MoE layer, with each expert split over `tensorParallel` ranks.
/// `path` is a Hugging Face config.json, or the folder that holds it. A layer
/// that differs from MoeProblem in any way is refused, naming the field that
/// says so.
MoeModel readMoeConfig(const std::filesystem::path &path,
                       int64_t tensorParallel,
                       const MoeOverrides &overrides = {});

struct AttentionLayer {
  /// It is causal. The type, `packed` and `lse` keep their defaults.
  AttentionProblem problem;
  /// Unless 0, a query sees only the keys in its own run of this many.
  int64_t chunk = 0;
  /// The first layer whose attention is not this one's.
  std::optional<int64_t> differentLayer;
};

/// One rank's attention in a layer, with the heads split over `tensorParallel`
/// ranks. Where there are more ranks than KV heads, each holds a copy of one.
AttentionLayer readAttentionConfig(const std::filesystem::path &path,
                                   int64_t tensorParallel, int64_t layer);

} // namespace kernelgen

#endif // KERNELGEN_MODEL_CONFIG_H

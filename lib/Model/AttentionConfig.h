//===- AttentionConfig.h - A model's attention ------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_ATTENTIONCONFIG_H
#define KERNELGEN_LIB_MODEL_ATTENTIONCONFIG_H

#include "Operations/Attention/Operation.h"

#include <filesystem>

namespace kernelgen {

struct AttentionOverrides {
  std::optional<DataType> type;
  std::optional<bool> causal;
  std::optional<int64_t> window;
  std::optional<double> scale;
  /// Without it, the first.
  std::optional<int64_t> layer;
};

struct AttentionModel {
  /// `varlen` and `lse` keep their defaults.
  AttentionProblem problem;
  /// These say where the problem is not all that the model needs.
  std::vector<std::string> notes;
};

/// One rank's attention in a layer, with the heads split over `tensorParallel`
/// ranks. Where there are more ranks than KV heads, each holds a copy of one.
AttentionModel readAttentionConfig(const std::filesystem::path &path,
                                   int64_t tensorParallel,
                                   const AttentionOverrides &overrides = {});

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_ATTENTIONCONFIG_H

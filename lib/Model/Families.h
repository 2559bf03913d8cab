//===- Families.h - What each model_type implies ----------------*- C++ -*-===//
//
// A config does not say everything about its layers: biases, sinks or a shared
// expert may follow from the model type alone. So only known types are built,
// and each is a row that says how it differs from the usual values in Keys.cpp.
// The readers go by keys, and name no family.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_MODEL_FAMILIES_H
#define KERNELGEN_LIB_MODEL_FAMILIES_H

#include <array>
#include <span>
#include <string_view>

namespace kernelgen {

/// What a checkpoint calls the modules of a layer's experts.
struct ExpertNames {
  std::string_view block = "mlp", shared = "shared_experts";
  std::array<std::string_view, 3> matrices{"gate_proj", "up_proj", "down_proj"};
  /// Unless empty, what Transformers calls the block once it has loaded it.
  std::string_view loadedBlock;
};

struct Family {
  std::string_view modelType;
  /// A JSON object of the keys that a config may set, with the defaults of
  /// Transformers' class for it.
  std::string_view defaults;
  /// A JSON object of what the model's code does whatever its config says. A
  /// config may only repeat these.
  std::string_view fixed = "{}";
  /// Keys, with spaces between them, that have no bearing in this family.
  std::string_view unused;

  // No key states these.
  ExpertNames names;
  bool expertBiases = false, interleaved = false, weightOnInput = false;
  bool sinks = false, sparseAttention = false;
};

std::span<const Family> allFamilies();

/// The model_type of a multimodal model's text_config, where that states none.
/// It is empty if the outer type is not known.
std::string_view textTypeOf(std::string_view outerType);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_FAMILIES_H

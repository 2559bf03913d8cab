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

/// What a checkpoint calls a layer's modules.
struct ModuleNames {
  std::string_view experts = "mlp.experts", shared = "mlp.shared_experts";
  std::string_view router = "mlp.gate", mlp = "mlp", attention = "self_attn";
  /// An expert's gate, up and down.
  std::array<std::string_view, 3> matrices{"gate_proj", "up_proj", "down_proj"};
  /// Unless empty, what Transformers calls the experts once it has loaded them.
  std::string_view loadedExperts;
  /// What holds the layers.
  std::string_view root = "model";
};

/// What a family's code does, and no key states.
enum Trait : unsigned {
  /// A norm's factor is 1 + weight.
  UnitOffset = 1U << 0,
  /// The results of attention and of the MLP are normalised.
  OutputNorms = 1U << 1,
  NoInputNorms = 1U << 2,
  /// q and k are normalised: each head, or all heads as one row.
  HeadNorms = 1U << 3,
  RowNorms = 1U << 4,
  ValueNorm = 1U << 5,
  /// Rotary pairs are neighbours.
  PairedRope = 1U << 6,
  NoRope = 1U << 7,
  Sinks = 1U << 8,
  /// q_proj also gives a gate for each column of attention's result.
  QueryGate = 1U << 9,
  /// g_proj gives a gate for each head.
  HeadGate = 1U << 10,
  /// Whatever the pattern of windows, that layer has none.
  FullFirstLayer = 1U << 11,
  FullLastLayer = 1U << 12,
  /// The checkpoint holds these matrices as one.
  JoinedQkv = 1U << 13,
  JoinedGateUp = 1U << 14,
  JoinedDeltaInputs = 1U << 15,
  /// "gelu" stands for its tanh form.
  TanhGelu = 1U << 16,
  Ungated = 1U << 17,
  /// gpt-oss's biases, interleaved rows and activation.
  OssExperts = 1U << 18,
  WeightOnInput = 1U << 19,
  SharedGate = 1U << 20,
  /// Gemma 4's experts, beside a dense MLP and with norms of their own.
  ParallelExperts = 1U << 21,
  /// A learned number multiplies each layer's result.
  LayerScalar = 1U << 22,
  /// A wrapper names it model.language_model, not language_model.model.
  InnerLanguageModel = 1U << 23,
  /// If any layer has a window, only those turn q and k.
  RopeInWindows = 1U << 24,
  /// Each head of q and k is normalised once it has turned.
  NormsAfterRope = 1U << 25,
  /// Far along a sequence, q grows with the logarithm of its position.
  PositionScale = 1U << 26,
};

/// What mixes the tokens in a `linear_attention` layer.
enum class Recurrence { None, GatedDelta, KimiDelta, Mamba2 };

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
  /// A JSON object that gives the usual name of each key with one of its own.
  std::string_view spellings = "{}";
  ModuleNames names;
  unsigned traits = 0;
  Recurrence recurrence = Recurrence::None;

  bool has(Trait trait) const { return (traits & trait) != 0; }
  bool declares(std::string_view key) const;
};

std::span<const Family> allFamilies();

/// The model_type of a multimodal model's text_config, where that states none.
/// It is empty if the outer type is not known.
std::string_view textTypeOf(std::string_view outerType);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_FAMILIES_H

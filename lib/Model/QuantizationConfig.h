//===- QuantizationConfig.h - A model's quantisation as a format *- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_QUANTIZATIONCONFIG_H
#define KERNELGEN_LIB_MODEL_QUANTIZATIONCONFIG_H

#include "ConfigFile.h"
#include "Operations/Moe/Operation.h"

namespace kernelgen {

/// Every name by which a list may know a module of a layer, or without a layer
/// one beside them. The first is the likeliest in a checkpoint.
std::vector<std::string> namesOf(const ConfigFile &config,
                                 std::optional<int64_t> layer,
                                 std::string_view module);

/// Quantisers pass some modules over unless they are told not to.
enum class LinearKind { Usual, Router, Head, NeverQuantised };

struct Storage {
  Format format = Format::Plain;
  /// The key by which its columns are permuted, if they are.
  std::optional<JsonField> permutation;
};

/// How a model is quantised, by its config and any quantiser's file beside it.
class Quantization {
public:
  explicit Quantization(const ConfigFile &config);
  ~Quantization();

  /// The one format that the routed and shared experts of `moe` have in all of
  /// `layers`.
  Format ofExperts(const MoeProblem &moe, std::span<const int64_t> layers);
  Storage ofLinear(std::span<const std::string> names, LinearKind kind);
  /// Whether the checkpoint has scales for a quantised cache.
  bool coversCache() const;

  class Judge;

private:
  const ConfigFile &config;
  std::vector<std::unique_ptr<Judge>> judges;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_QUANTIZATIONCONFIG_H

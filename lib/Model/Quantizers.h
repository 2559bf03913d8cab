//===- Quantizers.h - What each quantiser writes in a config ----*- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_QUANTIZERS_H
#define KERNELGEN_LIB_MODEL_QUANTIZERS_H

#include "ModulePatterns.h"
#include "kernelgen/Operation/Format.h"

namespace kernelgen {

struct Quantizer {
  /// Its `quant_method`.
  std::string_view method;
  /// The keys, with spaces between them, that list the modules it left plain.
  std::string_view skipLists;
  Syntax syntax;
  /// A group is one way to quantise. It holds for the modules that its
  /// `targets` name, or without those for all.
  std::vector<JsonField> (*listGroups)(const JsonField &settings);
  /// Refuses a group that is no format of ours.
  Format (*readGroup)(const JsonField &group);
  /// Unless empty, the key of an object with more groups, which come first.
  /// Each one's key names its modules, and may have a shell's wildcards.
  std::string_view namedGroups;
};

/// `settings` is a `quantization_config`, or the like.
const Quantizer &quantizerOf(const JsonField &settings);

/// The key by which a group's columns are permuted, if they are.
std::optional<JsonField> findPermutation(const JsonField &group);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_QUANTIZERS_H

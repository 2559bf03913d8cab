//===- Keys.h - The keys of a config, and what they bear on -----*- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_KEYS_H
#define KERNELGEN_LIB_MODEL_KEYS_H

#include "Families.h"

#include <span>
#include <string_view>

namespace kernelgen {

/// The keys that bear on one kind of layer. They do not hinder building
/// another.
struct LayerKeys {
  /// A JSON object of the keys that any family may set, with their defaults.
  std::string_view common;
  /// A JSON object of the keys that only some families have, or none that we
  /// know, each with the value that holds in the others.
  std::string_view particular;
  /// An unknown key is taken to bear on this layer if one of its words starts
  /// with one of these.
  std::string_view stems;
  bool (*isBuiltFor)(const Family &family);
  /// Ends a refusal.
  std::string_view advice;
};

extern const LayerKeys moeKeys, attentionKeys;
/// Those of all else in a decoder: norms, rotary positions and dense layers.
extern const LayerKeys decoderKeys;
std::span<const LayerKeys *const> allLayerKeys();

/// The name that the tables use for a key which families spell differently.
std::string_view usualSpelling(std::string_view key);

/// Whether it is known to change none of the layers that we build.
bool hasNoBearing(std::string_view key);

/// Whether it is a word of the list, which has white space between its words.
bool isListed(std::string_view word, std::string_view list);

/// Whether any word of the key starts with one of the listed stems.
bool hasStem(std::string_view key, std::string_view stems);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_KEYS_H

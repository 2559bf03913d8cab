//===- ConfigFile.h - A model's config.json, key by key ---------*- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_CONFIGFILE_H
#define KERNELGEN_LIB_MODEL_CONFIGFILE_H

#include "Keys.h"
#include "kernelgen/Operation/Problem.h"
#include "kernelgen/Support/Json.h"

#include <filesystem>
#include <map>

namespace kernelgen {

inline constexpr int64_t maxLayers = 4096;

/// Reads JSON as Python writes it. Infinity and NaN become strings, so a key
/// that must be a number refuses them.
JsonField readPythonJson(const std::filesystem::path &file);

/// Whether it is null, or an array or object with nothing in it.
bool isEmpty(const JsonField &field);

/// Whether the list of numbers has that one.
bool listsLayer(const JsonField &list, int64_t layer);

/// A language model's keys, completed by its family's row.
class ConfigFile {
public:
  /// `path` is the file or its folder. Refuses a family that is not known.
  /// `keys` are those of the layer that is wanted.
  ConfigFile(const std::filesystem::path &path, const LayerKeys &keys);

  const std::filesystem::path &path() const { return file; }
  const Family &family() const { return *row; }
  /// Multimodal models nest the language model.
  bool isNested() const { return root.find("text_config").has_value(); }

  /// Refuses each key that could change the layer in a way that no reader will
  /// see. Returns a note on the unknown keys that remain, if there are any.
  std::vector<std::string> checkKeys() const;

  /// The config's value, or the family's if it has none. A null is a value of
  /// its own: it does not bring the default back.
  JsonField operator[](std::string_view key) const;
  /// The same, unless that is null.
  std::optional<JsonField> find(std::string_view key) const;

  /// Whether the family's row has a default for the key.
  bool declares(std::string_view key) const { return defaults.contains(key); }

  /// The value of such a key, unless it is null. Other families have none.
  std::optional<JsonField> findOwn(std::string_view key) const {
    return declares(key) ? find(key) : std::nullopt;
  }
  /// Whether such a key is true.
  bool isOn(std::string_view key) const;

  /// The values that the file itself gives to a key of the whole model, the
  /// outermost first.
  std::vector<JsonField> everywhere(std::string_view key) const;

  /// The type that the model's tensors have, unless they are quantised.
  DataType readType() const;

  /// Refuses a problem that is not allowed, and names the file.
  void check(const Problem &problem) const;

  /// Refuses a layer that the model does not have.
  int64_t countLayers(std::optional<int64_t> wanted) const;

  /// The layer's entry in a list, unless the list is absent or empty.
  std::optional<JsonField> entryOf(std::string_view key, int64_t layer) const;

  /// Where each layer is one block alone, their letters: M for Mamba, * for
  /// attention, E for experts and - for an MLP. It is empty in other families.
  const std::string &blocks() const { return blockLetters; }

private:
  using Fields = std::map<std::string, JsonField, std::less<>>;

  void checkUnknown(const std::string &key, const JsonField &field) const;

  std::filesystem::path file;
  const LayerKeys &keys;
  JsonField root, text;
  const Family *row;
  /// `implied` holds what a config cannot change, and `common` what it can in
  /// any family.
  Fields given, defaults, implied, common;
  std::string blockLetters;
};

/// Refuses fewer ranks than one.
void checkRanks(int64_t tensorParallel);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_CONFIGFILE_H

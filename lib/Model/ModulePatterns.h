//===- ModulePatterns.h - Lists that name a model's modules -----*- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_MODULEPATTERNS_H
#define KERNELGEN_LIB_MODEL_MODULEPATTERNS_H

#include "kernelgen/Support/Json.h"

#include <map>
#include <span>

namespace kernelgen {

enum class Syntax {
  /// A whole name, a class, or "re:" and an expression for a name's start.
  CompressedTensors,
  /// A name's first or last parts, or an expression for its first parts.
  Transformers,
  /// The same, with a shell's wildcards in place of expressions.
  Shell
};

class ModulePatterns {
public:
  explicit ModulePatterns(Syntax syntax);
  ~ModulePatterns();

  void add(const JsonField &pattern);

  /// The pattern that names a module, if any. Whole names come first, then
  /// expressions in the order of their text, then classes. `names` starts with
  /// the module's name in the checkpoint; loaders know it by the others.
  const JsonField *match(std::span<const std::string> names);

  /// If not, experts whose numbers are equally long match alike.
  bool mayTellExpertsApart() const { return spellsNumbers; }

private:
  class Expression;

  const JsonField *matchLiteral(std::string_view name) const;

  Syntax syntax;
  /// A list may name every module of a model.
  std::map<std::string, JsonField, std::less<>> literals;
  std::map<std::string, std::unique_ptr<Expression>> expressions;
  std::optional<JsonField> byClass;
  bool spellsNumbers = false;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_MODULEPATTERNS_H

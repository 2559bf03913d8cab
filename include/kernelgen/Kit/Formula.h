//===- Formula.h - Recorded arithmetic, on the builder ----------*- C++ -*-===//

#ifndef KERNELGEN_KIT_FORMULA_H
#define KERNELGEN_KIT_FORMULA_H

#include "kernelgen/Builder/KernelBuilder.h"
#include "kernelgen/Operation/Recording.h"

namespace kernelgen {

/// A number or tile, or a Python literal, which has no type until it meets one.
struct Element {
  Val val;
  std::optional<std::variant<int64_t, double>> literal;

  Element(Val val = {}) : val(val) {}
  /// Of the ops "int", "float" and "bool", and else none.
  static std::optional<Element> ofLiteral(KernelBuilder &k,
                                          const recorded::Statement &statement);
  static Element ofInteger(int64_t number);

  /// A literal's is i32 or f32.
  mlir::Type type(KernelBuilder &k) const;
  /// A literal takes that type, and throws if it cannot. Others stay as they
  /// are.
  Val typed(KernelBuilder &k, mlir::Type type) const;
  Val typed(KernelBuilder &k) const { return typed(k, type(k)); }
};

/// As the language spells it.
std::string spell(mlir::Type element);

/// Has the ops that follow name that line, even those that the kit makes.
void locateAt(KernelBuilder &k, const recorded::Line &line);

/// One op on elements, with Python's meaning. The tiles among its operands have
/// one layout. Division is cheaper where they are known `notNegative`.
Val compute(KernelBuilder &k, const recorded::Statement &statement,
            llvm::ArrayRef<Element> operands, bool notNegative = false);

/// The formula's result, as a tile of f32 or of conditions. Its arguments are
/// numbers, or rows, columns or tiles of that layout.
Val apply(KernelBuilder &k, const std::string &formula, const Vals &arguments,
          const Layout &layout, bool isCondition = false);

} // namespace kernelgen

#endif // KERNELGEN_KIT_FORMULA_H

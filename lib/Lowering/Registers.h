//===- Registers.h - One thread's part of a tile ----------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_LOWERING_REGISTERS_H
#define KERNELGEN_LIB_LOWERING_REGISTERS_H

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace kernelgen {

/// A list of numbers, each a scalar or an element of a vector. Keeping them
/// where they were produced makes renaming free, and lets a vector that one
/// instruction yields reach the next whole.
class Registers {
public:
  Registers() = default;
  /// Each value is one register, or a vector of consecutive ones.
  explicit Registers(mlir::ValueRange values);
  /// `count` registers that are yet to be set.
  static Registers unset(size_t count);

  size_t size() const { return elements.size(); }
  void set(llvm::ArrayRef<unsigned> indices, mlir::Value value);
  void set(llvm::ArrayRef<unsigned> indices, const Registers &values);

  /// Those registers, in that order.
  Registers pick(llvm::ArrayRef<unsigned> indices) const;
  Registers slice(size_t first, size_t count) const;

  /// All registers as one vector, or as a scalar if there is one.
  mlir::Value pack(mlir::ImplicitLocOpBuilder &builder) const;
  /// The same for bytes, as i32s. A last one that is not full ends in zeros.
  mlir::Value packWords(mlir::ImplicitLocOpBuilder &builder) const;
  mlir::Value at(mlir::ImplicitLocOpBuilder &builder, unsigned index) const {
    return slice(index, 1).pack(builder);
  }

  /// Equal for lists that are known to hold the same numbers.
  using Identity = std::vector<std::pair<const void *, unsigned>>;
  Identity identity() const;

private:
  struct Element {
    mlir::Value source;
    unsigned position = 0;
  };
  llvm::SmallVector<Element, 1> elements;
};

/// A vector of `width` elements, or the element itself.
mlir::Type packedType(mlir::Type element, size_t width);

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_REGISTERS_H

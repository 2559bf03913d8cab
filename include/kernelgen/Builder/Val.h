//===- Val.h - Numbers and tiles with C++ operators -------------*- C++ -*-===//

#ifndef KERNELGEN_BUILDER_VAL_H
#define KERNELGEN_BUILDER_VAL_H

#include "kernelgen/Dialect/Dialect.h"

#include "mlir/IR/Builders.h"

#include <concepts>

namespace kernelgen {

/// A number or a tile of the kernel that is being built, or a C++ literal.
///
/// Operators add ops to the kernel. A literal takes the other operand's type,
/// and a number, row or column broadcasts to the other operand's tile. Integers
/// compare as signed, but `/`, `%` and `>>` are for operands that are not
/// negative.
class Val {
public:
  Val() = default;
  Val(mlir::ImplicitLocOpBuilder &builder, mlir::Value value)
      : builder(&builder), ir(value) {}
  Val(std::integral auto number) : literal(static_cast<int64_t>(number)) {}
  Val(double number) : literal(number) {}

  /// Null for a literal.
  mlir::Value value() const { return ir; }
  /// As IR of that element type, converted if need be.
  mlir::Value as(mlir::ImplicitLocOpBuilder &at, mlir::Type element) const;

  bool isTile() const { return ir && kg::isTile(ir.getType()); }
  Layout layout() const { return kg::layoutOf(ir); }

  /// Converts each element. Floats round to nearest even, but towards zero when
  /// they become integers.
  Val to(DataType type) const;
  /// The same bits, as another type of their width.
  Val bitsAs(DataType type) const;
  /// The same for floats, but a NaN may become anything, which can be cheaper.
  Val roundNumbersTo(DataType type) const;
  Val broadcast(const Layout &layout) const;
  Val reshape(int64_t cols) const;
  Val transpose() const;
  /// The part of that shape that starts at `origin`.
  Val extract(Point origin, Point shape) const;
  Val convert(const Layout &layout) const;
  Val reduce(kg::Combiner combiner, Axis axis) const;
  Val sum(Axis axis) const { return reduce(kg::Combiner::Add, axis); }
  /// Leaves one element for each thread along the axis.
  Val reduceInThread(kg::Combiner combiner, Axis axis) const;
  Val runningSum(Axis axis) const;

  /// Multiplies each row by a factor that is usually 1.
  Val rescale(Val factors) const;
  /// Whether any element is true. The whole workgroup waits for the answer.
  Val any() const;
  /// Whether any of this wave's elements is; see kg.any.
  Val anyInWave() const;
  Val isFinite() const;
  /// For results that may as well be zero when they are subnormal.
  Val flushingExp2() const;
  /// Within one unit in the last place.
  Val reciprocal() const;
  Val abs() const;
  Val log2() const;
  /// The number of bits that an i32 needs.
  Val bitWidth() const;

  friend Val operator+(Val a, Val b);
  friend Val operator-(Val a, Val b);
  friend Val operator*(Val a, Val b);
  friend Val operator/(Val a, Val b);
  friend Val operator%(Val a, Val b);
  friend Val operator&(Val a, Val b);
  friend Val operator|(Val a, Val b);
  friend Val operator^(Val a, Val b);
  friend Val operator<<(Val a, Val b);
  friend Val operator>>(Val a, Val b);
  friend Val operator==(Val a, Val b);
  friend Val operator<(Val a, Val b);
  friend Val operator<=(Val a, Val b);
  friend Val operator>(Val a, Val b) { return b < a; }
  friend Val operator>=(Val a, Val b) { return b <= a; }
  /// 0 <= index < extent.
  friend Val inRange(Val index, Val extent);
  friend Val min(Val a, Val b);
  friend Val max(Val a, Val b);
  /// a * b + c, rounded once.
  friend Val fma(Val a, Val b, Val c);
  /// Two literals are f32, or i32 if both are integers.
  friend Val select(Val condition, Val a, Val b);

  friend Val roundUp(Val value, Val multiple) {
    return (value + (multiple - 1)) / multiple * multiple;
  }

private:
  /// Operands that were brought to one type.
  struct Unified;
  static Unified unify(llvm::ArrayRef<Val> operands);

  template <typename Op, typename... Args>
  Val make(Args &&...args) const {
    return {*builder, builder->createOrFold<Op>(std::forward<Args>(args)...)};
  }

  mlir::ImplicitLocOpBuilder *builder = nullptr;
  mlir::Value ir;
  std::variant<int64_t, double> literal;
};

} // namespace kernelgen

#endif // KERNELGEN_BUILDER_VAL_H

//===- Val.h - Numbers and tiles with C++ operators -------------*- C++ -*-===//

#ifndef KERNELGEN_BUILDER_VAL_H
#define KERNELGEN_BUILDER_VAL_H

#include "kernelgen/Dialect/Dialect.h"

#include "mlir/IR/Builders.h"

#include <concepts>
#include <source_location>
#include <variant>

namespace kernelgen {

/// As a default argument, the line that calls.
struct Where : std::source_location {
  Where(std::source_location line = std::source_location::current())
      : std::source_location(line) {}
};

/// Has the ops that a kernel's builder makes next, and so its errors, name that
/// line. Passes keep the locations of the ops that they rewrite.
void locate(mlir::ImplicitLocOpBuilder &builder, Where where);

struct Operand;

/// A number or a tile of the kernel that is being built, or a C++ literal.
///
/// Operators add ops to the kernel. A literal takes the other operand's type,
/// and a number, row or column broadcasts to the other operand's tile.
/// Otherwise a kernel's operands must have one type: nothing converts silently.
/// Integers compare as signed, but `/`, `%` and `>>` are for operands that are
/// not negative.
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
  /// As an i32 position or count, which a kernel must have narrowed itself.
  mlir::Value asIndex(mlir::ImplicitLocOpBuilder &at) const;

  bool isTile() const { return ir && kg::isTile(ir.getType()); }
  Layout layout() const { return kg::layoutOf(ir); }

  /// Converts each element. Floats round to nearest even, but towards zero when
  /// they become integers.
  Val to(DataType type) const;
  /// The same bits, as another type of their width.
  Val bitsAs(DataType type) const;
  /// The same for floats, but a NaN may become anything, which can be cheaper.
  Val roundNumbersTo(DataType type) const;
  /// The numbers that a tile of bytes stands for; see kg.unpack.
  Val unpack(Coding coding, DataType type) const;
  /// The element of a 1x1 tile of i32.
  Val number() const;
  Val broadcast(const Layout &layout, Where where = {}) const;
  Val reshape(int64_t cols, Where where = {}) const;
  Val transpose() const;
  /// The part of that shape that starts at `origin`.
  Val extract(Point origin, Point shape, Where where = {}) const;
  Val convert(const Layout &layout, Where where = {}) const;
  Val reduce(kg::Combiner combiner, Axis axis, Where where = {}) const;
  Val sum(Axis axis, Where where = {}) const {
    return reduce(kg::Combiner::Add, axis, where);
  }
  /// Leaves one element for each thread along the axis.
  Val reduceInThread(kg::Combiner combiner, Axis axis, Where where = {}) const;
  Val runningSum(Axis axis) const;

  /// Multiplies each row by a factor that is usually 1.
  Val rescale(Val factors, Where where = {}) const;
  /// Whether any element is true. The whole workgroup waits for the answer.
  Val any() const;
  /// Whether any of this wave's elements is; see kg.any.
  Val anyInWave() const;
  Val isFinite() const;
  /// For results that may as well be zero when they are subnormal.
  Val flushingExp2() const;
  /// Within one unit in the last place.
  Val reciprocal() const;
  /// 1 / sqrt(x).
  Val rsqrt() const;
  /// Of a tile of f32, to a few parts in a million.
  Val tanh() const;
  Val abs() const;
  Val log2() const;
  /// The number of bits that an i32 needs.
  Val bitWidth() const;

  friend Val operator+(Operand a, Operand b);
  friend Val operator-(Operand a, Operand b);
  friend Val operator*(Operand a, Operand b);
  friend Val operator/(Operand a, Operand b);
  friend Val operator%(Operand a, Operand b);
  friend Val operator&(Operand a, Operand b);
  friend Val operator|(Operand a, Operand b);
  friend Val operator^(Operand a, Operand b);
  friend Val operator<<(Operand a, Operand b);
  friend Val operator>>(Operand a, Operand b);
  friend Val operator==(Operand a, Operand b);
  friend Val operator<(Operand a, Operand b);
  friend Val operator<=(Operand a, Operand b);
  friend Val operator>(Operand a, Operand b);
  friend Val operator>=(Operand a, Operand b);
  /// 0 <= index < extent.
  friend Val inRange(Operand index, Operand extent);
  friend Val min(Operand a, Operand b);
  friend Val max(Operand a, Operand b);
  /// a * b + c, rounded once.
  friend Val fma(Operand a, Operand b, Operand c);
  /// Two literals are f32, or i32 if both are integers.
  friend Val select(Operand condition, Operand a, Operand b);

  friend Val roundUp(Val value, Val multiple);

private:
  friend Operand;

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

/// Operators can have no default arguments, so their operands bring the line.
struct Operand : Val {
  Operand(const Val &val, Where where = {}) : Val(val) {
    if (builder)
      locate(*builder, where);
  }
  Operand(std::integral auto number) : Val(number) {}
  Operand(double number) : Val(number) {}
};

} // namespace kernelgen

#endif // KERNELGEN_BUILDER_VAL_H

//===- Val.cpp - Numbers and tiles with C++ operators ---------------------===//

#include "kernelgen/Builder/Val.h"

#include "kernelgen/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;

namespace kernelgen {
namespace {

Type withElement(Type type, Type element) {
  return kg::isTile(type) ? kg::tileType(kg::layoutOf(type), element) : element;
}

int64_t elementCount(const Val &val) {
  return val.isTile() ? cast<ShapedType>(val.value().getType()).getNumElements()
                      : 0;
}

/// Only a KernelBuilder gives its builder a listener.
bool writesKernel(const ImplicitLocOpBuilder &builder) {
  return builder.getListener() != nullptr;
}

[[noreturn]] void refuseMixed(const ImplicitLocOpBuilder &builder, Type given,
                              Type wanted) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (auto line = builder.getLoc()->findInstanceOf<FileLineColLoc>())
    stream << line.getFilename().getValue() << ':' << line.getLine() << ": ";
  stream << "an operand is " << given << " where " << wanted
         << " is needed; convert it with to()";
  internalError(text);
}

} // namespace

void locate(ImplicitLocOpBuilder &builder, Where where) {
  if (!writesKernel(builder))
    return;
  // A line of the user's Python, which has no column, says more than ours.
  if (auto line = builder.getLoc()->findInstanceOf<FileLineColLoc>();
      line && line.getColumn() == 0)
    return;
  StringRef file = where.file_name();
  if (size_t folder = file.rfind("/lib/"); folder != StringRef::npos)
    file = file.drop_front(folder + 1);
  // The line that called the builder says more than the builder's own.
  if (!file.starts_with("lib/Builder/"))
    builder.setLoc(
        NameLoc::get(cast<NameLoc>(builder.getLoc()).getName(),
                     FileLineColLoc::get(builder.getContext(), file,
                                         where.line(), where.column())));
}

struct Val::Unified {
  SmallVector<Value, 3> values;
  Val first;
  bool isFloat = false;

  template <typename IntegerOp, typename FloatOp = IntegerOp>
  Val apply() const {
    return isFloat ? first.make<FloatOp>(values[0], values[1])
                   : first.make<IntegerOp>(values[0], values[1]);
  }

  Val compare(arith::CmpIPredicate integer, arith::CmpFPredicate real) const {
    return isFloat ? first.make<arith::CmpFOp>(real, values[0], values[1])
                   : first.make<arith::CmpIOp>(integer, values[0], values[1]);
  }
};

Val::Unified Val::unify(ArrayRef<Val> operands) {
  const Val *known = llvm::find_if(operands, [](Val val) { return val.ir; });
  if (known == operands.end())
    internalError("a kernel combines literals alone; make one a constant");
  const Val &first = *known;
  const Val &widest = *std::ranges::max_element(operands, {}, elementCount);
  Type element = kg::elementOf(first.ir.getType());
  Unified unified{{}, first, isa<FloatType>(element)};
  for (const Val &operand : operands) {
    if (operand.ir && kg::elementOf(operand.ir.getType()) != element &&
        writesKernel(*first.builder))
      refuseMixed(*first.builder, kg::elementOf(operand.ir.getType()), element);
    Val val(*first.builder, operand.as(*first.builder, element));
    unified.values.push_back(widest.isTile() ? val.broadcast(widest.layout()).ir
                                             : val.ir);
  }
  return unified;
}

Value Val::as(ImplicitLocOpBuilder &at, Type element) const {
  if (!ir) {
    auto toAttribute = [&](auto number) -> TypedAttr {
      if (isa<FloatType>(element))
        return at.getFloatAttr(element, number);
      return at.getIntegerAttr(element, static_cast<int64_t>(number));
    };
    return arith::ConstantOp::create(at, std::visit(toAttribute, literal));
  }
  Type from = kg::elementOf(ir.getType());
  if (from == element)
    return ir;
  Type type = withElement(ir.getType(), element);
  bool widens = from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth();
  if (isa<FloatType>(from) != isa<FloatType>(element))
    return (isa<FloatType>(from) ? make<arith::FPToSIOp>(type, ir)
                                 : make<arith::SIToFPOp>(type, ir))
        .ir;
  if (isa<FloatType>(from))
    return (widens ? make<arith::ExtFOp>(type, ir)
                   : make<arith::TruncFOp>(type, ir))
        .ir;
  if (from.isInteger(1))
    return make<arith::ExtUIOp>(type, ir).ir;
  return (widens ? make<arith::ExtSIOp>(type, ir)
                 : make<arith::TruncIOp>(type, ir))
      .ir;
}

Value Val::asIndex(ImplicitLocOpBuilder &at) const {
  Type own = ir ? kg::elementOf(ir.getType()) : at.getI32Type();
  if (!own.isInteger(32) && writesKernel(at))
    refuseMixed(at, own, at.getI32Type());
  return as(at, at.getI32Type());
}

Val Val::to(DataType type) const {
  return {*builder, as(*builder, kg::toElementType(ir.getContext(), type))};
}

Val Val::bitsAs(DataType type) const {
  Type element = kg::toElementType(ir.getContext(), type);
  return make<arith::BitcastOp>(withElement(ir.getType(), element), ir);
}

Val Val::roundNumbersTo(DataType type) const {
  MLIRContext *context = ir.getContext();
  return make<arith::TruncFOp>(
      withElement(ir.getType(), kg::toElementType(context, type)), ir,
      arith::RoundingModeAttr(),
      arith::FastMathFlagsAttr::get(context, arith::FastMathFlags::nnan));
}

Val Val::unpack(Coding coding, DataType type) const {
  return make<kg::UnpackOp>(
      withElement(ir.getType(), kg::toElementType(ir.getContext(), type)),
      codingNames.nameOf(coding), ir, Value(), Value());
}

Val Val::number() const { return make<kg::NumberOp>(ir); }

Val Val::broadcast(const Layout &layout, Where where) const {
  locate(*builder, where);
  Type type = kg::tileType(layout, kg::elementOf(ir.getType()));
  return type == ir.getType() ? *this : make<kg::BroadcastOp>(type, ir);
}

Val Val::reshape(int64_t cols, Where where) const {
  locate(*builder, where);
  return make<kg::ReshapeOp>(
      kg::tileType(layout().reshaped(cols), kg::elementOf(ir.getType())), ir);
}

Val Val::transpose() const { return make<kg::TransposeOp>(ir); }

Val Val::extract(Point origin, Point shape, Where where) const {
  std::optional<Layout> part = layout().part(shape);
  if (!part)
    internalError(where.file_name(), ':', where.line(),
                  ": not every thread holds some of each ", shape[Row], 'x',
                  shape[Col], " part");
  locate(*builder, where);
  Type type = kg::tileType(*part, kg::elementOf(ir.getType()));
  return type == ir.getType()
             ? *this
             : make<kg::ExtractOp>(type, ir, origin[Row], origin[Col]);
}

Val Val::convert(const Layout &layout, Where where) const {
  locate(*builder, where);
  Type type = kg::tileType(layout, kg::elementOf(ir.getType()));
  return type == ir.getType() ? *this : make<kg::ConvertOp>(type, ir);
}

Val Val::reduce(kg::Combiner combiner, Axis axis, Where where) const {
  locate(*builder, where);
  return make<kg::ReduceOp>(
      kg::tileType(layout().collapsed(axis), kg::elementOf(ir.getType())),
      combiner, ir, axis, /*in_thread=*/false, IntegerAttr());
}

Val Val::reduceInThread(kg::Combiner combiner, Axis axis, Where where) const {
  locate(*builder, where);
  return make<kg::ReduceOp>(
      kg::tileType(layout().folded(axis), kg::elementOf(ir.getType())),
      combiner, ir, axis, /*in_thread=*/true, IntegerAttr());
}

Val Val::runningSum(Axis axis) const {
  return make<kg::ScanOp>(ir, axis, IntegerAttr());
}

Val Val::rescale(Val factors, Where where) const {
  locate(*builder, where);
  return make<kg::RescaleOp>(ir, factors.ir);
}

Val Val::any() const {
  return make<kg::AnyOp>(ir, /*in_wave=*/false, /*with_producer=*/false,
                         IntegerAttr());
}

Val Val::anyInWave() const {
  return make<kg::AnyOp>(ir, /*in_wave=*/true, /*with_producer=*/false,
                         IntegerAttr());
}

Val Val::isFinite() const { return abs() < INFINITY; }

Val Val::flushingExp2() const {
  return isTile() ? make<kg::Exp2Op>(ir, /*may_flush=*/true)
                  : make<math::Exp2Op>(ir);
}

Val Val::reciprocal() const {
  Unified u = unify({1.0, *this});
  return make<arith::DivFOp>(u.values[0], u.values[1],
                             arith::FastMathFlags::afn);
}

Val Val::rsqrt() const { return make<math::RsqrtOp>(ir); }

/// Near 0 the usual form cancels. But the answer lies between x and x - x^3/3,
/// which are then close. Unlike a choice of forms, clamping holds no masks.
Val Val::tanh() const {
  Val x = *this, power = (x * (2 * std::numbers::log2e)).flushingExp2();
  Val usual = fma((power + 1.0).reciprocal(), -2.0, 1.0);
  Val bound = x * fma(x * x, -1.0 / 3, 1.0);
  return max(min(x, bound), min(max(x, bound), usual));
}

Val Val::abs() const { return make<math::AbsFOp>(ir); }

Val Val::log2() const { return make<math::Log2Op>(ir); }

Val Val::bitWidth() const { return 32 - make<math::CountLeadingZerosOp>(ir); }

Val operator+(Operand a, Operand b) {
  if (!a.ir && !b.ir)
    return std::visit([](auto x, auto y) { return Val(x + y); }, a.literal,
                      b.literal);
  return Val::unify({a, b}).apply<arith::AddIOp, arith::AddFOp>();
}

Val operator-(Operand a, Operand b) {
  if (!a.ir && !b.ir)
    return std::visit([](auto x, auto y) { return Val(x - y); }, a.literal,
                      b.literal);
  return Val::unify({a, b}).apply<arith::SubIOp, arith::SubFOp>();
}

Val operator*(Operand a, Operand b) {
  if (!a.ir && !b.ir)
    return std::visit([](auto x, auto y) { return Val(x * y); }, a.literal,
                      b.literal);
  return Val::unify({a, b}).apply<arith::MulIOp, arith::MulFOp>();
}

Val operator/(Operand a, Operand b) {
  return Val::unify({a, b}).apply<arith::DivUIOp, arith::DivFOp>();
}

Val operator%(Operand a, Operand b) {
  return Val::unify({a, b}).apply<arith::RemUIOp>();
}

Val operator&(Operand a, Operand b) {
  return Val::unify({a, b}).apply<arith::AndIOp>();
}

Val operator|(Operand a, Operand b) {
  return Val::unify({a, b}).apply<arith::OrIOp>();
}

Val operator^(Operand a, Operand b) {
  return Val::unify({a, b}).apply<arith::XOrIOp>();
}

Val operator<<(Operand a, Operand b) {
  return Val::unify({a, b}).apply<arith::ShLIOp>();
}

Val operator>>(Operand a, Operand b) {
  return Val::unify({a, b}).apply<arith::ShRUIOp>();
}

Val operator==(Operand a, Operand b) {
  return Val::unify({a, b}).compare(arith::CmpIPredicate::eq,
                                    arith::CmpFPredicate::OEQ);
}

Val operator<(Operand a, Operand b) {
  return Val::unify({a, b}).compare(arith::CmpIPredicate::slt,
                                    arith::CmpFPredicate::OLT);
}

Val operator<=(Operand a, Operand b) {
  return Val::unify({a, b}).compare(arith::CmpIPredicate::sle,
                                    arith::CmpFPredicate::OLE);
}

Val operator>(Operand a, Operand b) { return b < a; }

Val operator>=(Operand a, Operand b) { return b <= a; }

Val roundUp(Val value, Val multiple) {
  return (value + (multiple - 1)) / multiple * multiple;
}

Val inRange(Operand index, Operand extent) {
  Val::Unified u = Val::unify({index, extent});
  return u.first.make<arith::CmpIOp>(arith::CmpIPredicate::ult, u.values[0],
                                     u.values[1]);
}

Val min(Operand a, Operand b) {
  return Val::unify({a, b}).apply<arith::MinSIOp, arith::MinNumFOp>();
}

Val max(Operand a, Operand b) {
  return Val::unify({a, b}).apply<arith::MaxSIOp, arith::MaxNumFOp>();
}

Val fma(Operand a, Operand b, Operand c) {
  Val::Unified u = Val::unify({a, b, c});
  return u.first.make<math::FmaOp>(u.values[0], u.values[1], u.values[2]);
}

Val select(Operand condition, Operand a, Operand b) {
  ImplicitLocOpBuilder &at = *condition.builder;
  if (!a.ir && !b.ir) {
    bool isFloat = std::holds_alternative<double>(a.literal) ||
                   std::holds_alternative<double>(b.literal);
    a = Val{at, a.as(at, isFloat ? Type(at.getF32Type()) : at.getI32Type())};
  }
  Val::Unified u = Val::unify({a, b});
  Val widest = std::ranges::max({Val(condition), Val(at, u.values[0])}, {},
                                elementCount);
  auto spread = [&](Value value) {
    Val val(at, value);
    return widest.isTile() ? val.broadcast(widest.layout()).ir : value;
  };
  return condition.make<arith::SelectOp>(
      spread(condition.ir), spread(u.values[0]), spread(u.values[1]));
}

} // namespace kernelgen

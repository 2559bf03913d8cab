//===- Val.cpp - Numbers and tiles with C++ operators ---------------------===//

#include "kernelgen/Builder/Val.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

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

} // namespace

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
  const Val &first = *llvm::find_if(operands, [](Val val) { return val.ir; });
  const Val &widest = *std::ranges::max_element(operands, {}, elementCount);
  Type element = kg::elementOf(first.ir.getType());
  Unified unified{{}, first, isa<FloatType>(element)};
  for (const Val &operand : operands) {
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

Val Val::broadcast(const Layout &layout) const {
  Type type = kg::tileType(layout, kg::elementOf(ir.getType()));
  return type == ir.getType() ? *this : make<kg::BroadcastOp>(type, ir);
}

Val Val::reshape(int64_t cols) const {
  return make<kg::ReshapeOp>(
      kg::tileType(layout().reshaped(cols), kg::elementOf(ir.getType())), ir);
}

Val Val::transpose() const { return make<kg::TransposeOp>(ir); }

Val Val::extract(Point origin, Point shape) const {
  Type type = kg::tileType(*layout().part(shape), kg::elementOf(ir.getType()));
  return type == ir.getType()
             ? *this
             : make<kg::ExtractOp>(type, ir, origin[Row], origin[Col]);
}

Val Val::convert(const Layout &layout) const {
  Type type = kg::tileType(layout, kg::elementOf(ir.getType()));
  return type == ir.getType() ? *this : make<kg::ConvertOp>(type, ir);
}

Val Val::reduce(kg::Combiner combiner, Axis axis) const {
  return make<kg::ReduceOp>(
      kg::tileType(layout().collapsed(axis), kg::elementOf(ir.getType())),
      combiner, ir, axis, /*in_thread=*/false, IntegerAttr());
}

Val Val::reduceInThread(kg::Combiner combiner, Axis axis) const {
  return make<kg::ReduceOp>(
      kg::tileType(layout().folded(axis), kg::elementOf(ir.getType())),
      combiner, ir, axis, /*in_thread=*/true, IntegerAttr());
}

Val Val::runningSum(Axis axis) const {
  return make<kg::ScanOp>(ir, axis, IntegerAttr());
}

Val Val::rescale(Val factors) const {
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
  return make<kg::Exp2Op>(ir, /*may_flush=*/true);
}

Val Val::reciprocal() const {
  Unified u = unify({1.0, *this});
  return make<arith::DivFOp>(u.values[0], u.values[1],
                             arith::FastMathFlags::afn);
}

Val Val::abs() const { return make<math::AbsFOp>(ir); }

Val Val::log2() const { return make<math::Log2Op>(ir); }

Val Val::bitWidth() const { return 32 - make<math::CountLeadingZerosOp>(ir); }

Val operator+(Val a, Val b) {
  return Val::unify({a, b}).apply<arith::AddIOp, arith::AddFOp>();
}

Val operator-(Val a, Val b) {
  if (!a.ir && !b.ir)
    return std::visit([](auto x, auto y) { return Val(x - y); }, a.literal,
                      b.literal);
  return Val::unify({a, b}).apply<arith::SubIOp, arith::SubFOp>();
}

Val operator*(Val a, Val b) {
  return Val::unify({a, b}).apply<arith::MulIOp, arith::MulFOp>();
}

Val operator/(Val a, Val b) {
  return Val::unify({a, b}).apply<arith::DivUIOp, arith::DivFOp>();
}

Val operator%(Val a, Val b) {
  return Val::unify({a, b}).apply<arith::RemUIOp>();
}

Val operator&(Val a, Val b) {
  return Val::unify({a, b}).apply<arith::AndIOp>();
}

Val operator|(Val a, Val b) { return Val::unify({a, b}).apply<arith::OrIOp>(); }

Val operator^(Val a, Val b) {
  return Val::unify({a, b}).apply<arith::XOrIOp>();
}

Val operator<<(Val a, Val b) {
  return Val::unify({a, b}).apply<arith::ShLIOp>();
}

Val operator>>(Val a, Val b) {
  return Val::unify({a, b}).apply<arith::ShRUIOp>();
}

Val operator==(Val a, Val b) {
  return Val::unify({a, b}).compare(arith::CmpIPredicate::eq,
                                    arith::CmpFPredicate::OEQ);
}

Val operator<(Val a, Val b) {
  return Val::unify({a, b}).compare(arith::CmpIPredicate::slt,
                                    arith::CmpFPredicate::OLT);
}

Val operator<=(Val a, Val b) {
  return Val::unify({a, b}).compare(arith::CmpIPredicate::sle,
                                    arith::CmpFPredicate::OLE);
}

Val inRange(Val index, Val extent) {
  Val::Unified u = Val::unify({index, extent});
  return u.first.make<arith::CmpIOp>(arith::CmpIPredicate::ult, u.values[0],
                                     u.values[1]);
}

Val min(Val a, Val b) {
  return Val::unify({a, b}).apply<arith::MinSIOp, arith::MinNumFOp>();
}

Val max(Val a, Val b) {
  return Val::unify({a, b}).apply<arith::MaxSIOp, arith::MaxNumFOp>();
}

Val fma(Val a, Val b, Val c) {
  Val::Unified u = Val::unify({a, b, c});
  return u.first.make<math::FmaOp>(u.values[0], u.values[1], u.values[2]);
}

Val select(Val condition, Val a, Val b) {
  ImplicitLocOpBuilder &at = *condition.builder;
  if (!a.ir && !b.ir) {
    bool isFloat = std::holds_alternative<double>(a.literal) ||
                   std::holds_alternative<double>(b.literal);
    a = {at, a.as(at, isFloat ? Type(at.getF32Type()) : at.getI32Type())};
  }
  Val::Unified u = Val::unify({a, b});
  Val widest =
      std::ranges::max({condition, Val(at, u.values[0])}, {}, elementCount);
  auto spread = [&](Value value) {
    Val val(at, value);
    return widest.isTile() ? val.broadcast(widest.layout()).ir : value;
  };
  return condition.make<arith::SelectOp>(
      spread(condition.ir), spread(u.values[0]), spread(u.values[1]));
}

} // namespace kernelgen

//===- KernelOps.cpp - Verifying kernels and plans ------------------------===//

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Support/Expr.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/FunctionImplementation.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace kernelgen::kg {
namespace {

/// No thread has more registers.
constexpr size_t maxRegisterBits = 10;
constexpr size_t maxNameLength = 200;
constexpr int64_t usualAlignment = 16;

/// Kernels name files, and tensors name sizes.
bool isPlainName(StringRef name) {
  return !name.empty() && name.size() <= maxNameLength &&
         !llvm::isDigit(name.front()) && llvm::all_of(name, [](char c) {
           return llvm::isAlnum(c) || c == '_';
         });
}

LogicalResult verifyName(Operation *op, StringRef name) {
  if (isPlainName(name))
    return success();
  return op->emitOpError() << "has the name '" << name << "'; names are up to "
                           << maxNameLength << " letters, digits and '_'";
}

/// The op's strings go into the manifest.
LogicalResult verifyText(Operation *op) {
  for (NamedAttribute attribute : op->getAttrDictionary())
    if (auto text = dyn_cast<StringAttr>(attribute.getValue());
        text && !llvm::json::isUTF8(text))
      return op->emitOpError() << "has a " << attribute.getName().getValue()
                               << " that is not UTF-8";
  return success();
}

LogicalResult verifyExpression(Operation *op, Attribute attribute) {
  auto text = dyn_cast<StringAttr>(attribute);
  if (!text)
    return op->emitOpError()
           << "expected an expression in quotes, but got " << attribute;
  return reportErrors(op, [&] { Expr::parse(text.getValue()); });
}

LogicalResult verifyExpressions(Operation *op, ArrayAttr attributes) {
  return success(llvm::all_of(attributes, [&](Attribute attribute) {
    return succeeded(verifyExpression(op, attribute));
  }));
}

LogicalResult verifyPlacement(KernelOp kernel, unsigned index, size_t rank) {
  int64_t alignment = kernel.getAlignment(index);
  if (!isPowerOfTwo(alignment) || alignment > usualAlignment ||
      alignment < elementBytesOf(kernel.getArgumentTypes()[index]))
    return kernel.emitOpError()
           << "argument " << index << " needs kg.alignment to be a power of "
           << "two from the size of an element to " << usualAlignment;
  Attribute given = kernel.getArgAttr(index, KernelOp::stridesKey);
  auto strides = dyn_cast_if_present<DenseI64ArrayAttr>(given);
  if (given && (!strides || strides.asArrayRef().size() != rank || rank == 0 ||
                *llvm::min_element(strides.asArrayRef()) < 0))
    return kernel.emitOpError()
           << "argument " << index << " needs kg.strides to be an array<i64> "
           << "with the greatest stride of each dimension";
  return success();
}

LogicalResult verifyMarks(KernelOp kernel, unsigned index) {
  for (StringRef key :
       {KernelOp::dtypeKey, KernelOp::unlessKey, KernelOp::packedKey})
    if (Attribute given = kernel.getArgAttr(index, key);
        given &&
        !(isa<StringAttr>(given) && isPlainName(cast<StringAttr>(given))))
      return kernel.emitOpError() << "argument " << index << " needs " << key
                                  << " to be a name in quotes";
  if (Attribute given = kernel.getArgAttr(index, KernelOp::optionalKey);
      given && !isa<UnitAttr, StringAttr>(given))
    return kernel.emitOpError()
           << "argument " << index << " needs kg.optional to have no value, or "
           << "a name in quotes";
  if (Attribute given = kernel.getArgAttr(index, KernelOp::alignmentKey);
      given && !isa<IntegerAttr>(given))
    return kernel.emitOpError()
           << "argument " << index << " needs kg.alignment to be an integer";
  if (Attribute given = kernel.getArgAttr(index, KernelOp::roleKey);
      given && !(isa<StringAttr>(given) &&
                 llvm::is_contained({"read", "written", "updated", "workspace"},
                                    cast<StringAttr>(given).getValue())))
    return kernel.emitOpError()
           << "argument " << index << " needs kg.role to be "
           << "read, written, updated or workspace";
  auto dtype = kernel.getArgAttrOfType<StringAttr>(index, KernelOp::dtypeKey);
  if (dtype && !(elementOf(kernel.getArgumentTypes()[index]).isInteger(8) &&
                 (dtype == "u8" || dtype == "f8e4m3" || dtype == "f8e4m3fnuz")))
    return kernel.emitOpError()
           << "argument " << index << " may have kg.dtype "
           << "only to say that i8 is u8, f8e4m3 or f8e4m3fnuz";
  return success();
}

SmallVector<StringRef> keysOf(Type argument) {
  if (isa<PointerType, TensorMapType>(argument))
    return {KernelOp::nameKey,    KernelOp::shapeKey,     KernelOp::optionalKey,
            KernelOp::stridesKey, KernelOp::alignmentKey, KernelOp::dtypeKey,
            KernelOp::unlessKey,  KernelOp::packedKey,    KernelOp::roleKey};
  if (argument.isF32())
    return {KernelOp::nameKey, KernelOp::defaultKey};
  return {KernelOp::valueKey};
}

LogicalResult verifyKeys(KernelOp kernel, unsigned index) {
  SmallVector<StringRef> known = keysOf(kernel.getArgumentTypes()[index]);
  for (NamedAttribute given :
       function_interface_impl::getArgAttrs(kernel, index))
    if (!llvm::is_contained(known, given.getName()))
      return kernel.emitOpError()
             << "argument " << index << " has the unknown attribute '"
             << given.getName().getValue() << "'; it may have "
             << llvm::join(known, ", ");
  return success();
}

LogicalResult verifyArgument(KernelOp kernel, unsigned index) {
  Type type = kernel.getArgumentTypes()[index];
  auto name = kernel.getArgAttrOfType<StringAttr>(index, KernelOp::nameKey);
  auto shape = kernel.getArgAttrOfType<ArrayAttr>(index, KernelOp::shapeKey);
  Attribute value = kernel.getArgAttr(index, KernelOp::valueKey);
  if (isa<PointerType>(type) && name && shape)
    return failure(failed(verifyName(kernel, name)) ||
                   failed(verifyExpressions(kernel, shape)) ||
                   failed(verifyMarks(kernel, index)) ||
                   failed(verifyPlacement(kernel, index, shape.size())));
  if (isa<TensorMapType>(type) && name && shape && shape.size() == 2)
    return verifyExpressions(kernel, shape);
  if ((type.isSignlessInteger(32) || type.isSignlessInteger(64)) && value)
    return verifyExpression(kernel, value);
  auto usual = kernel.getArgAttrOfType<FloatAttr>(index, KernelOp::defaultKey);
  if (type.isF32() && name && usual &&
      std::isfinite(static_cast<float>(usual.getValueAsDouble())))
    return verifyName(kernel, name);
  return kernel.emitOpError()
         << "argument " << index << " must be a !kg.ptr with kg.name and "
         << "kg.shape, an i32 or i64 with kg.value, or an f32 with kg.name and "
         << "a finite kg.default";
}

/// The other math ops would need a device library.
bool isSupported(Operation *op) {
  if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op))
    return false;
  return isa_and_present<KGDialect, arith::ArithDialect>(op->getDialect()) ||
         isa<scf::ConditionOp, scf::ForOp, scf::IfOp, scf::WhileOp,
             scf::YieldOp, math::AbsFOp, math::CeilOp, math::CopySignOp,
             math::CountLeadingZerosOp, math::ExpOp, math::Exp2Op,
             math::FloorOp, math::FmaOp, math::LogOp, math::Log2Op,
             math::RoundEvenOp, math::RsqrtOp, math::SqrtOp>(op);
}

bool isNumber(Type type) {
  return toDataType(type) || type.isSignlessInteger(1) ||
         type.isSignlessInteger(16);
}

LogicalResult verifyTile(Operation *op, Type type, unsigned waveSize,
                         unsigned waves) {
  Layout layout = layoutOf(type);
  Point shape = shapeOf(type);
  if (!llvm::all_of(shape, isPowerOfTwo))
    return op->emitOpError() << "has a " << shape[Row] << "x" << shape[Col]
                             << " tile; extents must be powers of two";
  if (layout.lanes.size() != log2Of(waveSize) ||
      layout.waves.size() != log2Of(waves))
    return op->emitOpError()
           << "has a layout of " << layout.lanes.size() << " lane and "
           << layout.waves.size() << " wave bits, but the kernel needs "
           << log2Of(waveSize) << " and " << log2Of(waves);
  if (layout.registers.size() > maxRegisterBits)
    return op->emitOpError() << "has a tile of more than "
                             << (1 << maxRegisterBits) << " elements a thread";
  if (std::optional<std::string> fault = layout.findFault(shape))
    return op->emitOpError() << "has a bad layout: " << *fault;
  return success();
}

LogicalResult verifyValue(Operation *op, Type type, unsigned waveSize,
                          unsigned waves) {
  bool isKg = isa<KGDialect>(op->getDialect());
  if (isa<PointerType, ViewType, SharedType>(type) && !isKg)
    return op->emitOpError()
           << "may not pass on " << type << "; make it where it is used";
  if (isa<KGDialect>(type.getDialect()) || isNumber(type))
    return success();
  if (isTile(type) && isNumber(elementOf(type)))
    return verifyTile(op, type, waveSize, waves);
  return op->emitOpError()
         << "has the type " << type << "; kernels compute on i1 to i64, bf16, "
         << "f16 and f32, and on 2-D tensors of them with a #kg.layout";
}

} // namespace

ParseResult KernelOp::parse(OpAsmParser &parser, OperationState &result) {
  auto buildType = [](Builder &builder, ArrayRef<Type> inputs,
                      ArrayRef<Type> results,
                      function_interface_impl::VariadicFlag, std::string &) {
    return builder.getFunctionType(inputs, results);
  };
  if (function_interface_impl::parseFunctionOp(
          parser, result, /*allowVariadic=*/false,
          getFunctionTypeAttrName(result.name), buildType,
          getArgAttrsAttrName(result.name), getResAttrsAttrName(result.name)))
    return failure();
  // An attribute of the wrong type would otherwise be dropped.
  return verifyInherentAttrs(result.name, result.attributes, [&] {
    return parser.emitError(parser.getNameLoc());
  });
}

void KernelOp::print(OpAsmPrinter &printer) {
  function_interface_impl::printFunctionOp(
      printer, *this, /*isVariadic=*/false, getFunctionTypeAttrName(),
      getArgAttrsAttrName(), getResAttrsAttrName());
}

int64_t KernelOp::getAlignment(unsigned index) {
  auto given = getArgAttrOfType<IntegerAttr>(index, alignmentKey);
  return given ? given.getValue().getLimitedValue(INT_MAX) : usualAlignment;
}

unsigned KernelOp::getThreads() {
  unsigned producers = getOps<RolesOp>().empty() ? 0 : producerWaves;
  return (getWaves() + producers) * targetOf(*this).arch().waveSize;
}

/// Also checks the body's types, since its ops' verifiers rely on them and run
/// after this one.
LogicalResult KernelOp::verify() {
  if (!(*this)->getParentOp()->hasAttr(targetKey))
    return emitOpError() << "needs its module to name a target, as in "
                         << targetKey << " = \"gfx942\"";
  unsigned waveSize = targetOf(*this).arch().waveSize;
  if (!isPowerOfTwo(getWaves()) || getWaves() > maxWorkgroupThreads / waveSize)
    return emitOpError() << "has " << getWaves()
                         << " waves; it must have a power of two up to "
                         << maxWorkgroupThreads / waveSize;
  if (getGrid().empty() || getGrid().size() > 3)
    return emitOpError("needs a grid of one to three dimensions");
  if (static_cast<int32_t>(getOccupancy().value_or(1)) < 1)
    return emitOpError("needs an occupancy of at least 1");
  if (getPaired() && targetOf(*this).arch().staging != Staging::Producer)
    return emitOpError("cannot be paired on this target");
  if (getFunctionType().getNumResults() != 0)
    return emitOpError("cannot return values");
  if (failed(verifyName(*this, getSymName())) || failed(verifyText(*this)) ||
      failed(verifyExpressions(*this, getGrid())))
    return failure();
  for (unsigned i = 0; i < getNumArguments(); ++i)
    if (failed(verifyArgument(*this, i)) || failed(verifyKeys(*this, i)))
      return failure();

  llvm::DenseSet<Type> goodTiles;
  WalkResult walk = getBodyRegion().walk([&](Operation *op) -> WalkResult {
    if (!isSupported(op))
      return op->emitOpError(
          "is not supported in a kernel, which may hold kg and "
          "arith ops, scf.for, scf.while and scf.if, and of math absf, ceil, "
          "copysign, "
          "ctlz, exp, exp2, floor, fma, log, log2, roundeven, rsqrt and sqrt");
    if (auto cut = dyn_cast<arith::TruncFOp>(op); cut && cut.getRoundingmode())
      return op->emitOpError("can only round to nearest; leave out its mode");
    if (isa<WaitOp>(op) && !targetOf(op).arch().fillsRing())
      return op->emitOpError("needs a target with a tensor data mover, or "
                             "with loads that land in shared memory");
    SmallVector<Type> types(op->getResultTypes());
    for (Region &region : op->getRegions())
      llvm::append_range(types, region.getArgumentTypes());
    for (Type type : types)
      if ((!isTile(type) || goodTiles.insert(type).second) &&
          failed(verifyValue(op, type, waveSize, getWaves())))
        return WalkResult::interrupt();
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult PlanOp::verify() {
  return failure(failed(verifyName(*this, getName())) ||
                 failed(verifyText(*this)) ||
                 failed(verifyExpression(*this, getPredicateAttr())));
}

LogicalResult PlanOp::verifySymbolUses(SymbolTableCollection &symbolTable) {
  for (auto name : getKernels().getAsRange<FlatSymbolRefAttr>())
    if (!symbolTable.lookupNearestSymbolFrom<KernelOp>(*this, name))
      return emitOpError() << "launches " << name << ", which is no kernel";
  return success();
}

LogicalResult SizeOp::verify() {
  if (getMax() > INT_MAX)
    return emitOpError() << "has the limit " << getMaxAttr().getInt()
                         << "; it must be from 0 to " << INT_MAX;
  return verifyName(*this, getName());
}

LogicalResult AssumeOp::verify() {
  if (static_cast<int64_t>(getMultipleOf()) < 1 ||
      static_cast<int64_t>(getMax().value_or(0)) < 0)
    return emitOpError("needs multiple_of above 0, and max at least 0");
  return success();
}

} // namespace kernelgen::kg

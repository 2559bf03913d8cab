//===- Dialect.cpp - Registering the dialect ------------------------------===//

#include "kernelgen/Dialect/Dialect.h"

#include "kernelgen/Support/Error.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "kernelgen/Dialect/Dialect.cpp.inc"
#include "kernelgen/Dialect/Enums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "kernelgen/Dialect/Attributes.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "kernelgen/Dialect/Types.cpp.inc"

#define GET_OP_CLASSES
#include "kernelgen/Dialect/Ops.cpp.inc"

namespace kernelgen::kg {
namespace {

/// Prints each layout and swizzle once, at the top of the file.
struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &os) const override {
    if (!isa<LayoutAttr, SwizzleAttr>(attribute))
      return AliasResult::NoAlias;
    os << (isa<LayoutAttr>(attribute) ? "layout" : "swizzle");
    return AliasResult::FinalAlias;
  }
};

} // namespace

void KGDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "kernelgen/Dialect/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "kernelgen/Dialect/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "kernelgen/Dialect/Ops.cpp.inc"
      >();
  addInterfaces<Aliases>();
}

LogicalResult KGDialect::verifyOperationAttribute(Operation *op,
                                                  NamedAttribute attribute) {
  auto id = dyn_cast<StringAttr>(attribute.getValue());
  if (attribute.getName() != targetKey || !id || !isa<ModuleOp>(op))
    return op->emitError() << "unexpected attribute " << attribute.getName()
                           << "; a module may have the string " << targetKey;
  return reportErrors(op, [&] { Target::parse(id.getValue()); });
}

Target targetOf(Operation *op) {
  while (!op->hasAttr(targetKey))
    op = op->getParentOp();
  return Target::parse(op->getAttrOfType<StringAttr>(targetKey).getValue());
}

bool mayRepeat(Operation *op) {
  return op->getParentOfType<LoopLikeOpInterface>() ||
         op->getParentOfType<StreamOp>();
}

void cloneAndFold(OpBuilder &builder, Operation &op, IRMapping &mapping) {
  Operation *copy = builder.clone(op, mapping);
  SmallVector<Value> folded;
  if (succeeded(builder.tryFold(copy, folded)) && !folded.empty()) {
    mapping.map(op.getResults(), folded);
    copy->erase();
  }
}

LogicalResult reportErrors(Operation *op, function_ref<void()> body) {
  try {
    body();
    return success();
  } catch (const Error &error) {
    return op->emitError(error.what());
  }
}

} // namespace kernelgen::kg

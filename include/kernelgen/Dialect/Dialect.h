//===- Dialect.h - The kg dialect -------------------------------*- C++ -*-===//

#ifndef KERNELGEN_DIALECT_DIALECT_H
#define KERNELGEN_DIALECT_DIALECT_H

#include "kernelgen/Target/Target.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/ExtensibleDialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace kernelgen {

/// Lets a Layout be an attribute's parameter.
llvm::hash_code hash_value(const Layout &layout); // NOLINT: LLVM's name.

} // namespace kernelgen

namespace kernelgen::kg {

/// The module attribute that holds the target id.
inline constexpr llvm::StringLiteral targetKey = "kg.target";

/// The target of the verified module around `op`.
Target targetOf(mlir::Operation *op);

/// Runs `body`, and turns an Error that it throws into a diagnostic on `op`.
mlir::LogicalResult reportErrors(mlir::Operation *op,
                                 llvm::function_ref<void()> body);

/// Whether `op` lies in a loop or a stream.
bool mayRepeat(mlir::Operation *op);

/// Clones `op`, and maps its results to what they fold to.
void cloneAndFold(mlir::OpBuilder &builder, mlir::Operation &op,
                  mlir::IRMapping &mapping);

bool isTile(mlir::Type type);
mlir::RankedTensorType tileType(const Layout &layout, mlir::Type elementType);
Layout layoutOf(mlir::Type tile);
inline Layout layoutOf(mlir::Value tile) { return layoutOf(tile.getType()); }

/// These take a tile or a shared tile.
Point shapeOf(mlir::Type type);
/// This also takes a view, a pointer or a number.
mlir::Type elementOf(mlir::Type type);
unsigned elementBytesOf(mlir::Type type);

mlir::Type toElementType(mlir::MLIRContext *context, DataType type);
std::optional<DataType> toDataType(mlir::Type type);

/// The operands that say where an access goes.
struct Place {
  mlir::Value memory;
  /// By Axis: an origin, or a tile of indices.
  std::array<mlir::Value, 2> coordinates;
  /// By Axis: whether the access promises to stay in bounds.
  std::array<bool, 2> inside{};
  bool nontemporal = false;

  bool isIndexed(Axis axis) const {
    return isTile(coordinates[axis].getType());
  }
};

} // namespace kernelgen::kg

#include "kernelgen/Dialect/Dialect.h.inc"
#include "kernelgen/Dialect/Enums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "kernelgen/Dialect/Attributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "kernelgen/Dialect/Types.h.inc"

#define GET_OP_CLASSES
#include "kernelgen/Dialect/Ops.h.inc"

#endif // KERNELGEN_DIALECT_DIALECT_H

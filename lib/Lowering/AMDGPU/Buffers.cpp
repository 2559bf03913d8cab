//===- Buffers.cpp - Global accesses with 32-bit offsets ------------------===//
//
// A buffer instruction takes a scalar base, a scalar offset and a 32-bit offset
// for each lane, so a loop that walks along rows needs no vector arithmetic.
// It also masks without a branch: a lane that is out of bounds gets an offset
// beyond the buffer's size. Manuals and chips differ on whether the scalar
// offset is range-checked, and on vectors that are partly in range; here
// neither can change the outcome.
//
//===----------------------------------------------------------------------===//

#include "../Access.h"
#include "AMDGPULowering.h"

#include "kernelgen/Dialect/Facts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

#include <map>

using namespace mlir;

namespace kernelgen {
namespace {

constexpr unsigned bufferAddressSpace = 8;
constexpr int32_t beyondBuffer = std::numeric_limits<int32_t>::min();

/// Whether all offsets fit, from a base at the origin of each axis that is not
/// counted from the view's start.
bool offsetsFit(const Access &access, std::array<bool, 2> fromStart) {
  auto view = access.place.memory.getDefiningOp<kg::ViewOp>();
  Point reach = access.layout.shape();
  for (Axis axis : bothAxes) {
    std::optional<int64_t> extent = kg::knownMax(view.getExtent(axis));
    if (fromStart[axis] && !extent)
      return false;
    if (fromStart[axis])
      reach[axis] = *extent;
  }
  std::optional<int64_t> stride = kg::knownMax(view.getStride());
  if (reach[Row] > 1 && !(stride >= 0 && stride <= kg::maxOffsetBytes))
    return false;
  return (reach[Row] - 1) * stride.value_or(0) + reach[Col] <=
         kg::maxOffsetBytes / kg::elementBytesOf(view.getType());
}

} // namespace

bool AMDGPULowering::accessThroughBuffer(Access &access) {
  const kg::Place &place = access.place;
  // A single number is best read by the scalar unit, and LLVM cannot select
  // every buffer atomic.
  if (access.layout.lanes.empty() || access.kind == Access::Kind::Atomic)
    return false;
  bool isIndexed = place.isIndexed(Row);
  bool usesScalarOffset =
      place.inside[Col] && offsetsFit(access, {isIndexed, true});
  if (!usesScalarOffset &&
      !offsetsFit(access, {isIndexed, place.isIndexed(Col)}))
    return false;

  auto view = place.memory.getDefiningOp<kg::ViewOp>();
  int64_t bytes = kg::elementBytesOf(view.getType());
  Val stride = number(view.getStride()) * bytes;
  Val skipped = access.origin[Row].to(DataType::I64) * stride;
  Val scalarOffset = access.origin[Col] * bytes;
  if (!usesScalarOffset) {
    skipped = skipped + access.origin[Col].to(DataType::I64) * bytes;
    scalarOffset = i32(0);
  }
  std::array operands{offsetBy(baseOf(view), skipped),
                      Val(0).as(builder, builder.getI16Type()),
                      Val(kg::maxOffsetBytes).as(builder, builder.getI64Type()),
                      i32(target.arch().bufferFlags).value()};
  Value buffer = ROCDL::MakeBufferRsrcOp::create(
      builder,
      LLVM::LLVMPointerType::get(builder.getContext(), bufferAddressSpace),
      operands[0], operands[1], operands[2], operands[3]);
  Value policy =
      i32(place.nontemporal ? target.arch().nontemporalPolicy : 0).value();

  Val rowBytes = stride.to(DataType::I32);
  size_t pieceBytes = bytes * access.pieces.front().registers.size();
  Type moved = pieceBytes < 4
                   ? builder.getIntegerType(8 * pieceBytes)
                   : packedType(builder.getI32Type(), pieceBytes / 4);
  for (const Access::Piece &piece : access.pieces) {
    auto [row, col] = piece.coordinates;
    Val start =
        row.varying * rowBytes + col.varying * bytes + rowBytes * row.fixed;
    if (Value wanted = both(builder, access.isOwner,
                            both(builder, row.inBounds, col.inBounds)))
      start = select(wrap(wanted), start, beyondBuffer);
    // Without wrapping, the constant can be the instruction's immediate.
    Value offset = builder.createOrFold<arith::AddIOp>(
        start.value(), i32(col.fixed * bytes).value(),
        arith::IntegerOverflowFlags::nuw);

    SmallVector<Value> arguments{buffer, offset, scalarOffset.value(), policy};
    if (access.kind == Access::Kind::Load) {
      Value loaded =
          ROCDL::RawPtrBufferLoadOp::create(builder, moved, arguments);
      access.data.set(piece.registers, bitcast(loaded, access.vector));
    } else {
      arguments.insert(
          arguments.begin(),
          bitcast(access.data.pick(piece.registers).pack(builder), moved));
      ROCDL::RawPtrBufferStoreOp::create(builder, TypeRange(), arguments);
    }
  }
  return true;
}

} // namespace kernelgen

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

using namespace mlir;

namespace kernelgen {
namespace {

constexpr unsigned bufferAddressSpace = 8;

} // namespace

std::optional<AMDGPULowering::Buffer>
AMDGPULowering::bufferFor(const Access &access, int64_t margin) {
  const kg::Place &place = access.place;
  Point shape = access.layout.shape();
  bool isIndexed = place.isIndexed(Row);
  if (access.spansPages)
    return std::nullopt;
  bool usesScalarOffset =
      place.inside[Col] && kg::offsetsFit(place, shape, {isIndexed, true});
  if (!usesScalarOffset &&
      !kg::offsetsFit(place, shape, {isIndexed, place.isIndexed(Col)}))
    return std::nullopt;

  auto view = place.memory.getDefiningOp<kg::ViewOp>();
  int64_t bytes = kg::elementBytesOf(view.getType());
  Val stride = number(view.getStride()) * bytes;
  // Then the stride is known to fit, and saying so shortens the product.
  if (kg::rowsInOnePage(place, shape[Row]) > 1)
    stride = stride.to(DataType::I32).to(DataType::I64);
  Val skipped = access.origin[Row].to(DataType::I64) * stride;
  Val scalarOffset = access.origin[Col] * bytes;
  if (!usesScalarOffset) {
    skipped = skipped + access.origin[Col].to(DataType::I64) * bytes;
    scalarOffset = i32(0);
  }
  int64_t size = kg::maxOffsetBytes + margin;
  Value base = offsetBy(baseOf(view), skipped - margin);
  DenseMap<Value, Value> byRun;
  Values resources;
  for (const Access::Piece &piece : access.pieces) {
    Val run = piece.coordinates[Row].run;
    Value &resource = byRun[run.value()];
    if (!resource) {
      std::array operands{offsetBy(base, run.value() ? run * bytes : 0),
                          Val(0).as(builder, builder.getI16Type()),
                          Val(size).as(builder, builder.getI64Type()),
                          i32(target.arch().bufferFlags).value()};
      resource = ROCDL::MakeBufferRsrcOp::create(
          builder,
          LLVM::LLVMPointerType::get(builder.getContext(), bufferAddressSpace),
          operands[0], operands[1], operands[2], operands[3]);
    }
    resources.push_back(resource);
  }
  Value policy =
      i32(place.nontemporal ? target.arch().nontemporalPolicy : 0).value();
  return Buffer{resources, scalarOffset.value(), policy,
                stride.to(DataType::I32), static_cast<int32_t>(size + 1)};
}

Val AMDGPULowering::offsetIn(const Buffer &buffer, const Access &access,
                             size_t piece) {
  auto [row, col] = access.pieces[piece].coordinates;
  Val start = row.varying * buffer.rowBytes +
              col.varying * kg::elementBytesOf(access.vector) +
              buffer.rowBytes * row.fixed;
  Value wanted =
      both(builder, access.isOwner, both(builder, row.inBounds, col.inBounds));
  return wanted ? select(wrap(wanted), start, buffer.beyond) : start;
}

bool AMDGPULowering::accessThroughBuffer(Access &access) {
  // A single number is best read by the scalar unit, and LLVM cannot select
  // every buffer atomic.
  if (access.layout.lanes.empty() || access.kind == Access::Kind::Atomic)
    return false;
  std::optional<Buffer> buffer = bufferFor(access, /*margin=*/0);
  if (!buffer)
    return false;

  int64_t bytes = kg::elementBytesOf(access.vector);
  size_t pieceBytes = bytes * access.pieces.front().registers.size();
  Type moved = pieceBytes < 4
                   ? builder.getIntegerType(8 * pieceBytes)
                   : packedType(builder.getI32Type(), pieceBytes / 4);
  for (auto [i, piece] : llvm::enumerate(access.pieces)) {
    Val start = offsetIn(*buffer, access, i);
    // Without wrapping, the constant can be the instruction's immediate.
    Value offset = builder.createOrFold<arith::AddIOp>(
        start.value(), i32(piece.coordinates[Col].fixed * bytes).value(),
        arith::IntegerOverflowFlags::nuw);

    SmallVector<Value> arguments{buffer->resources[i], offset,
                                 buffer->scalarOffset, buffer->policy};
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

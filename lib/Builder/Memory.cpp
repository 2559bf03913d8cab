//===- Memory.cpp - Tensors, views and shared tiles -----------------------===//

#include "kernelgen/Builder/Memory.h"

using namespace mlir;

namespace kernelgen {

/// `first` is the type that is read, or the value that is written.
template <typename Op, typename First>
Op Memory::access(First first, Val row, Val col, Hints hints,
                  Where where) const {
  locate(*builder, where);
  Value rowValue = row.asIndex(*builder), colValue = col.asIndex(*builder);
  return Op::create(*builder, first, ir, rowValue, colValue, hints.rowsInside,
                    hints.colsInside, hints.nontemporal);
}

Val Memory::load(const Layout &layout, Val row, Val col, Hints hints,
                 Where where) const {
  Type type = kg::tileType(layout, kg::elementOf(ir.getType()));
  return {*builder, access<kg::LoadOp>(type, row, col, hints, where)};
}

Val Memory::loadNumber(Val row, Val col, Hints hints, Where where) const {
  return {*builder, access<kg::LoadOp>(kg::elementOf(ir.getType()), row, col,
                                       hints, where)};
}

void Memory::store(Val tile, Val row, Val col, Hints hints, Where where) const {
  access<kg::StoreOp>(tile.as(*builder, kg::elementOf(ir.getType())), row, col,
                      hints, where);
}

void Memory::addAtomically(Val tile, Val row, Val col, Hints hints,
                           Where where) const {
  access<kg::AtomicOp>(tile.as(*builder, kg::elementOf(ir.getType())), row, col,
                       hints, where);
}

Val Memory::fetchAdd(Val amount, Val index) const {
  std::array operands{amount.asIndex(*builder), index.asIndex(*builder)};
  return {*builder, kg::FetchAddOp::create(*builder, operands[0], ir,
                                           operands[1], IntegerAttr())};
}

Val Memory::arrive(Val count, Val index) const {
  std::array operands{count.asIndex(*builder), index.asIndex(*builder)};
  return {*builder, kg::ArriveOp::create(*builder, operands[0], ir, operands[1],
                                         IntegerAttr())};
}

Val Memory::rowFor(Val indices, int64_t row) const {
  return Val(*builder, Val(row).as(*builder, builder->getI32Type()))
      .broadcast(indices.layout());
}

Val Memory::gather(Val indices, int64_t row) const {
  return load(indices.layout(), rowFor(indices, row), indices);
}

void Memory::scatter(Val values, Val indices, int64_t row) const {
  Val tile = Val(*builder, values.as(*builder, kg::elementOf(ir.getType())))
                 .broadcast(indices.layout());
  store(tile, rowFor(indices, row), indices);
}

Memory Memory::transpose() const {
  return {*builder, builder->createOrFold<kg::TransposeOp>(ir)};
}

void Memory::scrub(Coding coding) const {
  kg::ScrubOp::create(*builder, ir,
                      coding == Coding::None
                          ? StringAttr()
                          : builder->getStringAttr(codingNames.nameOf(coding)));
}

void Memory::release() const { kg::DeallocOp::create(*builder, ir); }

Memory Memory::fetch(Point shape, Val row, Val col, Hints hints,
                     Where where) const {
  Type type = kg::SharedType::get(builder->getContext(), shape,
                                  kg::elementOf(ir.getType()), {});
  auto fetch = access<kg::FetchOp>(type, row, col, hints, where);
  fetch.setCommon(hints.common);
  return {*builder, fetch};
}

Memory Tensor::view(Val offset, Val rows, Val cols, Val stride,
                    Where where) const {
  locate(*builder, where);
  Type i64 = builder->getI64Type();
  std::array operands{offset.as(*builder, i64), rows.asIndex(*builder),
                      cols.asIndex(*builder), stride.as(*builder, i64)};
  return {*builder,
          kg::ViewOp::create(*builder, pointer, operands[0], operands[1],
                             operands[2], operands[3], Value(), Value(),
                             Value(), IntegerAttr())};
}

Memory Tensor::view(Val offset, Val rows, Val cols, Val stride,
                    const Pages &pages, Where where) const {
  Value pageStride = pages.stride.as(*builder, builder->getI64Type());
  Value count = pages.table ? pages.count.asIndex(*builder) : Value();
  Memory result = view(offset, rows, cols, stride, where);
  auto op = result.value().getDefiningOp<kg::ViewOp>();
  op.setPageRows(pages.rows);
  op.getPageStrideMutable().assign(pageStride);
  if (pages.table) {
    op.getTableMutable().assign(pages.table->value());
    op.getPageCountMutable().assign(count);
  }
  return result;
}

} // namespace kernelgen

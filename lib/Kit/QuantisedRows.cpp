//===- QuantisedRows.cpp - Activations, as a product reads them -----------===//

#include "kernelgen/Kit/QuantisedRows.h"

#include "kernelgen/Support/Math.h"

namespace kernelgen {

using enum DataType;

QuantisedRows::QuantisedRows(KernelBuilder &k, const Arithmetic &arithmetic,
                             const std::string &name, const Expr &rows,
                             int64_t cols)
    : arithmetic(arithmetic), format(arithmetic.format.activations), cols(cols),
      // Rows of scale bytes are then whole words.
      padded(arithmetic.factors.isScaled ? roundUp(cols, 4 * format.reach)
                                         : cols) {
  if (!format.isQuantised()) {
    codeTensor = k.tensor(name, arithmetic.layerType, {rows, cols});
    return;
  }
  codeTensor = k.tensor(name + "_codes", arithmetic.factors.type,
                        {rows, cols / packingOf(arithmetic.a)});
  if (format.scaling != Scaling::Power || arithmetic.factors.isScaled)
    scaleTensor = k.tensor(name + "_scales", format.scaleType(F32),
                           {rows, format.scaleCols(padded)});
}

Memory QuantisedRows::codes(Val count) const {
  return codeTensor->matrix(count, cols / packingOf(arithmetic.a));
}

std::optional<Memory> QuantisedRows::scales(Val count) const {
  if (!scaleTensor)
    return std::nullopt;
  return scaleTensor->matrix(count, format.scaleCols(padded));
}

ProductBuilder::Rows QuantisedRows::from(Val count, Val first) const {
  return {.view = codes(count),
          .scales = scales(count),
          .first = first,
          .inside = true};
}

ProductBuilder::Rows
QuantisedRows::gathered(Val count,
                        const ProductBuilder::Indices &indices) const {
  return {codes(count), scales(count), {}, indices};
}

Val QuantisedRows::rowScales(Val count, Val rows, const Layout &column) const {
  if (format.scaling != Scaling::Row)
    return 1.0;
  return scales(count)->load(column, rows, 0, {.colsInside = true});
}

void QuantisedRows::store(Val tile, Val count, Val row, Val col,
                          Hints hints) const {
  if (!format.isQuantised())
    return codes(count).store(tile, row, col, hints);
  int64_t width = tile.layout().shape()[Col];
  Val groups = tile.to(F32).reshape(format.reach ? format.reach : width);
  Val peak = magnitudeBits(groups).reduce(kg::Combiner::Max, Col);
  write(groups, scaleFor(peak, format), width, count, row, col, hints);
}

void QuantisedRows::store(Val tile, const Scale &scale, Val count, Val row,
                          Val col, Hints hints) const {
  write(tile.to(F32), scale, tile.layout().shape()[Col], count, row, col,
        hints);
}

/// Each row of `groups` has one scale, and the tile has `width` columns.
void QuantisedRows::write(Val groups, const Scale &scale, int64_t width,
                          Val count, Val row, Val col, Hints hints) const {
  Val scaled = groups * scale.inverse;
  int64_t packing = packingOf(arithmetic.a);
  Val stored;
  if (arithmetic.a != Coding::None)
    stored = encode(scaled, arithmetic.a);
  else if (scaleTensor)
    stored = roundToCoding(scaled, format.coding);
  else
    stored = roundToCoding(scaled, format.coding) * scale.value;
  codes(count).store(stored.reshape(width / packing), row, col / packing,
                     hints);
  if (!scaleTensor)
    return;

  // FNUZ reads OCP's codes as half of what they are: ours, and packed weights'.
  Val factors = scale.stored;
  if (arithmetic.a == Coding::E4M3Fnuz)
    factors = factors *
              (arithmetic.format.weights.coding == Coding::E4M3 ? 4.0 : 2.0);
  int64_t reach = groups.layout().shape()[Col];
  // A row's only scale lies at column 0, and its other parts are out of bounds.
  scales(count)->store(factors.reshape(width / reach), row, col / reach,
                       {.rowsInside = hints.rowsInside});
}

} // namespace kernelgen

//===- QuantisedRows.cpp - Activations, as a product reads them -----------===//

#include "kernelgen/Kit/QuantisedRows.h"

#include "kernelgen/Support/Math.h"

#include <bit>

namespace kernelgen {

using enum DataType;

constexpr int64_t fillVector = 8;

RowForm RowForm::of(const Arithmetic &arithmetic, int64_t cols) {
  const OperandFormat &format = arithmetic.format.activations;
  return {arithmetic.format.format, arithmetic.a,
          format.isQuantised() ? arithmetic.factors.type : arithmetic.layerType,
          cols,
          // Rows of scale bytes are then whole words.
          arithmetic.factors.isScaled ? roundUp(cols, 4 * format.reach) : cols};
}

RowForm RowForm::stored(Format format, int64_t cols) {
  return {format, specOf(format).storedCoding(), I8, cols, cols};
}

QuantisedRows::QuantisedRows(KernelBuilder &k, const RowForm &form,
                             const std::string &name, const Expr &rows,
                             const std::string &staticScale)
    : form(form), k(k), format(specOf(form.format).activations), maxRows(rows) {
  if (!format.isQuantised()) {
    codeTensor = k.tensor(name, form.type, {rows, form.cols});
    return;
  }
  codeTensor = k.tensor(name + "_codes", form.type,
                        {rows, form.cols / packingOf(form.coding)});
  if (format.scaling == Scaling::Static)
    staticTensor = k.tensor(staticScale);
  else if (format.scaling != Scaling::Power || form.coding != Coding::None)
    scaleTensor = k.tensor(name + "_scales", format.scaleType(F32),
                           {rows, format.scaleCols(form.paddedCols)});
}

Memory QuantisedRows::codes(Val count) const {
  return codeTensor->matrix(count, form.cols / packingOf(form.coding));
}

std::optional<Memory> QuantisedRows::scales(Val count) const {
  if (!scaleTensor)
    return std::nullopt;
  return scaleTensor->matrix(count, format.scaleCols(form.paddedCols));
}

Val QuantisedRows::staticScale() const {
  return staticTensor->array(1).loadNumber(0, 0, inside);
}

/// FNUZ reads OCP's codes as half of what they are: ours, and packed weights'.
Val QuantisedRows::forProduct(Val scales) const {
  if (form.coding != Coding::E4M3Fnuz)
    return scales;
  return scales *
         (specOf(form.format).weights.coding == Coding::E4M3 ? 4.0 : 2.0);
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
  if (staticTensor)
    return forProduct(staticScale());
  if (format.scaling != Scaling::Row)
    return 1.0;
  return scales(count)->load(column, rows, 0, {.colsInside = true});
}

void QuantisedRows::store(Val tile, Val count, Val row, Val col,
                          Hints hints) const {
  if (!format.isQuantised())
    return codes(count).store(tile, row, col, hints);
  int64_t width = tile.layout().shape()[Col];
  if (staticTensor)
    return write(clampMagnitude(tile.to(F32) * (1.0 / staticScale()),
                                greatestCode(format.coding)),
                 {}, /*mayBeNaN=*/true, width, count, row, col, hints);
  Val groups = tile.to(F32).reshape(format.reach ? format.reach : width);
  Scale scale =
      scaleFor(magnitudeBits(groups).reduce(kg::Combiner::Max, Col), format);
  write(groups * scale.inverse, scale, /*mayBeNaN=*/false, width, count, row,
        col, hints);
}

void QuantisedRows::store(Val tile, const Scale &scale, Val count, Val row,
                          Val col, Hints hints) const {
  write(tile.to(F32) * scale.inverse, scale, /*mayBeNaN=*/false,
        tile.layout().shape()[Col], count, row, col, hints);
}

/// Each row of `numbers` has been divided by its one scale, and the tile has
/// `width` columns.
void QuantisedRows::write(Val numbers, const Scale &scale, bool mayBeNaN,
                          int64_t width, Val count, Val row, Val col,
                          Hints hints) const {
  int64_t packing = packingOf(form.coding);
  Val stored;
  if (form.coding != Coding::None)
    stored = (mayBeNaN ? encodeOrNaN : encode)(numbers, form.coding);
  else if (format.scaling != Scaling::Power)
    stored = roundToCoding(numbers, format.coding);
  else
    stored = roundToCoding(numbers, format.coding) * scale.value;
  codes(count).store(stored.reshape(width / packing), row, col / packing,
                     hints);
  if (!scaleTensor)
    return;
  Val factors = forProduct(scale.stored);
  int64_t reach = numbers.layout().shape()[Col];
  // A row's only scale lies at column 0, and its other parts are out of bounds.
  scales(count)->store(factors.reshape(width / reach), row, col / reach,
                       {.rowsInside = hints.rowsInside});
}

/// Sets a grid of rows and, unless a workgroup needs `wholeRows`, of columns.
Layout QuantisedRows::coverInPieces(bool wholeRows) const {
  constexpr int64_t elements = fillThreads * fillVector;
  // Wide rows are cut where that wastes the fewest threads.
  int64_t width =
      std::min<int64_t>(std::bit_ceil<uint64_t>(form.paddedCols), elements);
  while (format.reach && width > 512 && form.cols % width != 0)
    width /= 2;
  k.setGrid({ceilDiv(maxRows, elements / width),
             wholeRows ? 1 : divideUp(form.paddedCols, width)});
  return k.coalesced({elements / width, width}, fillVector);
}

void QuantisedRows::fill(Memory floats, Val count) const {
  Layout layout = coverInPieces(format.scaling == Scaling::Row);
  auto [height, width] = layout.shape();
  Val row = k.blockId(0) * height;
  Hints hints{.rowsInside = height == 1, .colsInside = form.cols % width == 0};
  auto load = [&](Val col) { return floats.load(layout, row, col, hints); };

  k.when(row < count, [&] {
    if (format.scaling != Scaling::Row || form.cols <= width) {
      Val col = k.blockId(1) * width;
      return store(load(col), count, row, col, hints);
    }
    storeWholeRows(layout, load, count, row, hints);
  });
}

void QuantisedRows::storeWholeRows(const Layout &layout,
                                   llvm::function_ref<Val(Val)> load, Val count,
                                   Val row, Hints hints) const {
  Sweep sweep(k, {form.cols, fillVector, layout.shape(), /*isHeld=*/false},
              [&](const Chunk &chunk) { return Vals{load(chunk.col)}; });
  Scale scale = scaleOfRows(sweep, format);
  sweep.forEach([&](const Vals &tiles, const Chunk &chunk) {
    store(tiles[0], scale, count, row, chunk.col, hints);
  });
}

void QuantisedRows::fillFew(Memory floats, int64_t most, Val count,
                            Val first) const {
  int64_t width = std::min<int64_t>(std::bit_ceil<uint64_t>(form.paddedCols),
                                    k.threads() * fillVector);
  Layout layout = k.coalesced({most, width}, fillVector);
  Hints hints{.colsInside = form.cols % width == 0};
  auto load = [&](Val col) { return floats.load(layout, 0, col, hints); };
  if (format.scaling == Scaling::Row && form.cols > width)
    return storeWholeRows(layout, load, first + count, first, hints);
  k.loop(0, form.paddedCols, width,
         [&](Val col) { store(load(col), first + count, first, col, hints); });
}

void QuantisedRows::fill(const QuantisedRows &stored, Val count) const {
  Layout layout = coverInPieces(/*wholeRows=*/false);
  auto [height, width] = layout.shape();
  int64_t reach = format.reach ? format.reach : width;
  Val row = k.blockId(0) * height, col = k.blockId(1) * width;
  Val numbers = decodeE4m3(stored.codes(count).load(layout, row, col));
  Scale scale;
  if (std::optional<Memory> given = stored.scales(count))
    scale.stored =
        given->load(layout.grouped(reach), row, col / reach).reshape(1);
  if (format.scaling == Scaling::Power)
    scale.value = valueOfPower(scale.stored);
  write(numbers.reshape(reach), scale, /*mayBeNaN=*/true, width, count, row,
        col, {});
}

} // namespace kernelgen

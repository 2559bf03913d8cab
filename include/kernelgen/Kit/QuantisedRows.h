//===- QuantisedRows.h - Activations, as a product reads them ---*- C++ -*-===//

#ifndef KERNELGEN_KIT_QUANTISEDROWS_H
#define KERNELGEN_KIT_QUANTISEDROWS_H

#include "kernelgen/Kit/Product.h"
#include "kernelgen/Kit/Quantise.h"

namespace kernelgen {

/// Rows of activations, in the form in which a product reads them. Where the
/// format quantises them, the tensors are NAME_codes and NAME_scales.
class QuantisedRows {
public:
  QuantisedRows(KernelBuilder &k, const Arithmetic &arithmetic,
                const std::string &name, const Expr &rows, int64_t cols);

  /// The columns that writers must cover, so that every scale is set.
  int64_t paddedCols() const { return padded; }

  /// These take the number of rows that exist.
  ProductBuilder::Rows from(Val count, Val first) const;
  ProductBuilder::Rows gathered(Val count,
                                const ProductBuilder::Indices &indices) const;
  /// The scales that a product leaves to apply, of rows in that layout; or 1.
  Val rowScales(Val count, Val rows, const Layout &column) const;

  /// Writes a tile of the layer's type. It must hold all that share a scale.
  void store(Val tile, Val count, Val row, Val col, Hints hints) const;
  /// Writes a part of rows that have one scale each.
  void store(Val tile, const Scale &scale, Val count, Val row, Val col,
             Hints hints) const;

private:
  Memory codes(Val count) const;
  std::optional<Memory> scales(Val count) const;
  void write(Val groups, const Scale &scale, int64_t width, Val count, Val row,
             Val col, Hints hints) const;

  const Arithmetic &arithmetic;
  const OperandFormat &format;
  int64_t cols, padded;
  std::optional<Tensor> codeTensor, scaleTensor;
};

} // namespace kernelgen

#endif // KERNELGEN_KIT_QUANTISEDROWS_H

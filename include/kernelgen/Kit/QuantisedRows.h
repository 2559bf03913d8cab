//===- QuantisedRows.h - Activations, as a product reads them ---*- C++ -*-===//

#ifndef KERNELGEN_KIT_QUANTISEDROWS_H
#define KERNELGEN_KIT_QUANTISEDROWS_H

#include "kernelgen/Kit/Product.h"
#include "kernelgen/Kit/Quantise.h"

namespace kernelgen {

/// How rows of activations lie in memory.
struct RowForm {
  /// As that target's product reads rows of that length.
  static RowForm of(const Arithmetic &arithmetic, int64_t cols);
  /// As operations hand them on, alike on every target.
  static RowForm stored(Format format, int64_t cols);

  bool operator==(const RowForm &) const = default;
  /// For the names of kernels.
  std::string_view name() const {
    return coding == Coding::None ? nameOf(type) : codingNames.nameOf(coding);
  }

  Format format;
  /// None for floats.
  Coding coding;
  DataType type;
  /// Writers must cover `paddedCols`, so that every scale is set.
  int64_t cols, paddedCols;
};

/// Where the format quantises them, the tensors are NAME_codes and NAME_scales.
class QuantisedRows {
public:
  /// `staticScale` names the tensor that holds one, if the format has that.
  QuantisedRows(KernelBuilder &k, const RowForm &form, const std::string &name,
                const Expr &rows, const std::string &staticScale);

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

  /// Make the whole of a kernel that has `fillThreads`, and set its grid. The
  /// rows come from floats, or from the stored form of E4M3.
  void fill(Memory floats, Val count) const;
  void fill(const QuantisedRows &stored, Val count) const;
  /// Within any kernel: quantises up to `most` rows into those from `first` on.
  void fillFew(Memory floats, int64_t most, Val count, Val first) const;
  static constexpr int64_t fillThreads = 256;

  const RowForm form;

private:
  Memory codes(Val count) const;
  std::optional<Memory> scales(Val count) const;
  Val staticScale() const;
  Val forProduct(Val scales) const;
  Layout coverInPieces(bool wholeRows) const;
  void storeWholeRows(const Layout &layout, llvm::function_ref<Val(Val)> load,
                      Val count, Val row, Hints hints) const;
  void write(Val numbers, const Scale &scale, bool mayBeNaN, int64_t width,
             Val count, Val row, Val col, Hints hints) const;

  KernelBuilder &k;
  const OperandFormat &format;
  Expr maxRows;
  std::optional<Tensor> codeTensor, scaleTensor, staticTensor;
};

} // namespace kernelgen

#endif // KERNELGEN_KIT_QUANTISEDROWS_H

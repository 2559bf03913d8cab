//===- QuantisedMatrix.h - Weights, as a product reads them -----*- C++ -*-===//

#ifndef KERNELGEN_KIT_QUANTISEDMATRIX_H
#define KERNELGEN_KIT_QUANTISEDMATRIX_H

#include "kernelgen/Kit/Product.h"

namespace kernelgen {

/// A tensor of weights that the operation declares. NAME_scale, NAME_zero,
/// NAME_global_scale and NAME_bias go with it, where it has them.
struct WeightShape {
  std::string name;
  /// The tensor is a stack of this many, such as experts. Each holds
  /// `matrices`, one after the other or with their rows `interleaved`.
  int64_t count, matrices;
  int64_t rows, depth;
  bool interleaved = false;
};

/// A tensor that gains from being packed, and how it is.
struct WeightPacking {
  std::string tensor, tag;
  /// Once it is packed. Only zero points change theirs.
  DataType type;
  /// Of each in the stack: its rows, and their columns before and after.
  int64_t rows, cols, packedCols;
  /// Unless None, what its codes are changed to.
  Coding coding = Coding::None;
  /// Unless 0, all rows of this many columns come before the next ones.
  int64_t panel = 0;
};

/// Those of the weights and scales that this target would have packed.
std::vector<WeightPacking> packingsOf(ProductKind kind,
                                      const WeightShape &shape,
                                      const Architecture &arch);

void buildPacking(const Site &site, const WeightPacking &packing,
                  int64_t count);

/// Unpacks weights that go beside 16-bit activations, for a product whose kind
/// is `widened`. Their scales must each lie within a row.
void buildWidening(const Site &site, ProductKind kind,
                   const WeightShape &given);

/// Codes in any format, with their scales and biases, as one side of a product.
class QuantisedMatrix {
public:
  QuantisedMatrix(KernelBuilder &k, ProductKind kind, WeightShape given);

  /// One matrix's part of a tile of the output.
  struct Part {
    /// Its place in the stack, in i64.
    Val index;
    int64_t matrix;
    Val col;
    bool inside;
    /// Of a row of the part.
    Layout layout;
  };

  ProductBuilder::Rows rowsOf(const Part &part, bool readOnce) const;
  /// The scales that a product leaves to apply, by column; or 1.
  Val colScales(const Part &part) const;
  /// Where one scale serves the whole tensor.
  Val onlyScale() const { return scales->array(1).loadNumber(0, 0, inside); }
  /// By column; or -0, which changes nothing.
  Val bias(const Part &part) const;

private:
  /// A tensor that has a row for each of the weights', and the elements from
  /// one of the stack, one row, and one row of the same matrix to the next.
  struct Stack {
    Tensor base;
    Val stride, rowStride, matrixRowStride;
  };

  Stack declareStack();
  Stack stackOf(const Tensor &dense, int64_t cols) const;
  Memory matrixOf(const Stack &stack, const Part &part, int64_t cols) const;
  Memory panelsOf(const Tensor &tensor, const Part &part,
                  ProductBuilder::Panels panels, int64_t cols) const;
  Val byColumn(const Tensor &tensor, const Part &part) const;

  KernelBuilder &k;
  Arithmetic arithmetic;
  WeightShape shape;
  const OperandFormat &format;
  /// Packing may pad rows of either.
  int64_t codeCols, scaleCols;
  std::optional<Stack> codes;
  std::optional<Tensor> scales, zeros, globalScales, biases;
};

} // namespace kernelgen

#endif // KERNELGEN_KIT_QUANTISEDMATRIX_H

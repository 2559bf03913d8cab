//===- ExpertWeights.h - The right operand of an MoE stage ------*- C++ -*-===//

#ifndef KERNELGEN_LIB_KERNELS_EXPERTWEIGHTS_H
#define KERNELGEN_LIB_KERNELS_EXPERTWEIGHTS_H

#include "Product.h"

namespace kernelgen {

/// What `w1` or `w2` holds for each expert.
struct WeightShape {
  static WeightShape ofStage1(const MoeProblem &p) {
    return {"w1", 2, p.inter, p.hidden, p.interleaved};
  }
  static WeightShape ofStage2(const MoeProblem &p) {
    return {"w2", 1, p.hidden, p.inter, false};
  }

  std::string name;
  int64_t matrices, rows, depth;
  bool interleaved;
};

/// A tensor that gains from being packed, and how it is.
struct WeightPacking {
  std::string tensor, tag;
  DataType type;
  /// Of each expert: its rows, and their columns before and after.
  int64_t rows, cols, packedCols;
  /// Unless None, what its codes are changed to.
  Coding coding = Coding::None;
  /// Unless 0, all rows of this many columns come before the next ones.
  int64_t panel = 0;
  /// Whether the plain tensor has strides, as codes do and scales do not.
  bool isStrided = false;
};

/// Those of the stage's weights and scales that this target would have packed.
std::vector<WeightPacking> packingsOf(const MoeProblem &problem,
                                      const WeightShape &shape,
                                      const Architecture &arch);

void buildPacking(mlir::ModuleOp module, llvm::StringRef name,
                  const WeightPacking &packing, int64_t experts);

/// A stage's weights, with their scales and biases.
class ExpertWeights {
public:
  ExpertWeights(ProductBuilder &k, const MoeProblem &problem, WeightShape given,
                bool packed);

  /// One matrix's part of a tile of the output.
  struct Part {
    Val expert;
    int64_t matrix;
    Val col;
    bool inside;
  };

  ProductBuilder::Rows rowsOf(const Part &part, bool readOnce) const;
  /// The scales that a product leaves to apply, by column; or 1.
  Val colScales(const Part &part) const;
  Val addBias(Val sum, const Part &part) const;

private:
  /// A tensor that has a row for each of the weights', and the elements from
  /// one expert, one row, and one row of the same matrix to the next.
  struct Stack {
    Tensor base;
    Val expertStride, rowStride, matrixRowStride;
  };

  Stack declareStack(DataType type, int64_t experts);
  Stack stackOf(Tensor dense, int64_t cols) const;
  Memory matrixOf(const Stack &stack, const Part &part, int64_t cols) const;
  Memory panelsOf(Tensor tensor, const Part &part,
                  ProductBuilder::Panels panels, int64_t cols) const;
  Val byColumn(Tensor tensor, const Part &part) const;

  ProductBuilder &k;
  WeightShape shape;
  const OperandFormat &format;
  /// Packing may pad rows of either.
  int64_t codeCols, scaleCols;
  std::optional<Stack> codes;
  std::optional<Tensor> scales, biases;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_KERNELS_EXPERTWEIGHTS_H

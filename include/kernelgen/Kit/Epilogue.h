//===- Epilogue.h - What follows a product's sums ---------------*- C++ -*-===//

#ifndef KERNELGEN_KIT_EPILOGUE_H
#define KERNELGEN_KIT_EPILOGUE_H

#include "kernelgen/Builder/KernelBuilder.h"

namespace kernelgen {

/// Steps on tiles of f32, in the order in which they are added. The writer
/// rounds, or with QuantisedRows quantises.
class Epilogue {
public:
  /// Some of the columns of one matrix's tile.
  struct Piece {
    size_t matrix;
    /// Its first column, within the tile.
    int64_t first;
    Layout layout;
  };
  /// Gives a number, or a row, column or tile that fits the piece.
  using Term = std::function<Val(const Piece &)>;
  using Step = std::function<Val(Val, const Piece &)>;

  Epilogue &scale(Val factors);
  Epilogue &scale(const Term &factors);
  /// A bias, or a residual.
  Epilogue &add(const Term &addends);
  /// Both, with one rounding.
  Epilogue &scaleAndAdd(const Term &factors, const Term &addends);
  Epilogue &then(Step step);
  /// After all steps, makes one result of the two matrices'.
  Epilogue &gate(std::function<Val(Val gate, Val up)> activation);

  /// Cuts the sums so that a thread holds terms for at most `mostCols` columns
  /// at once, and writes each piece before it starts the next.
  void run(const Vals &sums, llvm::function_ref<void(Val, const Piece &)> write,
           unsigned mostCols = UINT_MAX) const;

private:
  llvm::SmallVector<Step> steps;
  std::function<Val(Val, Val)> activation;
};

} // namespace kernelgen

#endif // KERNELGEN_KIT_EPILOGUE_H

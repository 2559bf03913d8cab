//===- Line.h - A batch's work, laid end to end -----------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_LINE_H
#define KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_LINE_H

#include "kernelgen/Builder/KernelBuilder.h"

namespace kernelgen {

/// Each sequence takes a stretch of a line, as long as its cost. Every wave
/// measures the line for itself, so none waits for another.
class Line {
public:
  /// The costs of the sequences from the first on, as a row of that layout.
  /// Those past the batch must be 0.
  using Costs = std::function<Val(Val first, const Layout &layout)>;

  Line(KernelBuilder &k, Val sequences, Costs costs);

  Val length() const { return total; }

  /// A sequence, and where on the line it starts.
  struct Found {
    Val sequence, start;
  };
  /// What lies at each of those positions.
  llvm::SmallVector<Found, 2> find(llvm::ArrayRef<Val> positions) const;

private:
  Vals forEachChunk(const Vals &inits,
                    llvm::function_ref<Vals(Val, const Vals &)> body) const;

  KernelBuilder &k;
  Val sequences;
  Costs costs;
  Layout layout;
  /// Most batches have no others, and the first fetch waits for them.
  Val firstCosts;
  Val total;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_LINE_H

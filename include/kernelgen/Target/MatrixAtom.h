//===- MatrixAtom.h - One matrix instruction --------------------*- C++ -*-===//
//
// A product is c[M,N] += a[M,K] * b[N,K]^T. It always runs transposed, with `b`
// as the instruction's first operand: the instruction gives a lane consecutive
// rows of its result, which are then consecutive columns of ours.
//
// An instruction does not care which rows, columns or depths of the tile it is
// fed, as long as its operands and its result agree. So the accumulator's
// layout is free to choose them, and the operands' layouts follow from it.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TARGET_MATRIXATOM_H
#define KERNELGEN_TARGET_MATRIXATOM_H

#include "kernelgen/Layout/Layout.h"
#include "kernelgen/Support/DataType.h"

namespace kernelgen {

enum class MmaSide { A, B };

struct MatrixAtom {
  /// How the intrinsic takes its arguments.
  enum class Form { Mfma, Wmma, WmmaWithModifiers };

  /// The intrinsic's name, after "llvm.amdgcn.".
  std::string_view intrinsic;
  Form form;
  DataType type;
  /// Whether the intrinsic wants its operands as vectors of integers.
  bool takesIntegers;
  /// The fragments as the manual gives them: D[m][n], and A[m][k] or B[n][k].
  Layout result, operand;

  /// The instruction yields size x size results.
  int64_t size() const { return result.shape()[Row]; }
  int64_t depth() const { return operand.shape()[Col]; }

  /// The least depth at which each lane reads 16 bytes of a row.
  int64_t sliceDepth() const;

  /// Lays out `shape` over a grid of waves, such that lanes own up to 8
  /// neighbours in a row. Each wave's part must hold whole atoms.
  Layout accumulatorLayout(Point shape, Point waves) const;

  /// Whether this instruction can accumulate into that layout.
  bool accumulatesInto(const Layout &accumulator) const;

  /// The layout of `depth` columns of one operand. `partner`, the other
  /// operand's layout, dictates which lanes hold which columns; without one,
  /// lanes take 16 bytes at a time.
  Layout operandLayout(const Layout &accumulator, MmaSide side, int64_t depth,
                       const Layout *partner = nullptr) const;

  /// Whether `layout` can be fed to the instruction as that operand.
  bool takesOperand(const Layout &accumulator, MmaSide side,
                    const Layout &layout, const Layout &partner) const;
};

} // namespace kernelgen

#endif // KERNELGEN_TARGET_MATRIXATOM_H

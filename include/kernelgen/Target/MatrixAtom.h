//===- MatrixAtom.h - One matrix instruction --------------------*- C++ -*-===//
//
// A product is c[M,N] += a[M,K] * b[N,K]^T. On AMD it always runs transposed,
// with `b` as the instruction's first operand: the instruction gives a lane
// consecutive rows of its result, which are then consecutive columns of ours.
//
// Such an instruction does not care which rows, columns or depths of the tile
// it is fed, as long as its operands and its result agree. So the accumulator's
// layout is free to choose them, and the operands' layouts follow from it.
//
// NVIDIA's instruction is run by four waves, reads shared memory itself, and so
// leaves no such choice. Its first operand has 64 rows and its second any
// multiple of 8, so a product of few rows runs transposed.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TARGET_MATRIXATOM_H
#define KERNELGEN_TARGET_MATRIXATOM_H

#include "kernelgen/Layout/Layout.h"
#include "kernelgen/Support/Coding.h"
#include "kernelgen/Support/DataType.h"

namespace kernelgen {

enum class MmaSide { A, B };

/// What an instruction multiplies.
struct Factors {
  Factors(DataType type)
      : type(type), coding(type == DataType::I8 ? Coding::I8 : Coding::None) {}
  Factors(Coding coding, bool isScaled = false)
      : type(DataType::I8), coding(isScaled ? Coding::E4M3 : coding),
        isScaled(isScaled) {}

  /// Of the operands' tiles, in which codes are bytes.
  DataType type;
  Coding coding;
  /// Each operand may then also be E2M1, and has an E8M0 byte for each
  /// `scaleReach` numbers of a row.
  bool isScaled = false;
  static constexpr int64_t scaleReach = 32;

  DataType sumType() const {
    return coding == Coding::I8 ? DataType::I32 : DataType::F32;
  }
  bool operator==(const Factors &) const = default;
};

struct MatrixAtom {
  /// How the intrinsic takes its arguments.
  enum class Form {
    Mfma,
    /// It takes f32, so there is one for each register of an operand.
    MfmaWidened,
    MfmaWithFormats,
    Wmma,
    WmmaWithSigns,
    WmmaWithSignsAndHints,
    WmmaWithModifiers,
    WmmaWithSumModifier,
    WmmaWithFormats,
    Warpgroup
  };

  /// The intrinsic's name after "llvm.amdgcn.", or the types of a wgmma.
  std::string_view intrinsic;
  Form form;
  Factors factors;
  /// The intrinsic takes its operands as integers of this many bits, or if 0 as
  /// they are.
  unsigned operandBits;
  /// The fragments as the manual gives them: D[m][n], and A[m][k] or B[n][k].
  /// A warpgroup's result is as the kernel sees it, at its least.
  Layout result, operand;
  /// Where it has scales, their fragment.
  Layout scales;

  /// The rows of a result.
  int64_t size() const { return result.shape()[Row]; }
  int64_t depth() const { return operand.shape()[Col]; }

  bool isWarpgroup() const { return form == Form::Warpgroup; }
  /// The waves along M and N that run one instruction.
  Point leastWaves() const;
  /// The operand that the instruction takes first.
  MmaSide firstSide() const {
    return leastWaves()[Row] > 1 ? MmaSide::A : MmaSide::B;
  }
  bool readsRegisters(MmaSide side) const {
    return !isWarpgroup() || side == firstSide();
  }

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

  /// With scales, the layouts of `depth` numbers of an operand and of its
  /// scales. Their registers are in the order in which instructions take them.
  /// Where lanes supply the scales of different blocks, instructions take
  /// blocks that lie apart, so that one lane's scales lie together.
  Layout codeLayout(const Layout &accumulator, MmaSide side, int64_t depth,
                    Coding coding) const;
  Layout scaleLayout(const Layout &accumulator, MmaSide side,
                     int64_t depth) const;
  bool spreadsBlocks() const;

  /// Whether `layout` can be fed to the instruction as that operand.
  bool takesOperand(const Layout &accumulator, MmaSide side,
                    const Layout &layout, const Layout &partner) const;
};

} // namespace kernelgen

#endif // KERNELGEN_TARGET_MATRIXATOM_H

//===- Matrix.cpp - MFMA and WMMA instructions ----------------------------===//
//
// D = A x B + C, with square M x M results. The wave's lanes form groups of M.
// Lane i of a group holds part of row i of A, and of column i of B, C and D.
// The groups take turns along the other dimension, each for a run of elements.
//
// Products are added to C in the order of k, with one rounding each. Hardware's
// order and internal precision are not documented.
//
//===----------------------------------------------------------------------===//

#include "Decoders.h"
#include "HostCpu.h"

#include <cmath>
#include <cstring>

namespace kernelgen::emu {
namespace {

constexpr unsigned maxM = 32, maxK = 32;

struct Shape {
  /// Without the type of the inputs.
  std::string_view name;
  unsigned m;
  unsigned k;
  /// The length of a run along k in A and B, and along the rows in C and D.
  unsigned inputRun;
  unsigned outputRun;
};

constexpr Shape shapes[] = {
    {"v_mfma_f32_16x16x16", 16, 16, 4, 4},
    {"v_mfma_f32_32x32x8", 32, 8, 4, 4},
    {"v_wmma_f32_16x16x16", 16, 16, 4, 8},
    {"v_wmma_f32_16x16x32", 16, 32, 8, 8},
};

/// Sixteen lanes of one register, which are sixteen columns of a matrix row.
constexpr unsigned stripWidth = 16;

struct Product {
  unsigned m = 0;
  unsigned k = 0;
  bool isBf16 = false;
  /// For each even k and each row of D, where its M lanes start within the
  /// operand, in dwords.
  std::array<u16, maxK / 2> inputOffsets{};
  std::array<u16, maxM> outputOffsets{};
};

Product planProduct(const Shape &shape, bool isBf16, unsigned lanes) {
  Product product{shape.m, shape.k, isBf16};
  unsigned groups = lanes / shape.m;
  auto offsetOf = [&](unsigned position, unsigned run, unsigned perRegister) {
    unsigned group = position / run % groups;
    unsigned element = position / (run * groups) * run + position % run;
    return element / perRegister * lanes + group * shape.m;
  };
  for (unsigned k = 0; k < shape.k; k += 2)
    product.inputOffsets[k / 2] = offsetOf(k, shape.inputRun, 2);
  for (unsigned row = 0; row < shape.m; ++row)
    product.outputOffsets[row] = offsetOf(row, shape.outputRun, 1);
  return product;
}

/// Indexed by k, then by the row of A or the column of B.
using Input = float[maxK][maxM];

template <float (*Widen)(u32)>
[[gnu::always_inline]] inline void unpack(const Product &product,
                                          const u32 *__restrict from,
                                          Input &__restrict to) {
  for (unsigned strip = 0; strip < product.m; strip += stripWidth)
    for (unsigned k = 0; k < product.k; k += 2) {
      const u32 *pairs = from + product.inputOffsets[k / 2] + strip;
      float *even = to[k] + strip, *odd = to[k + 1] + strip;
#pragma clang loop unroll(disable) vectorize(assume_safety)
      for (size_t i = 0; i < stripWidth; ++i) {
        even[i] = Widen(pairs[i]);
        odd[i] = Widen(pairs[i] >> 16);
      }
    }
}

using Floats = float __attribute__((vector_size(32)));
using Integers = i32 __attribute__((vector_size(32)));
constexpr unsigned vectorWidth = 8;

/// A block of four rows by sixteen columns fits in the host's registers.
constexpr unsigned blockRows = 4, blockVectors = stripWidth / vectorWidth;

[[gnu::always_inline]] inline void
multiplyBlock(const Product &product, const Input &a, const Input &b,
              const u32 *c, u32 *d, unsigned row, unsigned column) {
  constexpr unsigned count = blockRows * blockVectors;
  auto offsetOf = [&](unsigned i) {
    return product.outputOffsets[row + i / blockVectors] + column +
           i % blockVectors * vectorWidth;
  };
  Floats sums[count];
#pragma GCC unroll 8
  for (unsigned i = 0; i < count; ++i)
    std::memcpy(&sums[i], c + offsetOf(i), sizeof(Floats));
  for (size_t k = 0; k < product.k; ++k) {
    const float *lefts = a[k] + row, *rights = b[k] + column;
#pragma GCC unroll 8
    for (size_t i = 0; i < count; ++i) {
      Floats right;
      std::memcpy(&right, rights + i % blockVectors * vectorWidth,
                  sizeof right);
      Floats left = lefts[i / blockVectors] - Floats{};
      sums[i] = __builtin_elementwise_fma(left, right, sums[i]);
    }
  }
#pragma GCC unroll 8
  for (unsigned i = 0; i < count; ++i) {
    Integers isNan = sums[i] != sums[i];
    Integers bits = isNan ? 0x7FC00000 : __builtin_bit_cast(Integers, sums[i]);
    std::memcpy(d + offsetOf(i), &bits, sizeof bits);
  }
}

/// `c` is either `d` itself, or apart from it.
void multiply(const Product &product, const u32 *a, const u32 *b, const u32 *c,
              u32 *d) {
  alignas(32) Input left, right;
  if (product.isBf16) {
    unpack<widenBf16>(product, a, left);
    unpack<widenBf16>(product, b, right);
  } else {
    unpack<widenF16>(product, a, left);
    unpack<widenF16>(product, b, right);
  }
  for (unsigned row = 0; row < product.m; row += blockRows)
    for (unsigned column = 0; column < product.m; column += stripWidth)
      multiplyBlock(product, left, right, c, d, row, column);
}

} // namespace

Action decodeMatrix(Statement &statement) {
  std::string_view name = statement.name();
  bool isBf16 = consumeSuffix(name, "_bf16");
  if (!isBf16 && !consumeSuffix(name, "_f16"))
    return {};
  const Shape *shape = std::ranges::find(shapes, name, &Shape::name);
  if (shape == std::end(shapes))
    return {};

  Operand d = statement.vector(Slot::Dst), a = statement.vector(Slot::Src0);
  Operand b = statement.vector(Slot::Src1);
  Operand c = statement.operand(Type::F32, Slot::Src2);
  // Hints to the operand cache.
  statement.flag("matrix_a_reuse");
  statement.flag("matrix_b_reuse");

  Product product = planProduct(*shape, isBf16, statement.arch().waveSize);
  return [=, multiply = forThisHost<multiply>()](Wave &wave) {
    if (!wave.exec())
      return;
    wave.requireEveryLane("a matrix instruction");
    size_t count = size_t{product.m} * product.m;
    std::array<u32, size_t{maxM} * maxM> copy;
    const u32 *addend = copy.data();
    if (!c.isVgpr())
      std::fill_n(copy.begin(), count, static_cast<u32>(wave.read(c)));
    else if (wave.vgpr(c) != wave.vgpr(d))
      std::copy_n(wave.vgpr(c), count, copy.begin());
    else
      addend = wave.vgpr(c);
    multiply(product, wave.vgpr(a), wave.vgpr(b), addend, wave.vgpr(d));
    wave.matrixFlops += 2 * count * product.k;
  };
}

} // namespace kernelgen::emu

//===- MatrixProduct.cpp - The arithmetic of matrix instructions ----------===//

#include "MatrixProduct.h"

#include "HostCpu.h"
#include "SmallFloat.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace kernelgen::emu {
namespace {

/// Sixteen lanes of one register, which are sixteen columns of a matrix row.
constexpr unsigned stripWidth = 16;

/// Indexed by k, then by the row of A or the column of B.
using Unpacked = float[maxK][maxM];

template <float (*Widen)(u32)>
[[gnu::always_inline]] inline void
unpackPairs(const MatrixProduct &product, const MatrixInput &input,
            const u32 *__restrict from, Unpacked &__restrict to) {
  for (unsigned strip = 0; strip < product.m; strip += stripWidth)
    for (unsigned k = 0; k < product.k; k += 2) {
      auto [firstLane, element] = input.places[k];
      const u32 *pairs = from + element / 2 * product.lanes + firstLane + strip;
      float *even = to[k] + strip, *odd = to[k + 1] + strip;
#pragma clang loop unroll(disable) vectorize(assume_safety)
      for (size_t i = 0; i < stripWidth; ++i) {
        even[i] = Widen(pairs[i]);
        odd[i] = Widen(pairs[i] >> 16);
      }
    }
}

[[gnu::always_inline]] inline void unpackEach(const MatrixProduct &product,
                                              const MatrixInput &input,
                                              const u32 *__restrict from,
                                              Unpacked &__restrict to) {
  for (unsigned k = 0; k < product.k; ++k) {
    auto [firstLane, element] = input.places[k];
    for (unsigned i = 0; i < product.m; ++i) {
      u32 code = packedElement(from + firstLane + i, product.lanes, element,
                               input.bits);
      to[k][i] = input.values ? input.values[code] : asFloat(code);
    }
  }
}

[[gnu::always_inline]] inline void unpack(const MatrixProduct &product,
                                          const MatrixInput &input,
                                          const u32 *from, Unpacked &to) {
  using Kind = MatrixInput::Kind;
  if (input.kind == Kind::BF16)
    unpackPairs<widenBf16>(product, input, from, to);
  else if (input.kind == Kind::F16)
    unpackPairs<widenF16>(product, input, from, to);
  else
    unpackEach(product, input, from, to);
  if (!product.flushes.factors)
    return;
  float least = input.kind == Kind::F16 ? 0x1p-14F : 0x1p-126F;
  for (unsigned k = 0; k < product.k; ++k)
    for (unsigned i = 0; i < product.m; ++i)
      to[k][i] = std::abs(to[k][i]) < least ? 0 : to[k][i];
}

using Floats = float __attribute__((vector_size(32)));
using Integers = i32 __attribute__((vector_size(32)));
constexpr unsigned vectorWidth = 8;

/// A block of four rows by sixteen columns fits in the host's registers.
constexpr unsigned blockRows = 4, blockVectors = stripWidth / vectorWidth;

struct Depth {
  unsigned first, end;
};

[[gnu::always_inline]] inline void
multiplyBlock(const MatrixProduct &product, const Unpacked &a,
              const Unpacked &b, Depth depth, const u32 *c, u32 *d,
              unsigned row, unsigned column) {
  constexpr unsigned count = blockRows * blockVectors;
  auto offsetOf = [&](unsigned i) {
    return product.rowOffsets[row + i / blockVectors] + column +
           i % blockVectors * vectorWidth;
  };
  Floats sums[count];
#pragma GCC unroll 8
  for (unsigned i = 0; i < count; ++i)
    std::memcpy(&sums[i], c + offsetOf(i), sizeof(Floats));
  for (size_t k = depth.first; k < depth.end; ++k) {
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
    // NOLINTNEXTLINE(misc-redundant-expression): isnan takes no vector.
    Integers isNan = sums[i] != sums[i];
    Integers bits = isNan ? 0x7FC00000 : __builtin_bit_cast(Integers, sums[i]);
    std::memcpy(d + offsetOf(i), &bits, sizeof bits);
  }
}

[[gnu::always_inline]] inline void accumulate(const MatrixProduct &product,
                                              const Unpacked &a,
                                              const Unpacked &b, Depth depth,
                                              const u32 *c, u32 *d) {
  for (unsigned row = 0; row < product.m; row += blockRows)
    for (unsigned column = 0; column < product.m; column += stripWidth)
      multiplyBlock(product, a, b, depth, c, d, row, column);
}

/// The scales multiply the sum of each block, in a range that holds them both.
[[gnu::always_inline]] inline void
accumulateScaled(const MatrixProduct &product, const Unpacked &a,
                 const Unpacked &b, const BlockScales &scales, const u32 *c,
                 u32 *d) {
  static constexpr std::array<u32, size_t{maxM} * maxM> zeros{};
  std::array<u32, zeros.size()> sums;
  for (unsigned block = 0, k = 0; k < product.k; ++block, c = d) {
    accumulate(product, a, b, {k, k + scales.blockSize}, zeros.data(),
               sums.data());
    k += scales.blockSize;
    for (size_t row = 0, m = product.m; row < m; ++row) {
      size_t first = product.rowOffsets[row];
      double left = scales.a[block][row];
      for (size_t column = 0; column < m; ++column) {
        double scaled =
            asFloat(sums[first + column]) * left * scales.b[block][column];
        d[first + column] = canonicalBits(
            static_cast<float>(scaled + asFloat(c[first + column])));
      }
    }
  }
}

void multiply(const MatrixProduct &product, const u32 *a, const u32 *b,
              const BlockScales *scales, const u32 *c, u32 *d) {
  alignas(32) Unpacked left, right;
  unpack(product, product.a, a, left);
  unpack(product, product.b, b, right);
  size_t size = size_t{product.m} * product.m;
  if (product.flushes.addend) {
    std::transform(c, c + size, d, flushSubnormal);
    c = d;
  }
  if (scales)
    accumulateScaled(product, left, right, *scales, c, d);
  else
    accumulate(product, left, right, {0, product.k}, c, d);
  if (product.flushes.result)
    std::transform(d, d + size, d, flushSubnormal);
}

} // namespace

Multiply matrixMultiplier() { return forThisHost<multiply>(); }

} // namespace kernelgen::emu

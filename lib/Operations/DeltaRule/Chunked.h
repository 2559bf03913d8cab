//===- Chunked.h - The delta rule, on the matrix unit -----------*- C++ -*-===//
//
// Within a chunk, let y_i be the sum of the log decays up to token i, Y that of
// all, and S the state before it. Token i adds k_i (x) d_i to the state, where
//
//     (I + A) D = beta (V - faded_k S)     A_ij = beta_i k_i.k_j e^(y_i - y_j)
//
// for j < i, and faded_k_i = e^(y_i) k_i. So with M = (I + A)^-1 beta,
//
//     E   = V - faded_k S
//     out = faded_q S + scores E      scores = [q_i.k_j e^(y_i - y_j)] M
//     S   = e^Y S + late_k^T E        late_k = M^T [e^(Y - y_i) k_i]
//
// No exponent is above 0. The state is summed in f32, and only its copies are
// rounded. D is never formed: where keys are alike, its rows mostly cancel.
//
// Where all channels decay alike, faded_k and faded_q are only the call's k and
// q times a factor for each token. The scan then applies those to its sums,
// if it has the registers to fetch the call's own.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_OPERATIONS_DELTARULE_CHUNKED_H
#define KERNELGEN_LIB_OPERATIONS_DELTARULE_CHUNKED_H

#include "Kernels.h"

namespace kernelgen {

/// A wave takes so many rows of each product, so waves trade no sums.
inline constexpr int64_t rowsOfWave = 16;
/// The columns of a state that one workgroup of the scan carries.
inline constexpr int64_t scanCols = 64;
/// No prompt has more chunks than it has whole runs of this many tokens.
inline constexpr int64_t fadeRun = mostDecodeTokens / 2;

/// What the first kernel leaves for the scan.
class ChunkedBuilder : public DeltaBuilder {
protected:
  ChunkedBuilder(const Site &site, const DeltaProblem &problem, int64_t length,
                 int64_t height)
      : DeltaBuilder(site, problem, height / rowsOfWave), length(length),
        depth(coverOf(p.keyDim)), scores(depth), queries(scores + length),
        keys(queries + depth), q(tensor("q")), k(tensor("k")),
        copiesKeys(p.channelDecay || !fillsTiles(p) || p.valueDim < scanCols ||
                   site.arch().staging == Staging::TensorMover),
        fadeRows(p.channelDecay ? 1 : scanCols / rowsOfWave),
        fadeWidth(p.channelDecay ? depth : length),
        width(copiesKeys ? keys + depth : queries),
        rows(tensor("chunks", p.type,
                    {p.valueHeads, Expr::named("tokens"), width})),
        fades(tensor("fades", DataType::F32,
                     {p.valueHeads, Expr::named("tokens") / fadeRun * fadeRows,
                      fadeWidth})) {}

  Layout sumsOf(Point shape) const {
    const Architecture &arch = target().arch();
    int64_t size = arch.atoms.front().isWarpgroup() ? 64 : rowsOfWave;
    return arch.findAtom(p.type, size)->accumulatorLayout(shape, {waves(), 1});
  }
  Val zeros(const Layout &layout) {
    return constant(DataType::F32, 0).broadcast(layout);
  }
  /// sums + a b^T.
  Val multiply(auto a, Memory b, Val sums) {
    return mma({a.value()}, {b.value()}, sums, /*readAhead=*/false);
  }

  /// From that token on.
  Memory rowsOf(const Head &head, Val row) const {
    const Sequence &tokens = head.entry.tokens;
    Val first =
        head.number.to(DataType::I64) * batch.sequences.rows.to(DataType::I64) +
        (tokens.outer + row).to(DataType::I64);
    return rows.view(first * width, tokens.count - row, width, width);
  }
  /// Each chunk has a row of its channels' decays, or else these.
  enum FadeRow : uint8_t { OfState, OfKeys, OfQueries };
  Memory fadesOf(const Head &head, Val firstChunk = 0) const {
    Val count = batch.sequences.rows / fadeRun;
    Val first = head.entry.tokens.outer / fadeRun + firstChunk;
    return fades.view((head.number.to(DataType::I64) * count.to(DataType::I64) +
                       first.to(DataType::I64)) *
                          (fadeRows * fadeWidth),
                      (count - first) * fadeRows, fadeWidth, fadeWidth);
  }

  const int64_t length, depth;
  /// The first column of each part of a token's row. The last two are there
  /// if it `copiesKeys`.
  const int64_t lateKeys = 0, scores, queries, keys;
  const Tensor q, k;
  /// Checking columns takes registers, and so do more kinds of descriptor.
  const bool copiesKeys;
  const int64_t fadeRows, fadeWidth;

private:
  int64_t width;
  Tensor rows, fades;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_DELTARULE_CHUNKED_H

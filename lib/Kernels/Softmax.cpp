//===- Softmax.cpp - Softmax along each row -------------------------------===//
//
// A row that fits in registers is read once. A longer one is read twice: first
// for its maximum and its sum together, then backwards, so that what was read
// last is still in the cache.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"

#include "kernelgen/Support/Math.h"

#include <bit>
#include <cfloat>
#include <numbers>

namespace kernelgen {
namespace {

using enum DataType;
using kg::Combiner;

constexpr int64_t vectorBytes = 16;
constexpr int64_t leastThreads = 256;
/// The vectors that a thread should have in flight, and the most elements that
/// it can hold.
constexpr int64_t vectorsInFlight = 4, mostElements = 32;

/// A workgroup covers its rows in chunks of one vector for each thread.
struct Cover {
  Cover(const SoftmaxProblem &problem, int64_t alignment)
      : vector(alignment / bytesOf(problem.type)) {
    int64_t share = vectorsInFlight * vectorBytes / bytesOf(problem.type);
    int64_t lanes = std::min<int64_t>(
        std::bit_ceil<uint64_t>(divideUp(problem.cols, share)),
        maxWorkgroupThreads);
    // Short rows are still read by neighbouring lanes.
    lanes =
        std::max<int64_t>(lanes, std::bit_floor<uint64_t>(std::min<int64_t>(
                                     problem.cols / vector, leastThreads / 8)));
    threads = std::max(lanes, leastThreads / (lanes > 32 ? 2 : 1));
    chunk = {threads / lanes, lanes * vector};
    fits = problem.cols <= lanes * mostElements;
  }

  int64_t vector, threads;
  Point chunk;
  bool fits;
};

/// e^(x - peak). Subtracting first is exact even for masks near the least f32.
Val weightOf(Val x, Val peak) {
  return ((x - peak) * std::numbers::log2e).flushingExp2();
}

/// A row of only -inf has no weight, and gives zeros.
Val inverseOf(Val sum) { return select(sum == 0.0, 0.0, sum.reciprocal()); }

class SoftmaxBuilder : public KernelBuilder {
public:
  SoftmaxBuilder(mlir::ModuleOp module, llvm::StringRef name,
                 const SoftmaxProblem &problem, int64_t alignment,
                 const Cover &cover)
      : KernelBuilder(module, name,
                      cover.threads / kg::targetOf(module).arch().waveSize),
        cols(problem.cols), layout(coalesced(cover.chunk, cover.vector)) {
    Expr count = Expr::named("rows");
    int64_t height = cover.chunk[Row];
    setGrid({ceilDiv(count, height)});
    Val first = blockId(0) * height;
    Val rows = height == 1 ? Val(1) : size(count) - first;
    auto rowsOf = [&](llvm::StringRef name) {
      auto [base, strides] = stridedTensor(name, problem.type, {count, cols},
                                           alignment, maxStride);
      return base.view(first.to(I64) * strides[0], rows, cols, strides[0]);
    };
    x = rowsOf("x");
    out = rowsOf("out");
  }

  void buildInRegisters();
  void buildInTwoPasses();

private:
  Val read(const Layout &part, Val col, bool isWhole, bool isLast) {
    Val tile = x->load(part, 0, col, {false, isWhole, isLast}).to(F32);
    return isWhole ? tile
                   : select(indices(part, Col) + col < cols, tile, -INFINITY);
  }
  void write(Val tile, Val col, bool isWhole) {
    out->store(tile, 0, col, {.colsInside = isWhole, .nontemporal = true});
  }

  int64_t cols;
  Layout layout;
  std::optional<Memory> x, out;
};

void SoftmaxBuilder::buildInRegisters() {
  int64_t width = layout.shape()[Col];
  Vals chunks;
  for (int64_t col = 0; col < cols; col += width)
    chunks.push_back(read(layout, col, col + width <= cols, /*isLast=*/true));

  Val peak = -FLT_MAX;
  for (Val chunk : chunks)
    peak = max(chunk.reduceInThread(Combiner::Max, Col), peak);
  peak = peak.reduce(Combiner::Max, Col);
  Val sum = -0.0;
  for (Val &chunk : chunks) {
    chunk = weightOf(chunk, peak);
    sum = chunk.reduceInThread(Combiner::Add, Col) + sum;
  }
  Val factor = inverseOf(sum.sum(Col));
  for (int64_t col = 0; col < cols; col += width)
    write(chunks[col / width] * factor, col, col + width <= cols);
}

void SoftmaxBuilder::buildInTwoPasses() {
  int64_t vector = layout.vectorWidth(Col);
  int64_t share = std::max(vector * vectorsInFlight, mostElements / 2);
  int64_t width = threads() * share, whole = cols / width * width;
  Layout part = coalesced({1, width}, vector);

  // Each thread keeps a peak and a sum of its own, so the loop has no barrier.
  auto absorb = [&](Val tile, const Vals &state) -> Vals {
    Val peak = max(tile.reduceInThread(Combiner::Max, Col), state[0]);
    return {peak, fma(state[1], weightOf(state[0], peak),
                      weightOf(tile, peak).reduceInThread(Combiner::Add, Col))};
  };
  Vals state{constant(F32, -FLT_MAX).broadcast(part.folded(Col)),
             constant(F32, 0).broadcast(part.folded(Col))};
  state = loop(0, whole, width, state, [&](Val col, const Vals &before) {
    return absorb(read(part, col, true, false), before);
  });
  Val tail;
  if (whole < cols) {
    tail = read(part, whole, false, true);
    state = absorb(tail, state);
  }

  Val peak = state[0].reduce(Combiner::Max, Col);
  Val factor = inverseOf((state[1] * weightOf(state[0], peak)).sum(Col));
  if (whole < cols)
    write(weightOf(tail, peak) * factor, whole, false);
  loop(0, whole, width, [&](Val done) {
    Val col = (whole - width) - done;
    write(weightOf(read(part, col, true, true), peak) * factor, col, true);
  });
}

} // namespace

kg::KernelOp buildSoftmax(mlir::ModuleOp module, llvm::StringRef name,
                          const SoftmaxProblem &problem, int64_t alignment) {
  Cover cover(problem, alignment);
  SoftmaxBuilder k(module, name, problem, alignment, cover);
  cover.fits ? k.buildInRegisters() : k.buildInTwoPasses();
  return k.op();
}

} // namespace kernelgen

//===- LinearInput.cpp - Floats into an int8 product's left operand -------===//
//
// Activates, rotates and quantises each row. One that fits in registers is read
// once. A longer one is made twice: first for its peak, then for its codes.
//
//===----------------------------------------------------------------------===//

#include "Activation.h"
#include "Kernels.h"
#include "Quantise.h"

#include "kernelgen/Support/Math.h"

#include <bit>

namespace kernelgen {
namespace {

using enum DataType;

/// A thread's neighbouring columns, whose codes are one store.
constexpr int64_t vector = 16;
/// With more of either, the registers run out on some target.
constexpr int64_t mostVectors = 4, mostThreads = 512;
constexpr int64_t leastThreads = 128;

/// A workgroup covers its rows in chunks of one vector for each thread.
Point chunkFor(int64_t cols) {
  int64_t vectors = std::bit_ceil<uint64_t>(divideUp(cols, vector));
  int64_t lanes = std::clamp(vectors / mostVectors,
                             std::min(vectors, leastThreads / 2), mostThreads);
  return {divideUp(leastThreads, lanes), lanes * vector};
}

/// Gives each element the value in the column that differs from its own in the
/// bit `distance`. That bit is first turned into the only one of an axis. In
/// integers, the pair's sum less one of them is then just a move.
Val neighbours(Val tile, int64_t distance) {
  auto [rows, cols] = tile.layout().shape();
  Val pairs = tile.bitsAs(I32).reshape(distance).transpose().reshape(2);
  return (pairs.sum(Col) - pairs)
      .reshape(rows * cols / distance)
      .transpose()
      .reshape(cols)
      .bitsAs(F32);
}

/// Each Kronecker factor mixes four columns: y0 = (x0 + x1) + (x2 - x3), and so
/// on. No sum depends on the layout, so every target gives the same bits.
Val rotate(Val tile, int64_t run) {
  tile = tile * (1 / std::sqrt(static_cast<double>(run)));
  for (int64_t distance = 1; distance < run; distance *= 4) {
    Val other = neighbours(tile, distance);
    tile = (tile + other) + neighbours(tile - other, 2 * distance);
  }
  return tile;
}

/// Each thread keeps a peak of its own until the row's end.
Val raised(Val peaks, Val tile) {
  return max(peaks, magnitudeBits(tile).reduceInThread(kg::Combiner::Max, Col));
}

class InputBuilder : public KernelBuilder {
public:
  InputBuilder(mlir::ModuleOp module, llvm::StringRef name,
               const GemmProblem &problem, Point chunk);

  void buildInRegisters();
  void buildInTwoPasses();

private:
  Val read(Val col);
  Val writeScales(Val peaks);
  void write(Val tile, Val factors, Val col) {
    codes->store(encode(tile * factors, Coding::I8), 0, col, hints);
  }
  Val noPeaks() { return constant(I32, 0).broadcast(layout.folded(Col)); }

  LinearInput input;
  int64_t cols, width;
  Layout layout;
  Hints hints;
  std::optional<Memory> x, up, codes, rowScales;
};

InputBuilder::InputBuilder(mlir::ModuleOp module, llvm::StringRef name,
                           const GemmProblem &problem, Point chunk)
    : KernelBuilder(module, name,
                    chunk[Row] * chunk[Col] / vector /
                        kg::targetOf(module).arch().waveSize),
      input(*problem.input), cols(problem.k), width(chunk[Col]),
      layout(coalesced(chunk, vector)), hints{.colsInside = cols % width == 0} {
  Expr m = Expr::named("m");
  setGrid({ceilDiv(m, chunk[Row])});
  Val first = blockId(0) * chunk[Row];
  Val rows = chunk[Row] == 1 ? Val(1) : size(m) - first;
  first = first.to(I64);

  bool isGated = input.activation == InputActivation::Swiglu;
  int64_t stride = isGated ? 2 * cols : cols;
  Tensor source = tensor("x", input.type, {m, stride});
  x = source.view(first * stride, rows, cols, stride);
  if (isGated)
    up = source.view(first * stride + cols, rows, cols, stride);
  codes = tensor("a", I8, {m, cols}).view(first * cols, rows, cols, cols);
  rowScales = tensor("a_scale", F32, {m}).view(first, rows, 1, 1);
}

/// Past the row's end it gives zeros, which stay zeros.
Val InputBuilder::read(Val col) {
  Val tile = x->load(layout, 0, col, hints).to(F32);
  if (up)
    tile = activate(Activation::Silu, tile,
                    up->load(layout, 0, col, hints).to(F32));
  else if (input.activation == InputActivation::GeluTanh)
    tile = activate(Activation::GeluTanh, tile, 1.0);
  return input.rotation ? rotate(tile, input.rotation) : tile;
}

/// Returns each row's inverse scale.
Val InputBuilder::writeScales(Val peaks) {
  Scale scale = scaleFor(peaks.reduce(kg::Combiner::Max, Col),
                         specOf(Format::Int8).activations);
  rowScales->store(scale.stored, 0, 0);
  return scale.inverse;
}

void InputBuilder::buildInRegisters() {
  Vals chunks;
  Val peaks = noPeaks();
  for (int64_t col = 0; col < cols; col += width)
    peaks = raised(peaks, chunks.emplace_back(read(col)));
  Val factors = writeScales(peaks);
  for (int64_t col = 0; col < cols; col += width)
    write(chunks[col / width], factors, col);
}

void InputBuilder::buildInTwoPasses() {
  auto absorb = [&](Val col, const Vals &peaks) -> Vals {
    return {raised(peaks[0], read(col))};
  };
  Val factors = writeScales(loop(0, cols, width, {noPeaks()}, absorb)[0]);
  loop(0, cols, width, [&](Val col) { write(read(col), factors, col); });
}

} // namespace

void buildLinearInput(mlir::ModuleOp module, llvm::StringRef name,
                      const GemmProblem &problem) {
  Point chunk = chunkFor(problem.k);
  InputBuilder k(module, name, problem, chunk);
  problem.k <= mostVectors *chunk[Col] ? k.buildInRegisters()
                                       : k.buildInTwoPasses();
}

} // namespace kernelgen

//===- MatrixAtom.cpp - One matrix instruction ----------------------------===//

#include "kernelgen/Target/MatrixAtom.h"

#include <algorithm>

namespace kernelgen {
namespace {

constexpr int64_t vectorBytes = 16;
/// Eight 16-bit results make a 16-byte store.
constexpr unsigned resultRunBits = 3;

unsigned countOnAxis(const TileBits &bits, Axis axis) {
  return std::ranges::count(bits, std::optional(axis), &TileBit::axis);
}

/// The bit of `accumulator` that plays `bit` of the instruction's result.
TileBit actorOf(TileBit bit, const Layout &result, const Layout &accumulator) {
  for (size_t i = 0; i < result.registers.size(); ++i)
    if (result.registers[i] == bit)
      return accumulator.registers[i];
  return accumulator
      .lanes[std::ranges::find(result.lanes, bit) - result.lanes.begin()];
}

/// Adds registers up to a warpgroup's share of the tile, and then waves.
Layout repeat(Layout layout, Point shape, Point waves, Point leastWaves) {
  Point held = layout.shape();
  for (TileBits *bits : {&layout.registers, &layout.waves})
    for (Axis axis : {Col, Row}) {
      int64_t groups =
          bits == &layout.waves ? 1 : waves[axis] / leastWaves[axis];
      for (; held[axis] < shape[axis] / groups; held[axis] *= 2)
        bits->push_back({axis, log2Of(held[axis])});
    }
  return layout;
}

/// The layout of `count` fragments, which take turns in runs of `run` columns.
/// The registers of `fragment` start with those along its columns.
Layout repeatAlongDepth(Layout fragment, int64_t count, int64_t run) {
  for (TileBits *bits : {&fragment.registers, &fragment.lanes})
    for (TileBit &bit : *bits)
      if (bit.axis == Col && bit.index >= log2Of(run))
        bit.index += log2Of(count);
  for (unsigned i = 0; i < log2Of(count); ++i)
    fragment.registers.insert(fragment.registers.begin() +
                                  countOnAxis(fragment.registers, Col),
                              TileBit::col(log2Of(run) + i));
  return fragment;
}

bool holdsAll(const TileBits &bits, const TileBits &wanted) {
  return std::ranges::all_of(
      wanted, [&](TileBit bit) { return std::ranges::count(bits, bit) != 0; });
}

} // namespace

Point MatrixAtom::leastWaves() const {
  return {1 << countOnAxis(result.waves, Row),
          1 << countOnAxis(result.waves, Col)};
}

int64_t MatrixAtom::sliceDepth() const {
  if (isWarpgroup())
    return depth();
  int64_t perLane = vectorBytes / bytesOf(factors.type);
  return std::max(depth(), perLane << countOnAxis(operand.lanes, Col));
}

Layout MatrixAtom::accumulatorLayout(Point shape, Point waves) const {
  if (isWarpgroup())
    return repeat(result, shape, waves, leastWaves());
  std::array<unsigned, 2> used{};
  auto next = [&](Axis axis) { return TileBit{axis, used[axis]++}; };
  auto bitsPerWave = [&](Axis axis) {
    return log2Of(shape[axis] / waves[axis]);
  };

  Layout layout;
  unsigned runBits = std::min(
      resultRunBits, bitsPerWave(Col) - countOnAxis(result.lanes, Row));
  while (used[Col] < runBits)
    layout.registers.push_back(next(Col));
  for (TileBit bit : result.lanes)
    layout.lanes.push_back(next(bit.axis == Row ? Col : Row));
  for (Axis axis : {Col, Row})
    while (used[axis] < bitsPerWave(axis))
      layout.registers.push_back(next(axis));
  for (Axis axis : {Col, Row})
    while (used[axis] < log2Of(shape[axis]))
      layout.waves.push_back(next(axis));
  return layout;
}

bool MatrixAtom::accumulatesInto(const Layout &accumulator) const {
  if (isWarpgroup())
    return accumulator.lanes == result.lanes &&
           accumulator.waves.size() >= result.waves.size() &&
           std::equal(result.waves.begin(), result.waves.end(),
                      accumulator.waves.begin()) &&
           holdsAll(accumulator.registers, result.registers);
  auto startsLike = [](const TileBits &ours, const TileBits &swapped) {
    return ours.size() >= swapped.size() &&
           std::equal(swapped.begin(), swapped.end(), ours.begin(),
                      [](TileBit a, TileBit b) { return a.axis == b.axis; });
  };
  Layout swapped = result.transposed();
  return startsLike(accumulator.registers, swapped.registers) &&
         startsLike(accumulator.lanes, swapped.lanes);
}

Layout MatrixAtom::operandLayout(const Layout &accumulator, MmaSide side,
                                 int64_t depth, const Layout *partner) const {
  // Our rows are the instruction's columns, and the other way round.
  Axis ours = side == MmaSide::A ? Row : Col;
  auto asRow = [&](TileBit bit) {
    return bit.axis == ours ? TileBit::row(bit.index) : TileBit{};
  };

  if (isWarpgroup()) {
    Layout layout =
        repeat(operand, {operand.shape()[Row], depth}, {1, 1}, {1, 1});
    for (TileBit bit : accumulator.registers)
      if (bit.axis == ours && bit.index >= log2Of(operand.shape()[Row]))
        layout.registers.push_back(asRow(bit));
    for (size_t i = layout.waves.size(); i < accumulator.waves.size(); ++i)
      layout.waves.push_back(asRow(accumulator.waves[i]));
    return layout;
  }

  Layout layout;
  unsigned nextCol = std::min(log2Of(vectorBytes / bytesOf(factors.type)),
                              log2Of(depth) - countOnAxis(operand.lanes, Col));
  for (size_t i = 0; i < operand.lanes.size(); ++i) {
    TileBit bit = operand.lanes[i];
    if (bit.axis == Col)
      bit = partner ? partner->lanes[i] : TileBit::col(nextCol++);
    else if (bit.axis == Row)
      bit = asRow(actorOf({otherAxis(ours), bit.index}, result, accumulator));
    layout.lanes.push_back(bit);
  }
  for (unsigned i = 0; i < log2Of(depth); ++i)
    if (!std::ranges::count(layout.lanes, TileBit::col(i)))
      layout.registers.push_back(TileBit::col(i));
  for (size_t i = result.registers.size(); i < accumulator.registers.size();
       ++i)
    if (accumulator.registers[i].axis == ours)
      layout.registers.push_back(asRow(accumulator.registers[i]));
  for (TileBit bit : accumulator.waves)
    layout.waves.push_back(asRow(bit));
  return layout;
}

bool MatrixAtom::spreadsBlocks() const {
  return countOnAxis(scales.lanes, Col) != 0;
}

Layout MatrixAtom::codeLayout(const Layout &accumulator, MmaSide side,
                              int64_t depth, Coding coding) const {
  int64_t packing = packingOf(coding);
  return repeatAlongDepth(
      operandLayout(accumulator, side, this->depth() / packing),
      depth / this->depth(),
      (spreadsBlocks() ? Factors::scaleReach : this->depth()) / packing);
}

Layout MatrixAtom::scaleLayout(const Layout &accumulator, MmaSide side,
                               int64_t depth) const {
  Layout layout =
      operandLayout(accumulator, side, this->depth()).collapsed(Col);
  for (size_t i = 0; i < scales.lanes.size(); ++i)
    if (scales.lanes[i].axis == Col)
      layout.lanes[i] = scales.lanes[i];
  layout.registers.insert(layout.registers.begin(), scales.registers.begin(),
                          scales.registers.end());
  return repeatAlongDepth(layout, depth / this->depth(),
                          spreadsBlocks() ? 1 : scales.shape()[Col]);
}

bool MatrixAtom::takesOperand(const Layout &accumulator, MmaSide side,
                              const Layout &layout,
                              const Layout &partner) const {
  int64_t cols = layout.shape()[Col];
  if (cols < depth())
    return false;
  for (size_t i = 0; i < operand.lanes.size(); ++i)
    if (operand.lanes[i].axis == Col && layout.lanes[i].axis != Col)
      return false;
  return layout.sameThreads(operandLayout(accumulator, side, cols, &partner));
}

} // namespace kernelgen

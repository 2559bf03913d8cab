//===- Codes.cpp - Queries and keys as 8-bit integers ---------------------===//

#include "Codes.h"

#include "kernelgen/Kit/KeySource.h"
#include "kernelgen/Kit/Quantise.h"
#include "kernelgen/Support/Math.h"

#include <bit>

namespace kernelgen {
namespace {

using enum DataType;
using kg::Combiner;

constexpr int64_t deepestAtom = 64;

/// Summed in order, so that the reference gets the same bits.
Val centreOf(KernelBuilder &k, Memory keys, Val count, const Layout &line) {
  Val sum = k.constant(F32, 0).broadcast(line);
  for (int64_t i = 0; i < centreSamples; ++i) {
    Val key = (count.to(I64) * i / centreSamples).to(I32);
    sum = sum + keys.load(line, key, 0, {.rowsInside = true}).to(F32);
  }
  return sum * (1.0 / centreSamples);
}

} // namespace

HeadCodes::HeadCodes(KernelBuilder &k, const AttentionProblem &problem,
                     Side side)
    : name(side == Side::Keys ? "k" : "q"),
      heads(side == Side::Keys ? problem.kvHeads : problem.heads),
      width(roundUp(problem.headDim, deepestAtom)),
      rowsOfScale(side == Side::Keys ? keysOfScale : 1),
      length(Expr::named("seq_" + name)), rows(k.size(length)),
      codes(k.tensor(name + "_codes", I8,
                     {Expr::named("batch"), heads, length, width})),
      scales(k.tensor(
          name + "_scales", F32,
          {Expr::named("batch"), heads, ceilDiv(length, rowsOfScale)})) {}

Val HeadCodes::indexOf(Val sequence, Val head) const {
  return sequence.to(I64) * heads + head.to(I64);
}

Memory HeadCodes::codesOf(Val sequence, Val head) const {
  return codes.view(indexOf(sequence, head) * rows.to(I64) * width, rows, width,
                    width);
}

Memory HeadCodes::scalesOf(Val sequence, Val head) const {
  Val count = (rows + (rowsOfScale - 1)) / rowsOfScale;
  return scales.view(indexOf(sequence, head) * count.to(I64), count, 1, 1);
}

void buildCodes(const Site &site, const AttentionProblem &problem,
                HeadCodes::Side side) {
  constexpr int64_t threads = 256, height = keysOfScale;
  KernelBuilder k(site, site.wavesOf(threads));
  HeadCodes out(k, problem, side);
  Expr tileCount = ceilDiv(out.length, height);
  k.setGrid({Expr::named("batch") * tileCount * out.heads});
  Val tiles = k.size(tileCount), item = k.blockId(0) / out.heads;
  Val head = k.blockId(0) % out.heads, sequence = item / tiles;
  Val row = item % tiles * height;

  Memory numbers = Sequence{sequence, out.rows}.headOf(k.tensor(out.name), head,
                                                       problem.headDim);
  Layout layout = k.coalesced(
      {height, static_cast<int64_t>(std::bit_ceil<uint64_t>(out.width))},
      maxAlignment / bytesOf(problem.type));
  Val tile = numbers.load(layout, row, 0).to(F32);
  bool areKeys = side == HeadCodes::Side::Keys;
  if (areKeys)
    tile = select(k.indices(layout, Row) + row < out.rows,
                  tile - centreOf(k, numbers, out.rows, layout.collapsed(Row)),
                  0.0);
  Val peak = magnitudeBits(tile).reduce(Combiner::Max, Col);
  Scale scale = scaleFor(areKeys ? peak.reduce(Combiner::Max, Row) : peak,
                         {Coding::I8, Scaling::Row});
  out.codesOf(sequence, head)
      .store(encode(tile * scale.inverse, Coding::I8), row, 0);
  out.scalesOf(sequence, head).store(scale.stored, row / out.rowsOfScale, 0);
}

} // namespace kernelgen

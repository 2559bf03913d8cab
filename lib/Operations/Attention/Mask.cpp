//===- Mask.cpp - Which keys the queries of a tile see --------------------===//

#include "Mask.h"

namespace kernelgen {

Mask::Mask(KernelBuilder &k, const AttentionProblem &problem, TileSize tile,
           Val row, Val queries, Val keys)
    : k(k), p(problem), tile(tile), place(row + keys - queries), keys(keys) {}

Val Mask::first() const {
  if (p.chunk)
    return chunkOf(place);
  return p.window ? max(place - (p.window - 1), 0)
                  : k.constant(DataType::I32, 0);
}

Val Mask::end() const {
  return p.causal ? min(max(top() + tile.m, 0), keys) : keys;
}

Val Mask::isCut(Val key) const {
  Val last = p.lookahead ? min(top(), keys - 1) : top();
  Val atTop = key + (tile.n - 1) > last;
  if (p.chunk)
    return atTop | (key < chunkOf(place + (tile.m - 1)));
  return p.window ? atTop | (key < place + (tile.m - p.window)) : atTop;
}

Val Mask::sees(Val key, const Layout &layout) const {
  int64_t span = p.window ? p.window + p.lookahead : 1;
  Val start = key - top() + (span - 1);
  if (p.causal)
    start = start - k.indices(layout, Row);
  // Clamping changes no result, and keeps LLVM from making a loop counter of
  // each column.
  start = max(start, -tile.n);
  Val cols = k.indices(layout, Col).broadcast(layout);
  Val seen = p.window ? inRange(cols + start, span) : cols + start <= 0;
  if (p.lookahead)
    return seen & (cols < keys - key);
  return p.chunk
             ? seen & (cols >= chunkOf(k.indices(layout, Row) + place) - key)
             : seen;
}

Val Mask::distances(Val key, const Layout &layout) const {
  // Clamped as above.
  Val start = max(key - place - k.indices(layout, Row), -maxWindow);
  return (k.indices(layout, Col).broadcast(layout) + start)
      .to(DataType::F32)
      .abs();
}

} // namespace kernelgen

//===- Mask.cpp - Which keys the queries of a tile see --------------------===//

#include "Mask.h"

namespace kernelgen {
namespace {

Val chunkOf(const AttentionProblem &p, Val position) {
  return max(position, 0) / p.chunk * p.chunk;
}

} // namespace

Val firstKeySeen(KernelBuilder &k, const AttentionProblem &p, Val place) {
  if (p.chunk)
    return chunkOf(p, place);
  return p.window ? max(place - (p.window - 1), 0)
                  : k.constant(DataType::I32, 0);
}

Mask::Mask(KernelBuilder &k, const AttentionProblem &problem, TileSize tile,
           Val row, Val queries, Val keys, std::optional<int64_t> group)
    : k(k), p(problem), tile(tile), group(group.value_or(1)), row(row),
      place(row / this->group + keys - queries), height(tile.m), keys(keys) {
  if (group)
    height = min((row + (tile.m - 1)) / *group + 1, queries) - row / *group;
}

Val Mask::queriesOf(const Layout &layout) const {
  Val rows = k.indices(layout, Row);
  return group == 1 ? rows : (rows + row % group) / group;
}

Val Mask::end() const {
  return p.causal ? min(max(top() + height, 0), keys) : keys;
}

Val Mask::isCut(Val key) const {
  Val last = p.lookahead ? min(top(), keys - 1) : top();
  Val atTop = key + (tile.n - 1) > last;
  if (p.chunk)
    return atTop | (key < chunkOf(p, place + (height - 1)));
  return p.window ? atTop | (key < place + (height - p.window)) : atTop;
}

Val Mask::sees(Val key, const Layout &layout) const {
  int64_t span = p.window ? p.window + p.lookahead : 1;
  Val start = key - top() + (span - 1);
  if (p.causal)
    start = start - queriesOf(layout);
  // Clamping changes no result, and keeps LLVM from making a loop counter of
  // each column.
  start = max(start, -tile.n);
  Val cols = k.indices(layout, Col).broadcast(layout);
  Val seen = p.window ? inRange(cols + start, span) : cols + start <= 0;
  if (p.lookahead)
    return seen & (cols < keys - key);
  return p.chunk ? seen & (cols >= chunkOf(p, queriesOf(layout) + place) - key)
                 : seen;
}

Val Mask::distances(Val key, const Layout &layout) const {
  // Clamped as above.
  Val start = max(key - place - queriesOf(layout), -maxWindow);
  return (k.indices(layout, Col).broadcast(layout) + start)
      .to(DataType::F32)
      .abs();
}

} // namespace kernelgen

//===- KeySource.cpp - Where a sequence's queries, keys and values lie ----===//

#include "kernelgen/Kit/KeySource.h"

#include <bit>

namespace kernelgen {

using enum DataType;

Memory Sequence::headOf(const Tensor &tensor, Val head, int64_t width) const {
  const auto &strides = tensor.strides;
  return tensor.view(outer.to(I64) * strides.front() +
                         head.to(I64) * strides.back(),
                     count, width, strides.end()[-2]);
}

Val VarlenSequences::startOf(Val sequence) const {
  Val start = starts.array(count + 1).loadNumber(0, sequence, inside);
  return min(max(start, 0), rows);
}

Sequence VarlenSequences::at(Val sequence) const {
  Val start = startOf(sequence);
  return {start, max(startOf(sequence + 1) - start, 0)};
}

Val VarlenSequences::firstTile(Val sequence, int64_t height) const {
  return startOf(sequence) / height + sequence;
}

Val VarlenSequences::find(KernelBuilder &k, Val tile, int64_t height) const {
  return findLast(
      k, [&](Val sequence) { return firstTile(sequence, height) <= tile; });
}

Val VarlenSequences::findLast(KernelBuilder &k,
                              llvm::function_ref<Val(Val)> holds) const {
  Val bits = (count - 1).bitWidth();
  auto tryBit = [&](Val done, const Vals &found) -> Vals {
    Val next = min(found[0] + (1 << (bits - 1 - done)), count - 1);
    return {select(holds(next), next, found[0])};
  };
  return k.loop(0, bits, 1, {k.constant(I32, 0)}, tryBit)[0];
}

llvm::SmallVector<std::pair<int64_t, int64_t>>
KeySource::piecesOf(int64_t width, int64_t widest) {
  llvm::SmallVector<std::pair<int64_t, int64_t>> pieces;
  width = llvm::alignTo(width, granule);
  for (int64_t col = 0; col < width; col += pieces.back().second)
    pieces.emplace_back(
        col, std::bit_floor<uint64_t>(std::min(width - col, widest)));
  return pieces;
}

Memories KeySource::fetch(Val first, int64_t count, Val valueCol,
                          int64_t valueCols) const {
  Memories tiles;
  for (auto [col, width] : pieces())
    tiles.push_back(keys.fetch({count, width}, first, col,
                               {true, col + width <= keyWidth, readOnce}));
  if (!format.valuesInKeys)
    tiles.push_back(
        values.fetch({count, valueCols}, first, valueCol,
                     {true, valueWidth % valueCols == 0, readOnce}));
  return tiles;
}

} // namespace kernelgen

//===- Rows.cpp - Reading, reducing and writing rows of any width ---------===//

#include "kernelgen/Kit/Rows.h"

#include "kernelgen/Support/Math.h"

#include <bit>

namespace kernelgen {

RowCover RowCover::of(int64_t cols, DataType type, int64_t alignment,
                      int64_t mostThreads, int64_t inFlight) {
  // That a thread can hold.
  constexpr int64_t mostElements = 32;
  constexpr int64_t leastThreads = 256;
  int64_t vector = alignment / bytesOf(type);
  int64_t share = inFlight * maxAlignment / bytesOf(type);
  int64_t lanes = std::min<int64_t>(
      std::bit_ceil<uint64_t>(divideUp(cols, share)), mostThreads);
  // Short rows are still read by neighbouring lanes.
  lanes = std::max<int64_t>(lanes, std::bit_floor<uint64_t>(std::min<int64_t>(
                                       cols / vector, leastThreads / 8)));
  int64_t threads = std::max(lanes, leastThreads / (lanes > 32 ? 2 : 1));
  return {cols,
          vector,
          {threads / lanes, lanes * vector},
          cols <= lanes * mostElements,
          std::max(inFlight, mostElements / 2 / vector)};
}

Val Chunk::load(Memory rows) const {
  return rows.load(layout, 0, col,
                   {.colsInside = isWhole, .nontemporal = isLast});
}

Val Chunk::loadCommon(Memory row) const {
  return row.load(layout.collapsed(Row), 0, col, {true, isWhole});
}

void Chunk::store(Memory rows, Val tile, bool nontemporal) const {
  rows.store(tile, 0, col, {.colsInside = isWhole, .nontemporal = nontemporal});
}

Sweep::Sweep(KernelBuilder &k, const RowCover &cover, Read read)
    : k(k), read(std::move(read)) {
  int64_t width = cover.chunk[Col] * (cover.isHeld ? 1 : cover.chunksPerTrip);
  layout = k.coalesced({cover.chunk[Row], width}, cover.vector);
  looped = cover.isHeld ? 0 : cover.cols / width * width;
  for (int64_t col = looped; col < cover.cols; col += width)
    held.push_back({{layout, k.constant(DataType::I32, col),
                     col + width <= cover.cols, true},
                    {}});
  if (cover.isHeld)
    for (auto &[chunk, tiles] : held)
      tiles = this->read(chunk);
}

Val Sweep::partials(DataType type, Val first) const {
  return k.constant(type, first).broadcast(layout.folded(Col));
}

Vals Sweep::fold(Vals state, Absorb absorb) {
  if (looped)
    state = k.loop(0, looped, layout.shape()[Col], state,
                   [&](Val col, const Vals &before) {
                     return absorb(read({layout, col, true, false}), before);
                   });
  for (auto &[chunk, tiles] : held) {
    if (tiles.empty())
      tiles = read(chunk);
    state = absorb(tiles, state);
  }
  return state;
}

void Sweep::replace(llvm::function_ref<void(Vals &)> change) {
  for (auto &[chunk, tiles] : held)
    change(tiles);
}

void Sweep::forEach(
    llvm::function_ref<void(const Vals &, const Chunk &)> body) {
  for (const auto &[chunk, tiles] : held)
    body(tiles.empty() ? read(chunk) : tiles, chunk);
  int64_t width = layout.shape()[Col];
  if (looped)
    k.loop(0, looped, width, [&](Val done) {
      Chunk chunk{layout, (looped - width) - done, true, true};
      body(read(chunk), chunk);
    });
}

RowBuilder::RowBuilder(const Site &site, const Expr &count,
                       const RowCover &cover)
    : KernelBuilder(site, site.wavesOf(cover.threads())), cover(cover) {
  int64_t height = cover.chunk[Row];
  setGrid({ceilDiv(count, height)});
  first = blockId(0) * height;
  rows = height == 1 ? Val(1) : size(count) - first;
}

Memory RowBuilder::rowsOf(const Tensor &tensor) const {
  return rowsOf(tensor, cover.cols,
                tensor.strides.empty() ? cover.cols : tensor.strides.front());
}

Memory RowBuilder::rowsOf(const Tensor &tensor, int64_t cols, Val stride,
                          int64_t skipped) const {
  return tensor.view(first.to(DataType::I64) * stride + skipped, rows, cols,
                     stride);
}

Expr rowsAreAligned(const Planner &planner) {
  std::optional<Expr> least;
  for (const TensorSpec &tensor : planner.tensors())
    if (Expr own = Expr::named(tensor.alignmentName()); tensor.strided)
      least = least ? min(*least, own) : own;
  return least.value_or(maxAlignment) >= maxAlignment;
}

void addRowPlans(Planner &planner, const std::string &stem, DataType type,
                 int64_t cols,
                 llvm::function_ref<void(const Site &, int64_t)> build) {
  auto add = [&](const std::string &name, int64_t alignment, const Expr &when,
                 llvm::StringRef reason) {
    planner.plan(name, when,
                 planner.kernel(stem + "_" + name, build, alignment), reason);
  };
  if (cols * bytesOf(type) % maxAlignment == 0)
    add("vectors", maxAlignment, rowsAreAligned(planner),
        "rows start and end at multiples of 16 bytes");
  add("elements", bytesOf(type), 1, "rows may start anywhere");
}

} // namespace kernelgen

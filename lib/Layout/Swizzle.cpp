//===- Swizzle.cpp - Arranging a tile in shared memory --------------------===//

#include "kernelgen/Layout/Swizzle.h"

#include <algorithm>

namespace kernelgen {
namespace {

constexpr int64_t bankBytes = 4;
constexpr int64_t widestAccess = 16;

int64_t widthOf(const SharedAccess &access, unsigned elementBytes) {
  return std::min(access.layout.vectorWidth(Col), widestAccess / elementBytes);
}

/// The lanes that are served together with lane 0. The other groups are its
/// translates, and conflict alike.
std::vector<unsigned> firstGroup(const SharedAccess &access, int64_t bytes,
                                 const BankModel &model) {
  std::vector<unsigned> span;
  if (access.isRead && bytes == widestAccess)
    span = model.wideReadGroup;
  if (span.empty()) {
    int64_t lanes = model.banks * bankBytes / std::max(bytes, bankBytes);
    for (unsigned bit = 0; bit < log2Of(lanes); ++bit)
      if (bit < access.layout.lanes.size())
        span.push_back(1U << bit);
  }
  std::vector<unsigned> group{0};
  for (unsigned step : span)
    for (size_t i = 0, size = group.size(); i < size; ++i)
      group.push_back(group[i] ^ step);
  return group;
}

/// The most distinct words that one group asks of one bank.
int64_t worstBank(const SharedTile &tile, const SharedAccess &access,
                  int64_t bytes, const Swizzle &swizzle,
                  const BankModel &model) {
  std::vector<int64_t> words;
  for (unsigned lane : firstGroup(access, bytes, model)) {
    Point position = positionOf(access.layout.lanes, lane);
    int64_t address =
        swizzle.offsetOf(position, tile.shape) * tile.elementBytes;
    for (int64_t byte = 0; byte < bytes; byte += bankBytes)
      words.push_back((address + byte) / bankBytes);
  }
  std::ranges::sort(words);
  words.erase(std::unique(words.begin(), words.end()), words.end());
  std::vector<int64_t> perBank(model.banks);
  for (int64_t word : words)
    ++perBank[word % model.banks];
  return std::ranges::max(perBank);
}

/// Candidates keep the widest access in one piece.
int64_t grainOf(const SharedTile &tile) {
  int64_t grain = 1;
  for (const SharedAccess &access : tile.accesses)
    grain = std::max(grain, widthOf(access, tile.elementBytes));
  return grain;
}

} // namespace

int64_t Swizzle::flipsOf(int64_t row) const {
  int64_t mask = 0;
  for (size_t bit = 0; bit < flips.size(); ++bit)
    if (row >> bit & 1)
      mask ^= flips[bit];
  return mask;
}

int64_t Swizzle::offsetOf(Point position, Point shape) const {
  int64_t width = panelWidth(shape);
  int64_t col = position[Col] ^ flipsOf(position[Row]);
  return (col / width * shape[Row] + position[Row]) * (width + padding) +
         col % width;
}

int64_t Swizzle::vectorWidth(int64_t limit) const {
  int64_t bits = limit | padding | panel;
  for (int64_t flip : flips)
    bits |= flip;
  return bits & -bits;
}

int64_t TransposingRead::width() const {
  return int64_t{1} << std::ranges::count(sourceLane, std::optional(Row),
                                          &TileBit::axis);
}

std::optional<Layout> TransposingRead::readsFor(Layout &layout) const {
  unsigned bits = log2Of(width());
  if (sourceLane.empty() || layout.registers.size() < bits)
    return std::nullopt;
  for (unsigned i = 0; i < bits; ++i)
    if (layout.lanes[i] != TileBit::col(i))
      return std::nullopt;
  // A matrix instruction takes the lowest rows as one operand.
  std::ranges::sort(layout.registers, {},
                    [](TileBit bit) { return std::pair(bit.axis, bit.index); });
  Layout reads = layout;
  for (unsigned i = 0; i < bits; ++i)
    reads.registers[i] = TileBit::col(i);
  for (size_t i = 0; i < sourceLane.size(); ++i)
    reads.lanes[i] =
        (sourceLane[i].axis == Row ? layout.registers
                                   : layout.lanes)[sourceLane[i].index];
  return reads;
}

int64_t countConflicts(const SharedTile &tile, const Swizzle &swizzle,
                       const BankModel &model) {
  int64_t lost = 0;
  for (const SharedAccess &access : tile.accesses) {
    int64_t width = swizzle.vectorWidth(widthOf(access, tile.elementBytes));
    int64_t bytes = width * tile.elementBytes;
    int64_t instructions = access.layout.registerCount() / width;
    int64_t groups = (size_t{1} << access.layout.lanes.size()) /
                     firstGroup(access, bytes, model).size();
    lost += instructions * groups *
            (worstBank(tile, access, bytes, swizzle, model) - 1);
  }
  return lost;
}

Swizzle chooseFlips(const SharedTile &tile, const BankModel &model) {
  int64_t grain = grainOf(tile);
  int64_t reach = std::min<int64_t>(tile.shape[Col], model.banks * bankBytes /
                                                         tile.elementBytes);
  // Conflicts halve with each independent direction that the flips add, so
  // improving one row bit at a time gets there.
  Swizzle best{0, std::vector<int64_t>(log2Of(tile.shape[Row]))};
  int64_t fewest = countConflicts(tile, best, model);
  for (bool improved = true; improved && fewest > 0;) {
    improved = false;
    for (size_t bit = 0; bit < best.flips.size(); ++bit) {
      Swizzle candidate = best;
      for (int64_t flip = 0; flip < reach && fewest > 0; flip += grain) {
        candidate.flips[bit] = flip;
        if (int64_t lost = countConflicts(tile, candidate, model);
            lost < fewest) {
          best = candidate;
          fewest = lost;
          improved = true;
        }
      }
    }
  }
  while (!best.flips.empty() && best.flips.back() == 0)
    best.flips.pop_back();
  return best;
}

Swizzle choosePadding(const SharedTile &tile, const BankModel &model) {
  Swizzle best;
  for (int64_t bytes = widestAccess; bytes <= 4 * widestAccess; bytes *= 2) {
    Swizzle candidate{bytes / tile.elementBytes, {}};
    if (countConflicts(tile, candidate, model) <
        countConflicts(tile, best, model))
      best = candidate;
  }
  return best;
}

/// Bits 7 to 9 of a byte's address flip bits 4 to 6, as far as a row reaches.
Swizzle choosePanels(Point shape, unsigned elementBytes) {
  constexpr int64_t lineBytes = 128, patternRows = 8;
  int64_t rowBytes = std::min(shape[Col] * elementBytes, lineBytes);
  Swizzle swizzle{.panel = rowBytes / elementBytes};
  for (int64_t row = 1; row < std::min(patternRows, shape[Row]); row *= 2)
    swizzle.flips.push_back(row * rowBytes / lineBytes * widestAccess /
                            elementBytes);
  return swizzle;
}

} // namespace kernelgen

//===- Layout.cpp - Where the elements of a tile live ---------------------===//

#include "kernelgen/Layout/Layout.h"

#include "kernelgen/Support/Error.h"

#include <algorithm>
#include <bit>
#include <charconv>

namespace kernelgen {
namespace {

/// Far above any tile, and low enough that shifts by it are safe.
constexpr unsigned maxBitIndex = 20;

template <typename Function>
Layout mapBits(Layout layout, Function function) {
  for (TileBits *bits : {&layout.registers, &layout.lanes, &layout.waves})
    for (TileBit &bit : *bits)
      if (bit.axis)
        bit = function(bit);
  return layout;
}

TileBits allBits(const Layout &layout) {
  TileBits all = layout.registers;
  all.insert(all.end(), layout.lanes.begin(), layout.lanes.end());
  all.insert(all.end(), layout.waves.begin(), layout.waves.end());
  return all;
}

/// The bits of an element's row-major index, lowest first.
TileBits rowMajorBits(Point shape) {
  TileBits bits;
  for (Axis axis : {Col, Row})
    for (unsigned i = 0; i < log2Of(shape[axis]); ++i)
      bits.push_back({axis, i});
  return bits;
}

} // namespace

unsigned log2Of(int64_t powerOfTwo) {
  return std::countr_zero(static_cast<uint64_t>(powerOfTwo));
}

bool isPowerOfTwo(int64_t value) {
  return value > 0 && std::has_single_bit(static_cast<uint64_t>(value));
}

std::optional<TileBit> TileBit::parse(std::string_view text) {
  if (text == "_")
    return TileBit{};
  if (!text.starts_with('r') && !text.starts_with('c'))
    return std::nullopt;
  unsigned index = 0;
  auto [end, error] = std::from_chars(text.begin() + 1, text.end(), index);
  if (error != std::errc() || end != text.end() || index > maxBitIndex)
    return std::nullopt;
  return TileBit{text.front() == 'r' ? Row : Col, index};
}

std::string TileBit::str() const {
  return axis ? strCat(*axis == Row ? 'r' : 'c', index) : "_";
}

Point positionOf(const TileBits &bits, unsigned number) {
  Point position{};
  for (unsigned i = 0; i < bits.size(); ++i)
    if (auto axis = bits[i].axis; axis && (number >> i & 1))
      position[*axis] += int64_t{1} << bits[i].index;
  return position;
}

Layout Layout::coalesced(Point shape, int64_t vector, unsigned waveSize,
                         unsigned waveCount) {
  TileBits bits = rowMajorBits(shape);
  size_t next = 0;
  auto take = [&](TileBits &into, size_t count) {
    for (size_t i = 0; i < count; ++i)
      into.push_back(next < bits.size() ? bits[next++] : TileBit{});
  };
  Layout layout;
  take(layout.registers, log2Of(std::min(vector, shape[Col])));
  take(layout.lanes, log2Of(waveSize));
  take(layout.waves, log2Of(waveCount));
  take(layout.registers, bits.size() - next);
  return layout;
}

Layout Layout::blocked(Point shape, int64_t vector, unsigned waveSize,
                       unsigned waveCount) {
  std::array<unsigned, 2> used{};
  auto take = [&](TileBits &into, size_t size, Axis axis, int64_t upTo) {
    while (into.size() < size &&
           used[axis] < log2Of(std::min(upTo, shape[axis])))
      into.push_back({axis, used[axis]++});
  };
  size_t own = log2Of(std::max<int64_t>(
      shape[Row] * shape[Col] / (int64_t{waveSize} * waveCount), 1));
  Layout layout;
  take(layout.registers, (own + 1) / 2, Col, vector);
  take(layout.registers, own, Row, vector);
  // Neighbouring lanes complete a run down the columns, to fill whole banks.
  take(layout.lanes, log2Of(waveSize), Row, vector);
  for (auto [bits, size] : {std::pair(&layout.lanes, size_t{log2Of(waveSize)}),
                            {&layout.waves, log2Of(waveCount)},
                            {&layout.registers, own}}) {
    for (Axis axis : {Col, Row})
      take(*bits, size, axis, shape[axis]);
    bits->resize(size);
  }
  return layout;
}

Layout Layout::striped(Point shape, unsigned waveSize, unsigned waveCount) {
  Layout layout{rowMajorBits(shape), TileBits(log2Of(waveSize)), {}};
  unsigned split = std::min(log2Of(waveCount), log2Of(shape[Row]));
  layout.waves.assign(layout.registers.end() - split, layout.registers.end());
  layout.registers.resize(layout.registers.size() - split);
  layout.waves.resize(log2Of(waveCount));
  return layout;
}

std::optional<std::string> Layout::findFault(Point shape) const {
  if (std::ranges::count(registers, TileBit{}))
    return "'_' is allowed among lanes and waves, not registers";
  TileBits held = allBits(*this), needed = rowMajorBits(shape);
  for (TileBit bit : held)
    if (bit.axis && !std::ranges::count(needed, bit))
      return strCat(bit.str(), " lies outside a ", shape[Row], "x", shape[Col],
                    " tile");
  for (TileBit bit : needed)
    if (auto times = std::ranges::count(held, bit); times != 1)
      return strCat(bit.str(), " must appear once, but appears ", times,
                    " times");
  return std::nullopt;
}

Point Layout::shape() const {
  Point shape{1, 1};
  for (TileBit bit : allBits(*this))
    if (bit.axis)
      shape[*bit.axis] *= 2;
  return shape;
}

unsigned Layout::registerAt(Point position) const {
  unsigned number = 0;
  for (unsigned i = 0; i < registers.size(); ++i)
    if (auto axis = registers[i].axis)
      number |= (position[*axis] >> registers[i].index & 1) << i;
  return number;
}

int64_t Layout::vectorWidth(Axis axis) const {
  unsigned bits = 0;
  while (std::ranges::count(registers, TileBit{axis, bits}))
    ++bits;
  return int64_t{1} << bits;
}

std::vector<Run> Layout::runs(Axis axis, int64_t width) const {
  std::vector<Run> found;
  for (unsigned first = 0; first < registerCount(); ++first) {
    Point position = positionOf(registers, first);
    if (position[axis] % width != 0)
      continue;
    Run &run = found.emplace_back(Run{position, {}});
    for (int64_t i = 0; i < width; ++i, ++position[axis])
      run.registers.push_back(registerAt(position));
  }
  return found;
}

Layout Layout::collapsed(Axis axis) const {
  Layout layout = mapBits(
      *this, [&](TileBit bit) { return bit.axis == axis ? TileBit{} : bit; });
  std::erase(layout.registers, TileBit{});
  return layout;
}

Layout Layout::folded(Axis axis) const {
  Layout layout = *this;
  std::erase_if(layout.registers,
                [&](TileBit bit) { return bit.axis == axis; });
  return mapBits(layout, [&](TileBit bit) {
    if (bit.axis == axis)
      bit.index -= std::ranges::count_if(registers, [&](TileBit removed) {
        return removed.axis == axis && removed.index < bit.index;
      });
    return bit;
  });
}

Layout Layout::grouped(int64_t count) const {
  Layout layout = mapBits(*this, [dropped = log2Of(count)](TileBit bit) {
    if (bit.axis == Row)
      return bit;
    return bit.index < dropped ? TileBit{} : TileBit::col(bit.index - dropped);
  });
  std::erase(layout.registers, TileBit{});
  return layout;
}

std::optional<Layout> Layout::part(Point shape) const {
  Layout layout = *this;
  std::erase_if(layout.registers, [&](TileBit bit) {
    return bit.axis && bit.index >= log2Of(shape[*bit.axis]);
  });
  return layout.findFault(shape) ? std::nullopt : std::optional(layout);
}

Layout Layout::transposed() const {
  return mapBits(*this, [](TileBit bit) {
    return TileBit{bit.axis == Row ? Col : Row, bit.index};
  });
}

Layout Layout::reshaped(int64_t cols) const {
  unsigned before = log2Of(shape()[Col]), after = log2Of(cols);
  return mapBits(*this, [&](TileBit bit) {
    unsigned flat = bit.axis == Col ? bit.index : before + bit.index;
    return flat < after ? TileBit::col(flat) : TileBit::row(flat - after);
  });
}

} // namespace kernelgen

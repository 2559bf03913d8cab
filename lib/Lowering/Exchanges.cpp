//===- Exchanges.cpp - Values that cross lanes ----------------------------===//
//
// Reductions and scans walk the bits of their axis. A register bit combines
// within a thread, a lane bit trades with one other lane, and all wave bits
// together take one trip through shared memory.
//
//===----------------------------------------------------------------------===//

#include "LaneLowering.h"

using namespace mlir;

namespace kernelgen {
namespace {

Val combine(kg::Combiner combiner, Val a, Val b) {
  switch (combiner) {
  case kg::Combiner::Add:
    return a + b;
  case kg::Combiner::Max:
    return max(a, b);
  case kg::Combiner::Min:
    return min(a, b);
  }
  llvm_unreachable("unknown combiner");
}

std::optional<unsigned> indexOf(const TileBits &bits, TileBit bit) {
  auto found = llvm::find(bits, bit);
  return found == bits.end() ? std::nullopt
                             : std::optional<unsigned>(found - bits.begin());
}

} // namespace

/// This wave's place among those that share the axis.
Val LaneLowering::waveRank(const Layout &layout, Axis axis) {
  Layout ranks;
  unsigned next = 0;
  for (TileBit bit : layout.waves)
    ranks.waves.push_back(bit.axis == axis ? TileBit{axis, next++} : TileBit{});
  return threadPart(ranks, axis);
}

/// Takes a value for each register of the collapsed tile, which all lanes along
/// the axis share. Returns for each the values of all waves, by rank.
SmallVector<LaneLowering::Values>
LaneLowering::fromOtherWaves(Operation *op, Axis axis, ArrayRef<Value> values,
                             int64_t scratch) {
  constexpr int64_t bytes = 4;
  Layout layout = kg::layoutOf(op->getOperand(0));
  Layout line = layout.collapsed(axis);
  Axis across = otherAxis(axis);
  int64_t ranks = 1 << llvm::count_if(layout.waves, [&](TileBit bit) {
                    return bit.axis == axis;
                  });
  Value mine = offsetBy(sharedBase,
                        threadPart(line, across) * (ranks * bytes) + scratch);
  auto cell = [&](unsigned index, Val rank) {
    int64_t position = positionOf(line.registers, index)[across];
    return offsetBy(mine, (rank + position * ranks) * bytes);
  };

  if (kg::mayRepeat(op))
    barrierOfLanes();
  guarded(ownsElements({{}, line.lanes, layout.waves}).value(), [&] {
    Val rank = waveRank(layout, axis);
    for (auto [index, value] : llvm::enumerate(values))
      LLVM::StoreOp::create(builder, value, cell(index, rank), bytes);
    return Values();
  });
  barrierOfLanes();

  SmallVector<Values> all(values.size());
  for (auto [index, value] : llvm::enumerate(values))
    for (int64_t rank = 0; rank < ranks; ++rank)
      all[index].push_back(LLVM::LoadOp::create(builder, value.getType(),
                                                cell(index, i32(rank)), bytes));
  return all;
}

void LaneLowering::lower(kg::ReduceOp op) {
  auto axis = Axis(op.getAxis());
  Layout layout = kg::layoutOf(op.getSource());
  auto fold = [&](ArrayRef<Value> values) {
    Val result = wrap(values.front());
    for (Value value : values.drop_front())
      result = combine(op.getCombiner(), result, wrap(value));
    return result.value();
  };

  // The registers that remain keep their order.
  Layout kept = layout.collapsed(axis);
  SmallVector<SmallVector<unsigned>> groups(kept.registerCount());
  for (unsigned i = 0; i < layout.registerCount(); ++i)
    groups[kept.registerAt(positionOf(layout.registers, i))].push_back(i);
  Values results = llvm::map_to_vector(groups, [&](ArrayRef<unsigned> group) {
    Registers rest = registersOf(op.getSource()).pick(group);
    // GPUs add floats two at a time. Elsewhere two chains still overlap.
    size_t width = group.size() > 4 && op.getCombiner() == kg::Combiner::Add &&
                           kg::elementOf(op.getType()).isF32()
                       ? 2
                       : 1;
    Values pieces;
    for (size_t i = 0; i < group.size(); i += width)
      pieces.push_back(rest.slice(i, width).pack(builder));
    rest = Registers(fold(pieces));
    return width == 1 ? rest.pack(builder)
                      : fold({rest.at(builder, 0), rest.at(builder, 1)});
  });
  auto isOnAxis = [&](TileBit bit) {
    return bit.axis == axis && !op.getInThread();
  };
  bool spansWave = kg::elementOf(op.getType()).isInteger(32) &&
                   llvm::all_of(layout.lanes, isOnAxis);
  if (!spansWave || !reduceOverLanes(op.getCombiner(), results))
    for (auto [bit, position] : llvm::enumerate(layout.lanes))
      if (isOnAxis(position))
        for (Value &result : results)
          result = fold({result, fromOtherLane(result, bit)});
  if (std::optional<int64_t> scratch = op.getScratch())
    results =
        llvm::map_to_vector(fromOtherWaves(op, axis, results, *scratch), fold);
  tiles[op] = Registers(results);
}

LogicalResult LaneLowering::lower(kg::AnyOp op) {
  if (!op.getInWave() && !target.arch().barrierVotes &&
      !(op.getScratch() && sharedBase))
    return op.emitOpError("has no address; run kg-allocate-shared first");
  Val holds = wrap(i32(0).as(builder, builder.getI1Type()));
  if (Value source = op.getSource())
    for (unsigned i = 0; i < registersOf(source).size(); ++i)
      holds = holds | wrap(registersOf(source).at(builder, i));
  parts[op] = {op.getInWave() ? inAnyLane(holds.value()) : vote(op, holds)};
  return success();
}

/// The words may lie in a tile that is in use up to here.
Value LaneLowering::vote(kg::AnyOp op, Val condition) {
  constexpr int64_t bytes = 4;
  auto cell = [&](Val index) {
    return offsetBy(sharedBase, index * bytes + *op.getScratch());
  };
  Val ours = wrap(inAnyLane(condition.value())).to(DataType::I32);
  barrier();
  guarded(((thread & (target.arch().waveSize - 1)) == 0).value(), [&] {
    LLVM::StoreOp::create(builder, ours.value(), cell(wave), bytes);
    return Values();
  });
  barrier();
  Val theirs =
      wrap(LLVM::LoadOp::create(builder, builder.getI32Type(),
                                cell(thread & (kernel.getWaves() - 1)), bytes));
  return inAnyLane((theirs > 0).value());
}

void LaneLowering::poolLanes(kg::ConvertOp op, unsigned bit) {
  Layout from = kg::layoutOf(op.getSource());
  Registers source = registersOf(op.getSource());
  size_t width = 4 / kg::elementBytesOf(op.getType());
  Val isHigh = (thread & (1 << bit)) > 0;
  Values lows, highs;
  for (size_t i = 0; i < source.size(); i += width) {
    Value word = source.slice(i, width).pack(builder);
    Val own = wrap(bitcast(word, builder.getI32Type()));
    Val other = wrap(fromOtherLane(own.value(), bit));
    lows.push_back(bitcast(select(isHigh, other, own).value(), word.getType()));
    highs.push_back(
        bitcast(select(isHigh, own, other).value(), word.getType()));
  }
  // The lane's bit has become the highest bit of the register's number.
  llvm::append_range(lows, highs);
  from.registers.push_back(from.lanes[bit]);
  Layout to = kg::layoutOf(op);
  SmallVector<unsigned> indices;
  for (unsigned i = 0; i < to.registerCount(); ++i)
    indices.push_back(from.registerAt(positionOf(to.registers, i)));
  tiles[op] = Registers(lows).pick(indices);
}

void LaneLowering::lower(kg::ScanOp op) {
  auto axis = Axis(op.getAxis());
  Layout layout = kg::layoutOf(op), line = layout.collapsed(axis);
  // After each bit, these cover the aligned block that the bits so far span.
  SmallVector<Val> sums, totals;
  for (unsigned i = 0; i < layout.registerCount(); ++i)
    sums.push_back(wrap(registersOf(op.getSource()).at(builder, i)));
  totals = sums;

  for (unsigned index = 0; index < log2Of(layout.shape()[axis]); ++index) {
    if (std::optional<unsigned> bit =
            indexOf(layout.registers, {axis, index})) {
      for (unsigned high = 0; high < sums.size(); ++high)
        if (unsigned low = high ^ (1U << *bit); low < high) {
          sums[high] = sums[high] + totals[low];
          totals[low] = totals[high] = totals[low] + totals[high];
        }
    } else if (std::optional<unsigned> lane =
                   indexOf(layout.lanes, {axis, index})) {
      Val isHigh = (thread & (1 << *lane)) > 0;
      for (auto [sum, total] : llvm::zip(sums, totals)) {
        Val other = wrap(fromOtherLane(total.value(), *lane));
        sum = select(isHigh, sum + other, sum);
        total = total + other;
      }
    }
  }

  if (std::optional<int64_t> scratch = op.getScratch()) {
    auto lineOf = [&](unsigned i) {
      return line.registerAt(positionOf(layout.registers, i));
    };
    Values lineTotals(line.registerCount());
    for (auto [i, total] : llvm::enumerate(totals))
      lineTotals[lineOf(i)] = total.value();
    Val rank = waveRank(layout, axis);
    SmallVector<Val> earlier;
    for (const Values &waves : fromOtherWaves(op, axis, lineTotals, *scratch)) {
      Val &sum = earlier.emplace_back(select(rank > 0, wrap(waves[0]), 0));
      for (size_t other = 1; other + 1 < waves.size(); ++other)
        sum = sum + select(rank > other, wrap(waves[other]), 0);
    }
    for (auto [i, sum] : llvm::enumerate(sums))
      sum = sum + earlier[lineOf(i)];
  }
  tiles[op] =
      Registers(llvm::map_to_vector(sums, [](Val v) { return v.value(); }));
}

} // namespace kernelgen

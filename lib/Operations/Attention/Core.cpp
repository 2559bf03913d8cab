//===- Core.cpp - What every attention kernel does ------------------------===//

#include "Core.h"
#include "Widened.h"

#include "kernelgen/Kit/Formula.h"
#include "kernelgen/Kit/WorkItems.h"

#include <cfloat>

namespace kernelgen {
namespace {

using enum DataType;
using kg::Combiner;
using State = OnlineSoftmax::State;

/// Waves for which the keys are too few repeat the scores of others.
Layout layOutScores(const MatrixAtom &atom, const Schedule &s) {
  int64_t across = std::min(s.waves[Col], s.tile.n * atom.leastWaves()[Col] /
                                              atom.result.shape()[Col]);
  Layout layout =
      atom.accumulatorLayout({s.tile.m, s.tile.n}, {s.waves[Row], across});
  layout.waves.insert(layout.waves.begin() + log2Of(across),
                      log2Of(s.waves[Col] / across), TileBit{});
  return layout;
}

/// Gives a lane's instructions neighbouring columns in turn. It can then read
/// vectors of values that lie as they do in the cache, and turn them itself.
Layout dealColumns(Layout layout, const MatrixAtom &atom) {
  unsigned next = 0;
  auto deal = [&](llvm::MutableArrayRef<TileBit> bits) {
    for (TileBit &bit : bits)
      if (bit.axis == Col)
        bit.index = next++;
  };
  llvm::MutableArrayRef<TileBit> registers = layout.registers;
  deal(registers.drop_front(atom.result.registers.size()));
  deal(registers.take_front(atom.result.registers.size()));
  deal(layout.lanes);
  return layout;
}

/// fp16 holds fp8 exactly, and is the cheaper type to unpack it to.
const MatrixAtom &chooseAtom(const Architecture &arch, DataType type,
                             const Schedule &schedule, KeyFormat format) {
  const MatrixAtom &half = *arch.findAtom(F16, schedule.atom);
  bool unpacks =
      format.coding != Coding::None && !widensInShared(schedule, format);
  return unpacks && half.form != MatrixAtom::Form::MfmaWidened
             ? half
             : *arch.findAtom(type, schedule.atom);
}

const MatrixAtom &chooseScoreAtom(const Architecture &arch,
                                  const AttentionProblem &p,
                                  const MatrixAtom &usual) {
  if (p.int8)
    return *arch.findAtom(I8, usual.size());
  const MatrixAtom *fp8 = fp8AtomFor(p, arch, usual.size());
  return *(fp8 ? fp8 : &usual);
}

} // namespace

AttentionCore::AttentionCore(const Site &site, const AttentionProblem &problem,
                             const Schedule &schedule, KeyFormat format)
    : KernelBuilder(site, schedule.waveCount()), p(problem), schedule(schedule),
      tile(schedule.tile), format(format),
      atom(chooseAtom(target().arch(), p.type, schedule, format)),
      scoreAtom(chooseScoreAtom(target().arch(), p, atom)),
      scoreLayout(layOutScores(atom, schedule)),
      valueLayout(atom.accumulatorLayout({tile.m, tile.k}, schedule.waves)),
      coding(widensInShared(schedule, format) ? Coding::None : format.coding),
      turnsValues(target().arch().staging == Staging::Registers &&
                  !format.valuesInKeys && coding == Coding::None) {
  op().setTile(tile.str());
  op().setSchedule(schedule.str());
  bool readsTurned = coding == Coding::None &&
                     !target().arch().transposingRead.sourceLane.empty();
  if (!atom.isWarpgroup() && !turnsValues && !readsTurned)
    valueLayout = dealColumns(valueLayout, atom);
}

void AttentionCore::readScale(std::optional<Val> factor) {
  Val scale = scalar("scale");
  if (has("scale")) {
    Tensor given = tensor("scale");
    Val isGiven = size(Expr::named("has_scale"));
    scale = select(isGiven > 0, given.array(isGiven).loadNumber(0, 0), scale);
  }
  if (factor)
    scale = scale * *factor;
  if (p.softcap != 0) {
    // A greater cap would make the gain subnormal.
    unit = min(scalar("softcap"), 0x1p100);
    gain = scale / unit;
  } else {
    unit = select(scale == 0.0, 1.0, scale.abs());
    sign = select(scale > 0.0, 1.0, select(scale < 0.0, -1.0, scale));
  }
  softmax.emplace(*this, p.scoreFn.empty() ? unit : constant(F32, 1),
                  atom.factors.type);
}

Vals AttentionCore::attemptTwice(
    llvm::function_ref<Vals(const Attempt &)> attendAll, const Vals &own) {
  if (!p.causal)
    return attendAll({{}, own});
  Val yes = constant(I32, 0) == 0;
  Vals inits{yes.broadcast(valueLayout.folded(Col).folded(Row))};
  inits.append(own);
  auto attemptOnce = [&](Val attempt, const Vals &before) {
    Val isSpoilt = before[0] ^ 1;
    Val isWanted = when(attempt > 0, yes, [&] { return isSpoilt.any(); });
    return when(isWanted, before,
                [&] { return attendAll({attempt > 0, before}); });
  };
  return Vals(llvm::drop_begin(loop(0, 2, 1, inits, attemptOnce)));
}

/// Causal tiles grow with their row. A persistent workgroup takes a long and a
/// short one together; otherwise the long ones start first.
Vals AttentionCore::forEachTile(
    const Expr &mostTiles, Val tiles, const Expr &columns, const Vals &carried,
    llvm::function_ref<Vals(Val, Val, const Vals &)> body) {
  Val columnCount = size(columns);
  bool inPairs = schedule.persistent && p.causal;
  auto takeItem = [&](Val number, const Vals &before) {
    auto [column, rank] =
        walkInBands(number, columnCount, tiles, inPairs ? 1 : schedule.band);
    Val index = tiles - 1 - rank;
    if (inPairs)
      index = select(rank % 2 == 0, tiles - 1 - rank / 2, rank / 2);
    return body(column, index, before);
  };
  return forEachItem(*this, schedule, mostTiles * columns, tiles * columnCount,
                     carried, takeItem, inPairs);
}

OnlineSoftmax::Partial AttentionCore::walkKeys(const Walk &walk,
                                               Attempt &attempt) {
  llvm::SmallVector<LeftOperand> pieces;
  for (auto [col, width] : walk.source.pieces())
    pieces.push_back({walk.queries, walk.row, col, width});
  std::optional<Val> alibi;
  if (walk.slope)
    alibi = *walk.slope / unit * -1.0;
  Memories wide = allocateWidened(walk.source);
  std::optional<Memory> sharedWeights;
  if (OnlineSoftmax::sharesRows(scoreLayout))
    sharedWeights = shared({tile.m, tile.n}, atom.factors.type);

  Val steps = (walk.end - walk.first + (tile.n - 1)) / tile.n;
  auto keyOf = [&](Val step) {
    return (steps - 1 - step) * tile.n + walk.first;
  };
  auto fetch = [&](Val step) {
    return walk.source.fetch(keyOf(step), tile.n, walk.valueCol, tile.k);
  };
  std::optional<Val> factors;
  if (walk.scales)
    factors =
        walk.scales->queries.load(scoreLayout.collapsed(Col), walk.row, 0);
  auto withQueries = [&](mlir::ValueRange left, const Vals &inits) {
    auto compute = [&](Val step, const Memories &fetched, const Vals &before) {
      Memories tiles = wide.empty() ? fetched : widen(fetched, wide);
      Memory values = format.valuesInKeys ? tiles.front() : tiles.back();
      Val scores =
          constant(scoreAtom.factors.sumType(), 0).broadcast(scoreLayout);
      for (auto [a, b] : llvm::zip(left, tiles))
        scores = scoreAtom.factors.coding == Coding::E4M3
                     ? mma({a, Coding::E4M3}, {b.value(), Coding::E4M3}, scores,
                           schedule.readAhead)
                     : multiply(a, b, scores);
      if (walk.scales)
        scores = scores.to(F32) *
                 (*factors * walk.scales->keys.loadNumber(
                                 keyOf(step) / keysOfScale, 0, inside));
      else if (factors)
        scores = scores * *factors;
      std::optional<Val> greatest;
      scores = adjust(scores, walk.mask, keyOf(step), alibi, greatest);
      if (p.hasFormula())
        scores = applyFormulas(scores, walk, keyOf(step));
      auto scrub = [&] {
        if (p.causal)
          when(walk.mask.isCut(keyOf(step)) & attempt.carefully, [&] {
            if (format.valuesInKeys)
              barrier();
            values.scrub(coding);
          });
      };
      if (interleaves())
        scrub();
      auto addProduct = [&](Val weights, Val sums) {
        if (!interleaves())
          scrub();
        if (!sharedWeights)
          return multiply(weights.value(), values.transpose(), sums);
        sharedWeights->store(weights, 0, 0, inside);
        barrier();
        return multiply(sharedWeights->value(), values.transpose(), sums);
      };
      return softmax->update(State::of(before), scores, addProduct, greatest)
          .carried();
    };
    return stream(steps, schedule.slots, /*ragged=*/true, inits, fetch,
                  compute);
  };
  State state = softmax->start(scoreLayout, valueLayout);
  if (schedule.waves[Row] > 1) {
    state =
        State::of(withOperands(pieces, scoreAtom, scoreLayout, walk.querySlots,
                               state.carried(), withQueries));
  } else {
    // The waves have nothing to do until the first keys come, and a producer
    // would fetch those later.
    Vals queries = loadOperands(pieces, scoreAtom, scoreLayout);
    if (atom.factors.type != p.type)
      factors = narrowToHalves(queries);
    state = State::of(withQueries(keepOperands(queries, scoreAtom, scoreLayout),
                                  state.carried()));
  }
  if (p.causal) {
    state.values = addNonFinite(state.values, walk, attempt.carefully);
    attempt.carried[0] =
        attempt.carried[0] & state.values.reduceInThread(Combiner::Add, Col)
                                 .reduceInThread(Combiner::Add, Row)
                                 .isFinite();
  }
  return softmax->close(state);
}

/// A power of two takes each row's greatest number just under 2^15. Whatever is
/// within 2^-31 of that keeps all of its bits.
Val AttentionCore::narrowToHalves(Vals &queries) {
  constexpr int64_t bias = 127, top = 14, fractionBits = 23;
  Layout line = scoreLayout.collapsed(Col);
  Val most = constant(F32, 0x1p-100);
  for (const Val &piece : queries)
    most =
        max(most, piece.to(F32).abs().reduce(Combiner::Max, Col).convert(line));
  Val excess = (most.bitsAs(I32) >> fractionBits) - (bias + top);
  auto powerOf = [](Val exponent) {
    return ((exponent + bias) << fractionBits).bitsAs(F32);
  };
  for (Val &piece : queries)
    piece = (piece.to(F32) *
             powerOf(0 - excess).convert(piece.layout().collapsed(Col)))
                .to(F16);
  return powerOf(excess);
}

Memories AttentionCore::allocateWidened(const KeySource &source) {
  Memories wide;
  if (!widensInShared(schedule, format))
    return wide;
  for (auto [col, width] : source.pieces())
    wide.push_back(shared({tile.n, width}, p.type));
  if (!format.valuesInKeys)
    wide.push_back(shared(
        turnsValues ? Point{tile.k, tile.n} : Point{tile.n, tile.k}, p.type));
  return wide;
}

Memories AttentionCore::widen(const Memories &codes, const Memories &wide) {
  constexpr int64_t vector = 8, numbersOfThread = 32;
  Memories tiles;
  barrier();
  for (auto [index, from, to] : llvm::enumerate(codes, wide)) {
    auto [rows, cols] = kg::shapeOf(from.value().getType());
    Point part{std::clamp<int64_t>(threads() * numbersOfThread / cols, 1, rows),
               cols};
    bool turns = turnsValues && index + 1 == codes.size();
    Layout layout = coalesced(part, vector);
    if (turns && part[Row] * cols >= 2 * threads())
      layout = Layout::blocked(part, vector, target().arch().waveSize, waves());
    for (int64_t row = 0; row < rows; row += part[Row]) {
      Val numbers =
          from.load(layout, row, 0, inside).unpack(format.coding, p.type);
      if (turns)
        to.store(numbers.transpose(), 0, row, inside);
      else
        to.store(numbers, row, 0, inside);
    }
    tiles.push_back(turns ? to.transpose() : to);
  }
  barrier();
  return tiles;
}

Val AttentionCore::multiply(mlir::Value a, Memory b, Val sums) {
  return mma({a}, {b.value(), coding}, sums, schedule.readAhead);
}

/// Only tiles on a boundary take the branch.
Val AttentionCore::adjust(Val scores, const Mask &mask, Val key,
                          std::optional<Val> alibi,
                          std::optional<Val> &greatest) {
  auto cut = [&](Val all) {
    return select(mask.sees(key, scoreLayout), all, -INFINITY);
  };
  if (p.softcap == 0 && !alibi) {
    Val isOdd = mask.isCut(key) | (sign < 1.0);
    auto change = [&] {
      return cut(when(sign < 1.0, scores, [&] { return scores * sign; }));
    };
    // A mask without a diagonal leaves too few SGPRs for any overlap.
    if (!interleaves() || !p.causal)
      return when(isOdd, scores, change);
    Vals both =
        when(isOdd, {scores, OnlineSoftmax::greatestOf(scores)}, [&]() -> Vals {
          Val changed = change();
          // Going row by row, LLVM would keep the condition of every column.
          mlir::OpBuilder after(op().getContext());
          after.setInsertionPointAfterValue(changed.value());
          kg::PhaseOp::create(after, changed.value().getLoc());
          return {changed, OnlineSoftmax::greatestOf(changed)};
        });
    greatest = both[1];
    return both[0];
  }
  scores = p.softcap != 0 ? (scores * gain).tanh() : scores * sign;
  if (alibi)
    scores = fma(mask.distances(key, scoreLayout), *alibi, scores);
  return when(mask.isCut(key), scores, [&] { return cut(scores); });
}

/// A score formula takes scaled scores, so the softmax then scales no further.
Val AttentionCore::applyFormulas(Val scores, const Walk &walk, Val key) {
  Vals place{walk.sequence, walk.head, indices(scoreLayout, Row) + walk.row,
             indices(scoreLayout, Col) + key};
  if (!p.scoreFn.empty()) {
    Vals arguments{scores * unit};
    arguments.append(place);
    Val changed = apply(*this, p.scoreFn, arguments, scoreLayout);
    scores = when(walk.mask.isCut(key), changed, [&] {
      return select(walk.mask.sees(key, scoreLayout), changed, -INFINITY);
    });
  }
  if (p.maskFn.empty())
    return scores;
  return select(
      apply(*this, p.maskFn, place, scoreLayout, /*isCondition=*/true), scores,
      -INFINITY);
}

/// Adds what may have been scrubbed: near the ends of the walk, or with chunks
/// anywhere. Adding such a number twice does no harm.
Val AttentionCore::addNonFinite(Val sums, const Walk &walk, Val carefully) {
  Val keys = walk.end - walk.first;
  Val reach =
      select(carefully, p.chunk ? keys : min(keys, tile.m + 2 * tile.n), 0);
  Layout line = valueLayout.collapsed(Row);
  // Codes are unpacked in pairs. A lane that has no two neighbours takes each
  // twice.
  auto numbersOf = [&](Val row) {
    if (format.coding == Coding::None)
      return row;
    if (line.vectorWidth(Col) > 1)
      return row.unpack(format.coding, p.type);
    Val column = row.reshape(1);
    Layout pairs = column.layout();
    pairs.registers.insert(pairs.registers.begin(), TileBit::col(0));
    return column.broadcast(pairs)
        .unpack(format.coding, p.type)
        .extract({0, 0}, {tile.k, 1})
        .reshape(tile.k);
  };
  auto addKey = [&](Val i, const Vals &before) -> Vals {
    Val key = select(i < 0, walk.first, walk.end) - 1 - i;
    Val row =
        numbersOf(walk.source.values.load(line, key, walk.valueCol,
                                          {true, p.valueDim % tile.k == 0}))
            .to(F32);
    // Subtracting the 0 that a finite number gives changes no bit.
    Val negated = min(max(row, -FLT_MAX), FLT_MAX) - row;
    return {before[0] - select(walk.mask.sees(key, valueLayout.collapsed(Col)),
                               negated.broadcast(valueLayout), 0.0)};
  };
  return loop(p.window ? 0 - reach : 0, reach, 1, {sums}, addKey)[0];
}

} // namespace kernelgen

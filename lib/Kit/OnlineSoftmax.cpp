//===- OnlineSoftmax.cpp - A weighted mean, one tile of scores at a time --===//

#include "kernelgen/Kit/OnlineSoftmax.h"

#include <cfloat>
#include <numbers>

namespace kernelgen {
namespace {

using kg::Combiner;
using std::numbers::ln2, std::numbers::log2e;

/// One fma scales a score and subtracts the scaled peak, which was rounded. Up
/// to this size that is harmless. Beyond it, the peak is subtracted first.
constexpr double largePeak = 0x1p12;

} // namespace

/// fp16 ends at 2^16, and loses bits below 2^-14.
OnlineSoftmax::OnlineSoftmax(KernelBuilder &k, Val scale, DataType type)
    : k(k), scale(scale), unit(scale * log2e), type(type),
      lift(type == DataType::F16 ? 11 : 0),
      margin(min(unit.reciprocal() * (type == DataType::F16 ? 4 : 8),
                 FLT_MAX / 4)) {}

bool OnlineSoftmax::sharesRows(const Layout &scores) {
  return llvm::any_of(scores.waves,
                      [](TileBit bit) { return bit.axis == Col; });
}

/// A finite floor keeps a row that has seen no score free of NaN.
OnlineSoftmax::State OnlineSoftmax::start(const Layout &scores,
                                          const Layout &values) const {
  Val zero = k.constant(DataType::F32, 0);
  return {k.constant(DataType::F32, -FLT_MAX).broadcast(scores.collapsed(Col)),
          zero.broadcast(scores.folded(Col)), zero.broadcast(values)};
}

Val OnlineSoftmax::greatestOf(Val scores) {
  return scores.reduceInThread(Combiner::Max, Col);
}

OnlineSoftmax::State
OnlineSoftmax::update(const State &before, Val scores,
                      llvm::function_ref<Val(Val, Val)> addProduct,
                      std::optional<Val> greatest) const {
  auto offsetOf = [&](Val peak) { return fma(peak, -0.0 - unit, lift); };
  auto isLarge = [](Val offset) { return offset.abs() > largePeak; };
  auto shifted = [&](Val peak) {
    return scores - select(isLarge(offsetOf(peak)), peak, 0.0);
  };

  // Most steps skip all of this, and so trade nothing between lanes. LLVM would
  // copy tiles that large if one branch changed both.
  bool takesTurns = scores.layout().registerCount() > 128;
  Val parts = greatest ? *greatest : greatestOf(scores);
  Val offset = offsetOf(before.peak);
  Val isOdd = (parts - before.peak > margin) | isLarge(offset);
  Val isUnusual = sharesRows(scores.layout()) ? isOdd.any() : isOdd.anyInWave();
  Val one = k.constant(DataType::F32, 1).broadcast(offset.layout());
  Vals usual{before.peak, before.sum, before.values, scores, offset, one};
  Vals now = k.when(isUnusual, usual, [&]() -> Vals {
    Val best = parts.reduce(Combiner::Max, Col);
    Val peak = select(best - before.peak > margin, best, before.peak);
    Val fade = ((before.peak - peak) * unit).flushingExp2();
    return {peak,
            before.sum * fade,
            takesTurns ? before.values : before.values.rescale(fade),
            takesTurns ? scores : shifted(peak),
            select(isLarge(offsetOf(peak)), lift, offsetOf(peak)),
            fade};
  });
  State state = State::of(now);
  if (takesTurns) {
    state.values = before.values.rescale(now[5]);
    now[3] = k.when(isUnusual, scores, [&] { return shifted(state.peak); });
  }

  Val weights = fma(now[3], unit, now[4]).flushingExp2();
  // A NaN among the weights reaches the result through their sum.
  return {state.peak, state.sum + weights.reduceInThread(Combiner::Add, Col),
          addProduct(weights.roundNumbersTo(type), state.values)};
}

OnlineSoftmax::Partial OnlineSoftmax::close(const State &state) const {
  return {min(max(state.peak * scale, -FLT_MAX), FLT_MAX), state.sum.sum(Col),
          state.values};
}

OnlineSoftmax::Partial OnlineSoftmax::merge(llvm::ArrayRef<Partial> parts) {
  Val peak = parts.front().peak;
  for (const Partial &part : parts.drop_front())
    peak = max(peak, part.peak);
  auto fadeOf = [&](const Partial &part) {
    return ((part.peak - peak) * log2e).flushingExp2();
  };
  Val fade = fadeOf(parts.front());
  Partial all{peak, parts.front().sum * fade, parts.front().values * fade};
  for (const Partial &part : parts.drop_front()) {
    fade = fadeOf(part);
    all = {peak, fma(part.sum, fade, all.sum),
           fma(part.values, fade, all.values)};
  }
  return all;
}

OnlineSoftmax::Result OnlineSoftmax::finish(const Partial &all,
                                            std::optional<Val> sink,
                                            Val factor) const {
  // The values are many, so they are multiplied only once.
  Partial one{all.peak, all.sum, factor};
  if (sink)
    one = merge({one, {*sink, std::exp2(lift), -0.0}});
  return {all.values *
              select(one.sum == 0.0, 0.0, one.sum.reciprocal() * one.values),
          fma(one.sum.log2() - lift, ln2, one.peak)};
}

} // namespace kernelgen

//===- TopK.cpp - The best few of each row --------------------------------===//
//
// Finding a row's greatest key, then its id, and striking that out would make
// one chain of two reductions for each place. Here two chains run side by side.
// One walks down the distinct keys. An element's rank is how many of those lie
// above its own, followed by its id, so ranks never tie; the other chain walks
// up the ranks. Place j needs only the first j + 1 distinct keys.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Kit/TopK.h"

namespace kernelgen {
namespace {

using enum DataType;
using kg::Combiner;

constexpr int32_t idCount = 1 << 16;
constexpr int32_t nanKey = -0x7fc00000, infinityBits = 0x7f800000;

/// Turns a sign and a magnitude into two's complement, and back.
Val recode(Val bits) { return select(bits < 0, INT32_MIN - bits, bits); }

/// Each row's next value past `last`: below it for Max, above it for Min. The
/// shift wraps those that have had their turn round to the far end.
Val nextAfter(Val last, Val values, Combiner direction) {
  Val shift = (direction == Combiner::Max ? INT32_MIN : INT32_MAX) - last;
  return (values + shift).reduce(direction, Col) - shift;
}

} // namespace

Val keyOf(Val number) {
  // Not |x| >= 0, which ptxas 13.0 takes to hold for NaN too.
  Val bits = number.bitsAs(I32);
  return select((bits & INT32_MAX) <= infinityBits, recode(bits), nanKey);
}

Val numberOf(Val key) { return recode(key).bitsAs(F32); }

TopK topK(Val keys, Val ids, int64_t count) {
  TopK best;
  Val ranks = ids, level, rank;
  for (int64_t place = 0; place < count; ++place) {
    // Once the distinct keys run out, the level stays at the least.
    level = place == 0 ? keys.reduce(Combiner::Max, Col)
                       : min(nextAfter(level, keys, Combiner::Max), level);
    ranks = select(keys < level, ranks + idCount, ranks);
    rank = place == 0 ? ranks.reduce(Combiner::Min, Col)
                      : nextAfter(rank, ranks, Combiner::Min);
    best.ids.push_back(rank % idCount);
  }
  best.isChosen = (ranks <= rank).to(I32);
  return best;
}

} // namespace kernelgen

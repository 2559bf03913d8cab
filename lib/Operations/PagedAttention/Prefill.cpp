//===- Prefill.cpp - Sequences with many queries --------------------------===//
//
// Their queries fill tiles of one head, as in dense attention. Tiles are dealt
// out in turn, so that those which run together find their keys in the L2.
//
//===----------------------------------------------------------------------===//

#include "Line.h"
#include "Paged.h"

namespace kernelgen {
namespace {

class PrefillBuilder : public PagedCore {
public:
  using PagedCore::PagedCore;

  void build() {
    Line line(*this, batchSize, [&](Val first, const Layout &layout) {
      Lengths lengths = lengthsFrom(first, layout);
      return select(suitsPrefill(lengths),
                    (lengths.tokens + (tile.m - 1)) / tile.m, 0);
    });
    attemptTwice([&](const Attempt &attempt) {
      auto take = [&](Val column, Val index, const Vals &carried) {
        auto [sequence, start] = line.find(index).front();
        Item item{sequence, lengthsOf(sequence), column,
                  (index - start) * tile.m};
        Attempt own{attempt.carefully, carried};
        finish(item, attend(item, own));
        return own.carried;
      };
      return forEachTile(mostTiles, min(line.length(), size(mostTiles)),
                         columns, attempt.carried, take);
    });
  }
};

} // namespace

kg::KernelOp buildPagedPrefill(const Site &site, const PagedProblem &problem,
                               const Schedule &schedule) {
  PrefillBuilder builder(site, problem, schedule);
  builder.build();
  return builder.op();
}

} // namespace kernelgen

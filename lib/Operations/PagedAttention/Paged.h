//===- Paged.h - What both kernels over pages do ----------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_PAGED_H
#define KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_PAGED_H

#include "Kernels.h"

#include "Operations/Attention/Core.h"

namespace kernelgen {

/// The rows of a sequence are the heads of its first query that share a tile,
/// then those of its second, and so on.
class PagedCore : public AttentionCore {
public:
  PagedCore(const Site &site, const PagedProblem &problem,
            const Schedule &schedule);

protected:
  /// Of one sequence, or tiles of those of several.
  struct Lengths {
    Val firstToken, tokens, keys;
  };
  Lengths lengthsOf(Val sequence) const;
  /// Those from `first` on. Past the batch they have no tokens.
  Lengths lengthsFrom(Val first, const Layout &layout) const;
  /// Whether its tiles would fill the GPU, or its keys are too few to share
  /// out.
  Val suitsPrefill(const Lengths &lengths) const;

  /// A tile of a sequence's rows. Its column says which heads, and which part
  /// of the values.
  struct Item {
    Val sequence;
    Lengths lengths;
    Val column, row;
  };
  /// Walks all of the item's keys, or those of a range of its steps.
  OnlineSoftmax::Partial attend(const Item &item, Attempt &attempt,
                                std::optional<std::pair<Val, Val>> steps = {});
  /// Writes the results of rows from the item's on, in any layout.
  void finish(const Item &item, const OnlineSoftmax::Partial &all);

  PagedProblem paged;
  /// The heads of one token in a tile, the parts of the values, and so the
  /// columns of a tile of rows.
  int64_t group, parts, columns;
  Expr tokens = Expr::named("tokens"), batch = Expr::named("batch");
  /// The most keys that a sequence can have, and the most tiles of a batch.
  Expr capacity, mostTiles;
  Val batchSize;

private:
  Lengths clamp(Val start, Val end, Val keys) const;
  Val firstHeadOf(const Item &item) const {
    return item.column / parts * group;
  }
  Val valueColOf(const Item &item) const {
    return item.column % parts * tile.k;
  }
  Val headsOf(const Item &item, const Layout &layout);
  Memory rowsOf(const Tensor &tensor, const Item &item, int64_t width) const;
  Memory pagesOf(const Tensor &cache, const Item &item, int64_t width) const;

  Tensor seqLens, starts;
  Val tokenCount, mostKeys;
  Tensor table;
  Val tableWidth, pageCount;
  Tensor keyCache, valueCache, q, out;
  Val manyTokens;
  std::optional<Tensor> valueScale, sinks, slopes, lse;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_PAGED_H

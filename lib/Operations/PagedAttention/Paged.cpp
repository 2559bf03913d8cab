//===- Paged.cpp - What both kernels over pages do ------------------------===//

#include "Paged.h"

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Kit/WorkItems.h"

namespace kernelgen {

using enum DataType;

/// What decides the first fetch comes first among the arguments, where some
/// GPUs preload them.
PagedCore::PagedCore(const Site &site, const PagedProblem &problem,
                     const Schedule &schedule)
    : AttentionCore(site, problem.attention, schedule, formatOf(problem)),
      paged(problem), group(problem.headsInTile(tile.m)),
      parts(llvm::divideCeil(p.valueDim, tile.k)),
      columns(p.heads / group * parts),
      capacity(
          min(Expr::named("max_pages") * paged.pageSize, maxSequenceLength) *
          (Expr::named("pages") > 0)),
      mostTiles((tokens * group / tile.m + batch) * (tokens * batch > 0)),
      batchSize(size(batch)), seqLens(tensor("seq_lens")),
      starts(tensor("cu_seqlens_q")), tokenCount(size(tokens)),
      mostKeys(size(capacity)), table(tensor("block_table")),
      tableWidth(size(Expr::named("max_pages"))),
      pageCount(size(Expr::named("pages"))),
      keyCache(tensor(paged.keyTensor("cache"))),
      valueCache(paged.latent ? keyCache : tensor("v_cache")), q(tensor("q")),
      out(tensor("out")),
      manyTokens(size(Expr::named("units") * mostSplitRows / p.heads)) {
  reserveForPersistent(*this, schedule);
  if (p.sinks)
    sinks = tensor("sinks");
  if (p.alibi)
    slopes = tensor("alibi_slopes");
  if (p.lse)
    lse = tensor("lse");
  if (format.coding == Coding::None) {
    readScale();
    return;
  }
  Tensor keyScale = tensor(paged.keyTensor("scale"));
  valueScale = paged.latent ? keyScale : tensor("v_scale");
  readScale(keyScale.array(1).loadNumber(0, 0));
}

PagedCore::Lengths PagedCore::clamp(Val start, Val end, Val keys) const {
  auto within = [](Val value, Val most) { return min(max(value, 0), most); };
  start = within(start, tokenCount);
  return {start, max(within(end, tokenCount) - start, 0),
          within(keys, mostKeys)};
}

PagedCore::Lengths PagedCore::lengthsOf(Val sequence) const {
  Memory bounds = starts.array(batchSize + 1);
  Val start = bounds.loadNumber(0, sequence, inside);
  Val end = bounds.loadNumber(0, sequence + 1, inside);
  return clamp(start, end,
               seqLens.array(batchSize).loadNumber(0, sequence, inside));
}

PagedCore::Lengths PagedCore::lengthsFrom(Val first,
                                          const Layout &layout) const {
  Memory bounds = starts.array(batchSize + 1);
  Val start = bounds.load(layout, 0, first);
  Val end = bounds.load(layout, 0, first + 1);
  return clamp(start, end, seqLens.array(batchSize).load(layout, 0, first));
}

Val PagedCore::suitsPrefill(const Lengths &lengths) const {
  constexpr int64_t fewKeys = 4096;
  return (lengths.tokens > mostSplitRows) &
         ((lengths.tokens >= manyTokens) | (lengths.keys <= fewKeys));
}

/// Each token is a page, of `group` heads.
Memory PagedCore::rowsOf(const Tensor &tensor, const Item &item,
                         int64_t width) const {
  Val tokenStride = tensor.strides[0], headStride = tensor.strides[1];
  Val offset = item.lengths.firstToken.to(I64) * tokenStride +
               firstHeadOf(item).to(I64) * headStride;
  if (group == 1)
    return tensor.view(offset, item.lengths.tokens, width, tokenStride);
  return tensor.view(offset, item.lengths.tokens * group, width, headStride,
                     {group, tokenStride});
}

Memory PagedCore::pagesOf(const Tensor &cache, const Item &item,
                          int64_t width) const {
  Memory entries =
      table.view(item.sequence.to(I64) * table.strides[0], 1, tableWidth, 0);
  Val offset = paged.latent ? 0
                            : (firstHeadOf(item) / paged.group()).to(I64) *
                                  cache.strides[2];
  return cache.view(offset, item.lengths.keys, width, cache.strides[1],
                    {paged.pageSize, cache.strides[0], entries, pageCount});
}

Val PagedCore::headsOf(const Item &item, const Layout &layout) {
  return (indices(layout, Row) + item.row) % group + firstHeadOf(item);
}

/// Steps are aligned, so that it is known which of their rows share a page.
OnlineSoftmax::Partial
PagedCore::attend(const Item &item, Attempt &attempt,
                  std::optional<std::pair<Val, Val>> steps) {
  Memory keys = pagesOf(keyCache, item, p.headDim);
  KeySource source{keys,
                   paged.latent ? keys : pagesOf(valueCache, item, p.valueDim),
                   p.headDim,
                   p.valueDim,
                   format,
                   /*readOnce=*/tile.m <= mostSplitRows &&
                       columns == p.kvHeads};
  std::optional<Val> slope;
  if (p.alibi)
    slope = slopes->view(item.sequence.to(I64) * p.heads, 1, p.heads, 0)
                .gather(headsOf(item, scoreLayout));

  Mask mask(*this, p, tile, item.row, item.lengths.tokens, item.lengths.keys,
            group);
  Val first = mask.first() / tile.n * tile.n, end = mask.end();
  if (steps) {
    end = min(first + steps->second * tile.n, end);
    first = first + steps->first * tile.n;
  }
  return walkKeys({rowsOf(q, item, p.headDim), item.row, source, mask, first,
                   max(end, first), valueColOf(item), slope,
                   querySlotsOf(schedule, target().arch(), paged)},
                  attempt);
}

void PagedCore::finish(const Item &item, const OnlineSoftmax::Partial &all) {
  Layout layout = all.values.layout();
  std::optional<Val> sink;
  if (p.sinks)
    sink = sinks->array(p.heads).gather(headsOf(item, layout));
  auto [mean, logSum] = softmax->finish(
      all, sink, valueScale ? valueScale->array(1).loadNumber(0, 0) : 1.0);
  rowsOf(out, item, p.valueDim)
      .store(mean, item.row, valueColOf(item),
             {.colsInside = p.valueDim % tile.k == 0});
  if (!p.lse)
    return;
  when(valueColOf(item) == 0, [&] {
    lse->view(item.lengths.firstToken.to(I64), p.heads, item.lengths.tokens,
              tokenCount.to(I64))
        .store(logSum, headsOf(item, layout),
               (indices(layout, Row) + item.row) / group, {.rowsInside = true});
  });
}

} // namespace kernelgen

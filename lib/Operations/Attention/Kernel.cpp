//===- Kernel.cpp - Flash attention, forward ------------------------------===//
//
// A work item is a tile of one head's queries, with the keys from the first
// that it sees.
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"
#include "Codes.h"
#include "Core.h"
#include "Widened.h"

namespace kernelgen {
namespace {

using enum DataType;

struct Item {
  Sequence queries, keys;
  Val head, row, valueCol, sequence;
};

class AttentionBuilder : public AttentionCore {
public:
  AttentionBuilder(const Site &site, const AttentionProblem &problem,
                   const Schedule &schedule);
  void build();

private:
  Tensor heads(const std::string &name);
  Vals attendAll(const Attempt &attempt);
  Vals attend(const Item &item, Attempt attempt);
  void finish(const Item &item, const OnlineSoftmax::Result &result);

  Expr batch = Expr::named("batch"), bounds = Expr::named("bounds");
  Expr lengthQ, lengthK;
  /// Codes stand in for both, or for neither.
  std::optional<Tensor> q, k;
  Tensor v, out;
  std::optional<Tensor> sinks, slopes, lse;
  Val rowsQ, rowsK, valueScale = 1.0;
  std::optional<VarlenSequences> startsQ, startsK;
  std::optional<HeadCodes> codesQ, codesK;
};

AttentionBuilder::AttentionBuilder(const Site &site,
                                   const AttentionProblem &problem,
                                   const Schedule &schedule)
    : AttentionCore(site, problem, schedule),
      lengthQ(Expr::named(p.varlen ? "total_q" : "seq_q")),
      lengthK(Expr::named(p.varlen ? "total_k" : "seq_k")),
      q(p.int8 ? std::nullopt : std::optional(heads("q"))),
      k(p.int8 ? std::nullopt : std::optional(heads("k"))), v(heads("v")),
      out(tensor("out")), rowsQ(size(lengthQ)), rowsK(size(lengthK)) {
  if (p.varlen) {
    Val count = size(bounds - 1);
    startsQ = {tensor("cu_seqlens_q"), count, rowsQ};
    startsK = {tensor("cu_seqlens_k"), count, rowsK};
  }
  if (p.int8) {
    codesQ.emplace(*this, p, HeadCodes::Side::Queries);
    codesK.emplace(*this, p, HeadCodes::Side::Keys);
  }
  if (p.sinks)
    sinks = tensor("sinks");
  if (p.alibi)
    slopes = tensor("alibi_slopes");
  if (p.lse)
    lse = tensor("lse");
  if (!p.fp8) {
    readScale();
    return;
  }
  auto scaleOf = [&](const char *name) {
    return tensor(name).array(1).loadNumber(0, 0, inside);
  };
  Val queryScale = scaleOf("q_scale");
  readScale(queryScale * scaleOf("k_scale"));
  valueScale = scaleOf("v_scale");
}

Tensor AttentionBuilder::heads(const std::string &name) {
  return llvm::is_contained(widenedHeads(p, target().arch(), schedule), name)
             ? widenedTensor(*this, p, name)
             : tensor(name);
}

void AttentionBuilder::build() {
  attemptTwice([&](const Attempt &attempt) { return attendAll(attempt); });
}

Vals AttentionBuilder::attendAll(const Attempt &attempt) {
  Expr tiles = p.varlen ? (lengthQ / tile.m + bounds - 1) * (bounds > 1)
                        : ceilDiv(lengthQ, tile.m);
  int64_t parts = llvm::divideCeil(p.valueDim, tile.k);
  Expr columns = (p.varlen ? Expr(1) : batch) * (p.heads * parts);
  auto body = [&](Val column, Val index, const Vals &before) {
    Val sequence = column / (p.heads * parts);
    Item item{{sequence, rowsQ},        {sequence, rowsK},
              column / parts % p.heads, index * tile.m,
              column % parts * tile.k,  sequence};
    if (!p.varlen)
      return attend(item, {attempt.carefully, before});
    item.sequence = sequence = startsQ->find(*this, index, tile.m);
    item.queries = startsQ->at(sequence);
    item.keys = startsK->at(sequence);
    item.row = (index - startsQ->firstTile(sequence, tile.m)) * tile.m;
    return when(inRange(item.row, item.queries.count), before,
                [&] { return attend(item, {attempt.carefully, before}); });
  };
  return forEachTile(tiles, size(tiles), columns, attempt.carried, body);
}

Vals AttentionBuilder::attend(const Item &item, Attempt attempt) {
  Val kvHead = item.head / (p.heads / p.kvHeads);
  Memory queries = codesQ ? codesQ->codesOf(item.sequence, item.head)
                          : item.queries.headOf(*q, item.head, p.headDim);
  KeySource source{codesK ? codesK->codesOf(item.sequence, kvHead)
                          : item.keys.headOf(*k, kvHead, p.headDim),
                   item.keys.headOf(v, kvHead, p.valueDim),
                   codesK ? codesK->width : p.headDim, p.valueDim};
  std::optional<CodeScales> scales;
  if (p.int8)
    scales = {codesQ->scalesOf(item.sequence, item.head),
              codesK->scalesOf(item.sequence, kvHead)};
  std::optional<Val> slope, sink;
  if (p.alibi)
    slope = slopes->view(item.sequence.to(I64) * p.heads, 1, p.heads, 0)
                .loadNumber(0, item.head, inside);

  Mask mask(*this, p, tile, item.row, item.queries.count, item.keys.count);
  Val end = mask.end();
  OnlineSoftmax::Partial all = walkKeys(
      {queries, item.row, source, mask, mask.first(), end, item.valueCol, slope,
       p.headDim <= 128 ? 2U : 1U, scales, item.sequence, item.head},
      attempt);
  if (p.sinks)
    sink = sinks->array(p.heads).loadNumber(0, item.head, inside);
  finish(item, softmax->finish(all, sink, valueScale));
  return attempt.carried;
}

void AttentionBuilder::finish(const Item &item,
                              const OnlineSoftmax::Result &result) {
  item.queries.headOf(out, item.head, p.valueDim)
      .store(result.mean, item.row, item.valueCol,
             {.colsInside = p.valueDim % tile.k == 0});
  if (!p.lse)
    return;
  Val head = item.head.to(I64), outer = item.queries.outer.to(I64);
  Val first = p.varlen ? head * rowsQ.to(I64) + outer
                       : (outer * p.heads + head) * rowsQ.to(I64);
  when(item.valueCol == 0, [&] {
    lse->view(first, 1, item.queries.count, 0)
        .store(result.lse.transpose(), 0, item.row);
  });
}

} // namespace

kg::KernelOp buildAttention(const Site &site, const AttentionProblem &problem,
                            const Schedule &schedule) {
  AttentionBuilder builder(site, problem, schedule);
  builder.build();
  return builder.op();
}

} // namespace kernelgen

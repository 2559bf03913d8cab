//===- Batch.cpp - Sequences that each have a slot ------------------------===//

#include "Batch.h"

namespace kernelgen {

using enum DataType;

Batch::Batch(KernelBuilder &k, SlotUse use)
    : state(k.tensor("state")),
      sequences{k.tensor("cu_seqlens"), k.size(Expr::named("batch")),
                k.size(Expr::named("tokens"))},
      k(k), indices(k.tensor("state_indices")),
      slots(k.size(Expr::named("slots"))) {
  if (use.fresh)
    fresh = k.tensor("fresh");
  if (use.keepStates)
    tokenSlots = k.tensor("token_slots");
}

Batch::Entry Batch::at(Val sequence) const {
  auto entryOf = [&](const Tensor &tensor) {
    return tensor.array(sequences.count).loadNumber(0, sequence, inside);
  };
  Sequence tokens = sequences.at(sequence);
  Val slot = entryOf(indices);
  Val runs = inRange(slot, slots) & (tokens.count > 0);
  return {tokens, slot, runs, fresh ? entryOf(*fresh) == 0 : runs};
}

void Batch::visit(Val index, llvm::function_ref<void(const Entry &)> run,
                  llvm::function_ref<void(const Sequence &)> skip) const {
  k.when(index < sequences.count, [&] {
    Entry entry = at(index);
    k.when(entry.runs, [&] { run(entry); });
    k.when(entry.runs ^ 1, [&] { skip(entry.tokens); });
  });
  k.when(index == sequences.count, [&] {
    Val end = sequences.startOf(index);
    skip({k.constant(I32, 0), sequences.startOf(k.constant(I32, 0))});
    skip({end, sequences.rows - end});
  });
}

Val Batch::holderOf(Val token) const {
  return sequences.findLast(
      k, [&](Val sequence) { return sequences.startOf(sequence) <= token; });
}

Val Batch::slotAfter(const Entry &entry, Val token) const {
  return tokenSlots->array(sequences.rows)
      .loadNumber(0, entry.tokens.outer + token, inside);
}

Memory Batch::stateIn(Val slot, Val isWanted, Val offset, Point shape) const {
  Val isThere = isWanted & inRange(slot, slots);
  return state.view(
      select(isThere, slot, 0).to(I64) * state.strides.front() + offset,
      select(isThere, shape[Row], 0), shape[Col], state.strides.back());
}

Expr Batch::looksLikeDecode() {
  return Expr::named("tokens") <= Expr::named("batch") + (mostDecodeTokens - 1);
}

} // namespace kernelgen

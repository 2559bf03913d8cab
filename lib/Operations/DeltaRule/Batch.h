//===- Batch.h - Sequences that each have a slot ----------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_DELTARULE_BATCH_H
#define KERNELGEN_LIB_OPERATIONS_DELTARULE_BATCH_H

#include "Operation.h"

#include "kernelgen/Kit/KeySource.h"

namespace kernelgen {

/// A call's sequences lie end to end. Wrong starts or slots reach nothing
/// outside the tensors.
class Batch {
public:
  Batch(KernelBuilder &k, SlotUse use);

  struct Entry {
    Sequence tokens;
    Val slot;
    /// Whether it has a slot and tokens, and whether it starts from that slot.
    Val runs, resumes;
  };
  Entry at(Val sequence) const;

  /// `index` counts the sequences, and one more for the rows in none. Calls
  /// `run` if that sequence runs, and `skip` for rows that do not.
  void visit(Val index, llvm::function_ref<void(const Entry &)> run,
             llvm::function_ref<void(const Sequence &)> skip) const;

  /// The sequence that has that token, if any has.
  Val holderOf(Val token) const;

  /// Where the state after a sequence's token goes.
  Val slotAfter(const Entry &entry, Val token) const;
  /// A slot's matrix, from `offset` on. It has no rows unless it `isWanted`
  /// and the slot exists.
  Memory stateIn(Val slot, Val isWanted, Val offset, Point shape) const;

  /// Whether no sequence is a prompt, unless some are empty.
  static Expr looksLikeDecode();

  const Tensor state;
  const VarlenSequences sequences;

private:
  KernelBuilder &k;
  Tensor indices;
  Val slots;
  std::optional<Tensor> fresh, tokenSlots;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_DELTARULE_BATCH_H

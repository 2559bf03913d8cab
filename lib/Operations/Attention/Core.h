//===- Core.h - What every attention kernel does ----------------*- C++ -*-===//
//
// A tile of queries walks its keys once. Keys run backwards, so that their
// partial tile is the stream's ragged first step.
//
// A masked key has the weight 0, and 0 times an infinity or NaN in its value is
// NaN. So a workgroup whose sums are not all finite does its items again,
// `carefully`: it zeroes such numbers in the tiles that a mask cuts, and then
// adds them to the queries that see them. Other queries get the bits that they
// would without them.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_OPERATIONS_ATTENTION_CORE_H
#define KERNELGEN_LIB_OPERATIONS_ATTENTION_CORE_H

#include "Mask.h"

#include "kernelgen/Kit/KeySource.h"
#include "kernelgen/Kit/OnlineSoftmax.h"

namespace kernelgen {

/// Whether a tile's codes become 16-bit floats in shared memory, once for all
/// the products that read them. Otherwise each wave unpacks what it reads.
inline bool widensInShared(const Schedule &schedule, KeyFormat format) {
  return format.coding != Coding::None &&
         (schedule.waves[Row] > 1 || format.valuesInKeys);
}

class AttentionCore : public KernelBuilder {
protected:
  AttentionCore(const Site &site, const AttentionProblem &problem,
                const Schedule &schedule, KeyFormat format = {});

  /// Reads the scale of the call, and multiplies it by any `factor`.
  void readScale(std::optional<Val> factor = {});

  /// One attempt at a workgroup's items.
  struct Attempt {
    Val carefully;
    /// From each item to the next. If the attention is causal, the first says
    /// for each thread whether all of its sums so far were finite.
    Vals carried;
  };
  /// `attendAll` does all of the workgroup's items, and gives what they carry.
  /// The last of those start as `own`, and are returned.
  Vals attemptTwice(llvm::function_ref<Vals(const Attempt &)> attendAll,
                    const Vals &own = {});

  /// Calls `body(column, tile, carried)` for this workgroup's share of the
  /// tiles of each column.
  Vals forEachTile(const Expr &mostTiles, Val tiles, const Expr &columns,
                   const Vals &carried,
                   llvm::function_ref<Vals(Val, Val, const Vals &)> body);

  /// Of queries and keys that are integers; see HeadCodes.
  struct CodeScales {
    Memory queries, keys;
  };
  /// A tile of queries from `row` on, and the keys from `first` up to `end`.
  struct Walk {
    Memory queries;
    Val row;
    KeySource source;
    Mask mask;
    Val first, end, valueCol;
    /// ALiBi's: a number, or one for each row.
    std::optional<Val> slope;
    unsigned querySlots;
    std::optional<CodeScales> scales;
    /// For formulas.
    Val sequence, head;
  };
  OnlineSoftmax::Partial walkKeys(const Walk &walk, Attempt &attempt);

  AttentionProblem p;
  Schedule schedule;
  TileSize tile;
  KeyFormat format;
  /// They differ only if queries and keys are multiplied as codes.
  const MatrixAtom &atom, &scoreAtom;
  Layout scoreLayout, valueLayout;
  std::optional<OnlineSoftmax> softmax;

private:
  /// Returns what multiplies each row's scores to make up for it.
  Val narrowToHalves(Vals &queries);
  Memories allocateWidened(const KeySource &source);
  Memories widen(const Memories &codes, const Memories &wide);
  Val multiply(mlir::Value a, Memory b, Val sums);
  /// Whether softmax is dealt out between the products. No branch may then
  /// part the scores from their greatest, or the weights from their product.
  bool interleaves() const {
    return schedule.readAhead && !p.int8 && p.softcap == 0 && !p.alibi &&
           !p.hasFormula() && target().arch().errata.productShadow > 0;
  }
  /// If that is so, it may also give `greatest`.
  Val adjust(Val scores, const Mask &mask, Val key, std::optional<Val> alibi,
             std::optional<Val> &greatest);
  Val applyFormulas(Val scores, const Walk &walk, Val key);
  Val addNonFinite(Val sums, const Walk &walk, Val carefully);

  /// Of the tiles that products read.
  Coding coding;
  /// Whether lanes turn the values as they store them in shared memory.
  bool turnsValues;
  /// The scale is `sign` times the softmax's, `unit`, which keeps scores in
  /// order. With a cap, scores are tanh(`gain` q k), and the cap is the unit.
  Val sign, gain, unit;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ATTENTION_CORE_H

//===- KeySource.h - Where a sequence's keys and values lie -----*- C++ -*-===//

#ifndef KERNELGEN_KIT_KEYSOURCE_H
#define KERNELGEN_KIT_KEYSOURCE_H

#include "kernelgen/Builder/KernelBuilder.h"

namespace kernelgen {

/// The rows of one sequence, in tensors [outer, ..., heads, width]. `outer` is
/// its place in a batch, or among varlen sequences its first row.
struct Sequence {
  Val outer, count;

  Memory headOf(const Tensor &tensor, Val head, int64_t width) const;
};

/// Sequences that lie end to end, `count` in all. Their starts are clamped, so
/// that wrong ones cannot reach outside `rows`.
struct VarlenSequences {
  Tensor starts;
  Val count, rows;

  Val startOf(Val sequence) const;
  Sequence at(Val sequence) const;

  /// A sequence has the tiles of that height from this one on, which wastes
  /// less than one tile for each.
  Val firstTile(Val sequence, int64_t height) const;
  /// The sequence that has that tile.
  Val find(KernelBuilder &k, Val tile, int64_t height) const;
  /// The last sequence of which `holds` is true, as it is of all before; or 0.
  Val findLast(KernelBuilder &k, llvm::function_ref<Val(Val)> holds) const;
};

/// How keys and values are stored.
struct KeyFormat {
  /// Unless None, as bytes.
  Coding coding = Coding::None;
  /// Whether the values are the keys' first columns.
  bool valuesInKeys = false;
};

/// One head's keys and values in one sequence, dense or in pages, as tiles of a
/// stream.
struct KeySource {
  static constexpr int64_t granule = 32;

  /// Tiles are powers of two from `granule` up to `widest`, so a width of 88 is
  /// 64 and 32, which ends in zeros. These are the first column and the width
  /// of each piece.
  static llvm::SmallVector<std::pair<int64_t, int64_t>>
  piecesOf(int64_t width, int64_t widest = 256);
  llvm::SmallVector<std::pair<int64_t, int64_t>> pieces() const {
    return format.valuesInKeys ? piecesOf(keyWidth, valueWidth)
                               : piecesOf(keyWidth);
  }

  /// `count` keys from `first` on: each piece of theirs, then `valueCols` of
  /// their values unless those are the first piece. Only a stream's ragged step
  /// may reach past the sequence.
  Memories fetch(Val first, int64_t count, Val valueCol,
                 int64_t valueCols) const;

  Memory keys, values;
  int64_t keyWidth, valueWidth;
  KeyFormat format;
  /// Whether no other workgroup reads them.
  bool readOnce = false;
};

} // namespace kernelgen

#endif // KERNELGEN_KIT_KEYSOURCE_H

//===- Mask.h - Which keys the queries of a tile see ------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ATTENTION_MASK_H
#define KERNELGEN_LIB_OPERATIONS_ATTENTION_MASK_H

#include "Operation.h"
#include "kernelgen/Builder/KernelBuilder.h"
#include "kernelgen/Kit/Schedule.h"

namespace kernelgen {

/// For the tile of a sequence's queries that starts at `row`. A query's place
/// is the key that it lines up with, as the last does with the last.
class Mask {
public:
  Mask(KernelBuilder &k, const AttentionProblem &problem, TileSize tile,
       Val row, Val queries, Val keys);

  /// No query sees a key before the first, or from the end on.
  Val first() const;
  Val end() const;
  /// Whether some query does not see all of the tile that starts at `key`.
  Val isCut(Val key) const;
  /// For each query and key of the tile that starts at `key`: whether it sees
  /// that key, and how far that lies from its place.
  Val sees(Val key, const Layout &layout) const;
  Val distances(Val key, const Layout &layout) const;

private:
  Val chunkOf(Val position) const {
    return max(position, 0) / p.chunk * p.chunk;
  }
  /// The last key that the first query may see.
  Val top() const { return p.causal ? place + p.lookahead : keys - 1; }

  KernelBuilder &k;
  const AttentionProblem &p;
  TileSize tile;
  /// The first query's place, and the sequence's keys.
  Val place, keys;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ATTENTION_MASK_H

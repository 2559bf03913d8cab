//===- Mask.h - Which keys the queries of a tile see ------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ATTENTION_MASK_H
#define KERNELGEN_LIB_OPERATIONS_ATTENTION_MASK_H

#include "Operation.h"
#include "kernelgen/Builder/KernelBuilder.h"
#include "kernelgen/Kit/Schedule.h"

namespace kernelgen {

/// The first key that a query sees. Its place is the key that it lines up with,
/// as the last does with the last.
Val firstKeySeen(KernelBuilder &k, const AttentionProblem &problem, Val place);

/// For the tile of a sequence's queries that starts at `row`.
class Mask {
public:
  /// With a `group`, each query has that many rows, one for each of its heads.
  Mask(KernelBuilder &k, const AttentionProblem &problem, TileSize tile,
       Val row, Val queries, Val keys, std::optional<int64_t> group = {});

  /// No query sees a key before the first, or from the end on.
  Val first() const { return firstKeySeen(k, p, place); }
  Val end() const;
  /// Whether some query does not see all of the tile that starts at `key`.
  Val isCut(Val key) const;
  /// For each query and key of the tile that starts at `key`: whether it sees
  /// that key, and how far that lies from its place.
  Val sees(Val key, const Layout &layout) const;
  Val distances(Val key, const Layout &layout) const;

private:
  /// Each row's query, from the tile's first.
  Val queriesOf(const Layout &layout) const;
  /// The last key that the first query may see.
  Val top() const { return p.causal ? place + p.lookahead : keys - 1; }

  KernelBuilder &k;
  const AttentionProblem &p;
  TileSize tile;
  int64_t group;
  Val row;
  /// The first query's place, the tile's queries, and the sequence's keys.
  Val place, height, keys;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ATTENTION_MASK_H

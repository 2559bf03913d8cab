//===- Operation.h - Attention over a cache in pages ------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_OPERATION_H

#include "Operations/Attention/Operation.h"
#include "kernelgen/Support/Coding.h"

namespace kernelgen {

const Declaration &declarePagedAttention();
void planPagedAttention(Planner &planner);

/// The most rows, each a head of a query, in a tile whose keys are shared out.
/// A sequence with more queries than this may be left to the kernel for
/// prefill.
inline constexpr int64_t mostSplitRows = 64;
/// A shorter share of the keys would cost more to merge than it saves.
inline constexpr int64_t fewestKeysOfShare = 128;

/// What paged-attention and mla compute.
struct PagedProblem {
  AttentionProblem attention{.causal = true, .varlen = true};
  int64_t pageSize = 0;
  DataType cacheType = DataType::BF16;
  /// There is one cache, kv_cache, of one head. Values are its first columns.
  bool latent = false;

  void addCache(Parameters &list);
  /// The query heads of one KV head.
  int64_t group() const { return attention.heads / attention.kvHeads; }
  /// The heads of one token that share a tile of that height. If a KV head has
  /// more, and they fall into equal parts, each part has its own workgroups.
  /// The tiles of prefill take one head.
  int64_t headsInTile(int64_t height) const;
  Coding coding() const;
  /// Of the tensors that hold keys, values and their scales.
  std::string keyTensor(const char *kind) const {
    return (latent ? "kv_" : "k_") + std::string(kind);
  }
  std::string valueTensor(const char *kind) const {
    return (latent ? "kv_" : "v_") + std::string(kind);
  }

  /// Whether a call looks as if no sequence had more than that many rows. Only
  /// speed may depend on it.
  static Expr hasFewRows(int64_t rowsOfToken, int64_t most);
  /// Whether a call also launches the kernel for prefill.
  Expr mayPrefill() const;

  Settings derived() const { return {{"fp8", coding() != Coding::None}}; }
  void check() const;
};

/// What says where a batch's sequences lie, and their optional `lse`.
Signature batchTensors();

struct PagedAttentionProblem : PagedProblem {
  Parameters parameters();

  static constexpr auto declaration = declarePagedAttention;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_OPERATION_H

//===- Operation.h - The forward pass of attention --------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ATTENTION_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_ATTENTION_OPERATION_H

#include "kernelgen/Operation/Problem.h"
#include "kernelgen/Support/Expr.h"

#include <cmath>

namespace kernelgen {

const Declaration &declareAttention();
void planAttention(Planner &planner);

inline constexpr int64_t maxHeads = 1024;
inline constexpr int64_t maxHeadDim = 512;
inline constexpr int64_t maxWindow = int64_t{1} << 30;

/// out = softmax(scale q k^T) v, with zeros for a query that sees no key.
struct AttentionProblem {
  DataType type = DataType::BF16;
  int64_t heads = 0, kvHeads = 0, headDim = 0, valueDim = 0;
  bool causal = false;
  int64_t window = 0;
  bool sinks = false, varlen = false, lse = false;
  double scale = 0, softcap = 0;
  int64_t lookahead = 0, chunk = 0;
  bool alibi = false;
  std::vector<int64_t> lengths;
  std::string exp2 = "auto", grid = "default", schedule;

  Parameters parameters() {
    constexpr Limits width{8, maxHeadDim, 8};
    auto isCausal = [this] { return causal; };
    Parameters list;
    list.integer("heads", heads, {1, maxHeads}, "Query heads")
        .required()
        .fromModel();
    list.integer("kv_heads", kvHeads, {1, maxHeads}, "Key and value heads")
        .byDefault("--heads", [this] { return heads; })
        .fromModel();
    list.integer("head_dim", headDim, width, "The width of q and k")
        .required()
        .fromModel();
    list.integer("value_dim", valueDim, width, "The width of v")
        .byDefault("--head-dim, or 128 for 192",
                   [this] { return headDim == 192 ? 128 : headDim; })
        .fromModel();
    list.type("dtype", type, {DataType::BF16, DataType::F16},
              "Of q, k, v and out");
    list.flag("causal", causal,
              "A query sees no later key; the last query lines up with the "
              "last key")
        .negatable();
    list.integer("window", window, {1, maxWindow},
                 "A causal query sees this many keys up to its own")
        .orNone();
    list.integer("lookahead", lookahead, {0, maxWindow / 2},
                 "It also sees this many later keys")
        .onlyWith("--causal", isCausal)
        .addedLater();
    list.integer("chunk", chunk, {1, maxWindow},
                 "Keys form chunks of this length, and it sees only its own")
        .orNone()
        .onlyWith("--causal", isCausal)
        .addedLater();
    list.flag("alibi", alibi,
              "A score falls by its head's slope times the distance to the key")
        .addedLater();
    list.flag("sinks", sinks,
              "Take a logit for each head that joins the denominator");
    list.flag("varlen", varlen,
              "Sequences lie end to end, divided by cu_seqlens")
        .alsoCalled("packed")
        .attribute("packed")
        .stored("packed");
    list.flag("lse", lse, "Also give each row's log-sum-exp");
    list.positive("scale", scale, "Multiplies the scores")
        .byDefault("1/sqrt(head-dim)", [this] {
          return 1 / std::sqrt(static_cast<double>(headDim));
        });
    list.positive("softcap", softcap, "A scaled score s becomes X tanh(s / X)")
        .orNone()
        .addedLater();
    list.lengths("seqlen", lengths,
                 "Build only the plans for these lengths; they still serve any")
        .wantedSizes()
        .attribute("lengths");
    list.exp2(exp2);
    list.word("grid", grid, {"default", "persistent"},
              "A workgroup for each tile, or a few that loop over them")
        .tuned()
        .attribute("persistent");
    list.schedule(schedule);
    return list;
  }

  /// The queries or keys of a sequence, by `side` "q" or "k". Those of varlen
  /// sequences count by their mean.
  Expr lengthOf(const std::string &side) const;

  static constexpr auto declaration = declareAttention;
  void check() const;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ATTENTION_OPERATION_H

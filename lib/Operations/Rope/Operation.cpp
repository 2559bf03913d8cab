//===- Operation.cpp - Rotary positions, and writes to a cache ------------===//

#include "Operation.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

using enum DataType;

constexpr Limits headCounts{1, 1024}, widths{8, 512, 8}, pageSizes{1, 1 << 20};

Parameter &addCacheType(Parameters &list, RopeFields &p) {
  return list
      .type("kv_dtype", p.cacheType, {BF16, F16, F8E4M3, F8E4M3Fnuz},
            "Of the cache; fp8 and fp8-fnuz name the last two")
      .byDefault("--dtype", [&p] { return std::string(nameOf(p.type)); });
}

Parameter &addValueDim(Parameters &list, RopeFields &p) {
  return list.integer("value_dim", p.valueDim, widths, "The width of v")
      .byDefault("--head-dim", [&p] { return p.headDim; });
}

void addPairing(Parameters &list, RopeFields &p) {
  list.flag("interleaved", p.interleaved,
            "Neighbours pair up, as in GPT-J, and not the two halves");
}

void addEps(Parameters &list, RopeFields &p, std::string flag) {
  list.nonNegative("eps", p.eps, "Added to the mean square")
      .onlyWith(std::move(flag), [&p] { return p.norm; });
}

/// A copy of `steps` goes to the cache NAME_cache.
HeadSteps cachedAs(const std::string &name, HeadSteps steps,
                   const RopeFields &p) {
  steps.cache = name + "_cache";
  if (p.hasFp8Cache())
    steps.scale = name + "_scale";
  return steps;
}

TensorRule anyStrides(TensorRule rule) {
  return rule.strided(std::vector(rule.shape.size() - 1, maxStride));
}

Signature angles() {
  return {read("positions", "i32", {"tokens"}, "Each token's row of cos_sin"),
          read("cos_sin", "f32", {"max_positions", "rotary_dim"},
               "Each pair's cosine, then each pair's sine")};
}

TensorRule slots() {
  return read("slot_mapping", "i32", {"tokens"},
              "page · page-size + offset, or −1");
}

/// What a write of keys and values takes, besides k.
Signature pagedWrite(const std::string &condition) {
  auto cache = [](const char *name, const char *width) {
    return anyStrides(
        updated(name, "kv_dtype", {"pages", "page_size", "kv_heads", width}));
  };
  Signature rules{
      anyStrides(read("v", "dtype", {"tokens", "kv_heads", "value_dim"})),
      slots(), cache("k_cache", "head_dim"), cache("v_cache", "value_dim")};
  for (TensorRule &rule : rules)
    rule.when(condition);
  for (const char *name : {"k_scale", "v_scale"})
    rules.push_back(read(name, "f32", {"1"}).when("fp8"));
  return rules;
}

Signature joined(std::initializer_list<Signature> parts) {
  Signature all;
  for (const Signature &part : parts)
    all.insert(all.end(), part.begin(), part.end());
  return all;
}

} // namespace

void RopeFields::check() const {
  if (!hasFp8Cache() && cacheType != type)
    badInput("kv-dtype is ", nameOf(cacheType), "; it must be fp8, or dtype, ",
             nameOf(type));
}

//===----------------------------------------------------------------------===//
// rope
//===----------------------------------------------------------------------===//

Parameters RopeProblem::parameters() {
  auto isPaged = [this] { return pageSize != 0; };
  Parameters list;
  list.integer("heads", heads, headCounts, "Query heads").required();
  list.integer("kv_heads", kvHeads, headCounts, "Key and value heads")
      .byDefault("--heads", [this] { return heads; });
  list.integer("head_dim", headDim, widths, "The width of q and k").required();
  list.integer("rotary_dim", rotaryDim, {2, widths.most, 2},
               "So many of a head's first columns turn")
      .byDefault("--head-dim", [this] { return headDim; });
  addPairing(list, *this);
  list.type("dtype", type, {BF16, F16}, "Of q, k, v and the weights");
  list.flag("qk_norm", norm, "First normalise each head, as rms-norm does");
  addEps(list, *this, "--qk-norm");
  list.flag("unit_offset", unitOffset,
            "The norm's factor is 1 + weight, as in Gemma")
      .onlyWith("--qk-norm", [this] { return norm; });
  list.integer("page_size", pageSize, pageSizes,
               "Also write k and v to caches, with so many tokens in a page")
      .orNone();
  addValueDim(list, *this).onlyWith("--page-size", isPaged);
  addCacheType(list, *this).onlyWith("--page-size", isPaged);
  return list;
}

void RopeProblem::check() const {
  RopeFields::check();
  if (rotaryDim > headDim)
    badInput("rotary-dim is ", rotaryDim, "; it must be at most head-dim, ",
             headDim);
}

std::vector<HeadSteps> RopeProblem::steps() const {
  HeadSteps q{"q", heads, headDim, norm ? "q_weight" : "", rotaryDim};
  HeadSteps k{"k", kvHeads, headDim, norm ? "k_weight" : "", rotaryDim};
  if (pageSize == 0)
    return {q, k};
  return {q, cachedAs("k", k, *this),
          cachedAs("v", {"v", kvHeads, valueDim}, *this)};
}

const Declaration &declareRope() {
  static const Declaration declared = declare<RopeProblem>(
      {.name = "rope",
       .summary = "Rotary positions in place, with the write to a paged cache",
       .description = R"(
Each pair (a, b) of a head becomes (a · cos − b · sin, b · cos + a · sin), in f32 and
rounded once, with any norm. Pair i is the columns i and i + rotary-dim / 2, or 2i and
2i + 1. A token whose position is outside the table is not turned.

With `--page-size` the same launch does what [`cache-write`](#cache-write) would do next.
`q`, `k` and `v` may be slices of one tensor. Strides are multiples of 16 bytes.)",
       .size = "tokens",
       .kernels = "rope",
       .examples = {("--heads 4 --kv-heads 2 --head-dim 128 --qk-norm "
                     "--page-size 16 --kv-dtype fp8"),
                    "--heads 3 --head-dim 80 --rotary-dim 20 --interleaved"},
       .extremes = {"--heads 1024 --head-dim 8 --rotary-dim 2 --page-size 1",
                    ("--heads 1 --head-dim 512 --rotary-dim 510 --qk-norm "
                     "--unit-offset --page-size 1000 --value-dim 8 "
                     "--kv-dtype fp8-fnuz")}},
      joined(
          {{anyStrides(updated("q", "dtype", {"tokens", "heads", "head_dim"})),
            anyStrides(
                updated("k", "dtype", {"tokens", "kv_heads", "head_dim"}))},
           angles(),
           pagedWrite("page_size"),
           {read("q_weight", "dtype", {"head_dim"}).when("qk_norm"),
            read("k_weight", "dtype", {"head_dim"}).when("qk_norm")}}));
  return declared;
}

//===----------------------------------------------------------------------===//
// cache-write
//===----------------------------------------------------------------------===//

Parameters CacheWriteProblem::parameters() {
  Parameters list;
  list.integer("kv_heads", kvHeads, headCounts, "Key and value heads")
      .required();
  list.integer("head_dim", headDim, widths, "The width of k").required();
  addValueDim(list, *this);
  list.integer("page_size", pageSize, pageSizes, "Tokens in a page").required();
  list.type("dtype", type, {BF16, F16}, "Of k and v");
  addCacheType(list, *this);
  return list;
}

std::vector<HeadSteps> CacheWriteProblem::steps() const {
  return {cachedAs("k", {"k", kvHeads, headDim}, *this),
          cachedAs("v", {"v", kvHeads, valueDim}, *this)};
}

const Declaration &declareCacheWrite() {
  static const Declaration declared = declare<CacheWriteProblem>(
      {.name = "cache-write",
       .summary = "Copies keys and values to their slots of a paged cache",
       .description = R"(
A slot that is negative, or past the last page, writes nothing. If two tokens have one slot,
each element there is either's. An fp8 cache gets x / scale, rounded to nearest even and
clamped to ±448, or ±240 for FNUZ; NaN stays NaN. Every target writes both kinds.

The caches may be views of one tensor, with their axes in any order. Strides are multiples
of 16 bytes, or of 8 where a head's bytes are only that.)",
       .size = "tokens",
       .kernels = "cache_write",
       .examples = {"--kv-heads 2 --head-dim 64 --page-size 16"},
       .extremes = {"--kv-heads 1024 --head-dim 8 --page-size 3 --kv-dtype "
                    "fp8 --dtype fp16"}},
      joined(
          {{anyStrides(read("k", "dtype", {"tokens", "kv_heads", "head_dim"}))},
           pagedWrite("1")}));
  return declared;
}

//===----------------------------------------------------------------------===//
// mla-rope
//===----------------------------------------------------------------------===//

Parameters MlaRopeProblem::parameters() {
  Parameters list;
  list.integer("heads", heads, headCounts, "Query heads").required();
  list.integer("page_size", pageSize, pageSizes, "Tokens in a page").required();
  list.integer("latent_dim", latentDim, widths, "The width of latent");
  list.integer("rotary_dim", rotaryDim, widths, "The width of q and k");
  addPairing(list, *this);
  list.type("dtype", type, {BF16, F16}, "Of q, k, latent and weight");
  list.flag("norm", norm, "First normalise latent, as rms-norm does");
  addEps(list, *this, "--norm");
  addCacheType(list, *this);
  return list;
}

std::vector<HeadSteps> MlaRopeProblem::steps() const {
  HeadSteps k{"k", 1, rotaryDim, "", rotaryDim};
  k.cacheCol = latentDim;
  return {
      {"q", heads, rotaryDim, "", rotaryDim},
      cachedAs("kv", k, *this),
      cachedAs("kv", {"latent", 1, latentDim, norm ? "weight" : ""}, *this)};
}

const Declaration &declareMlaRope() {
  static const Declaration declared = declare<MlaRopeProblem>(
      {.name = "mla-rope",
       .summary =
           "Rotary positions and the cache's write, for latent attention",
       .description = R"(
`q` and `k` are only the columns that turn, as in [`rope`](#rope): pass views of the last 64
of each. A token's row of `kv_cache` becomes its `latent`, then its `k`, by the rules of
[`cache-write`](#cache-write). Where nothing turns, `cache-write` takes the row's two parts
as its caches.)",
       .size = "tokens",
       .kernels = "mla_rope",
       .examples = {"--heads 16 --page-size 16 --interleaved --norm"},
       .extremes = {"--heads 1 --page-size 1 --latent-dim 8 --rotary-dim 512 "
                    "--kv-dtype fp8"}},
      joined({{anyStrides(
                   updated("q", "dtype", {"tokens", "heads", "rotary_dim"})),
               anyStrides(updated("k", "dtype", {"tokens", "rotary_dim"}))},
              angles(),
              {anyStrides(updated("latent", "dtype", {"tokens", "latent_dim"},
                                  "Only a norm changes it")),
               slots(),
               anyStrides(
                   updated("kv_cache", "kv_dtype",
                           {"pages", "page_size", "latent_dim + rotary_dim"})),
               read("kv_scale", "f32", {"1"}).when("fp8"),
               read("weight", "dtype", {"latent_dim"}).when("norm")}}));
  return declared;
}

} // namespace kernelgen

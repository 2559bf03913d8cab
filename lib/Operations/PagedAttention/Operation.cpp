//===- Operation.cpp - Attention over a cache in pages --------------------===//

#include "Operation.h"
#include "Reference.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

#include <cmath>

namespace kernelgen {
namespace {

About about() {
  return {.name = "paged-attention",
          .summary = "Attention over a paged cache, for a server's whole batch",
          .description = R"(
[`attention`](#attention), causal by default, for sequences whose keys and values lie in pages.
A batch may mix decode, draft tokens, prefill over a cached prefix, and empty sequences.
Lengths are read on the device, so one captured graph serves any batch of its shapes.
[Serving](serving.md) has the caches' layouts, and how the work is shared out.

A sequence's queries are its last tokens, whose keys must be in the cache already. Slots
and table entries past its end, or that none of its queries see, may hold anything. Lengths and
starts are clamped to the tensors, and a page number out of range stands for the last page.
Rows in no sequence are not written. `--size` is the keys of each of `--batch` sequences that
decode one token.)",
          .size = "keys",
          .kernels = R"(paged_(attention|prefill)_[0-9]+x[0-9]+x[0-9]+)",
          .examples = {"--heads 8 --kv-heads 2 --head-dim 128 --page-size 16",
                       ("--heads 3 --kv-heads 1 --head-dim 64 --page-size 1 "
                        "--kv-dtype fp8 --window 200 --sinks --lse")},
          .extremes = {("--heads 2 --head-dim 8 --page-size 65536 --chunk 1 "
                        "--kv-dtype fp8-fnuz"),
                       "--heads 1 --head-dim 512 --page-size 3 --no-causal"},
          .scheduleFields = {"tile", "waves", "slots", "band", "ahead", "atom",
                             "persistent"}};
}

Signature signature() {
  auto cache = [](const char *name, const char *width) {
    return read(name, "kv_dtype", {"pages", "page_size", "kv_heads", width})
        .strided({maxStride, maxKeyStride, maxStride});
  };
  Signature tensors{read("q", "dtype", {"tokens", "heads", "head_dim"})
                        .strided({maxStride, maxStride}),
                    cache("k_cache", "head_dim"), cache("v_cache", "value_dim"),
                    written("out", "dtype", {"tokens", "heads", "value_dim"})
                        .strided({maxStride, maxStride})
                        .filledWith(0)};
  std::ranges::copy(batchTensors(), std::back_inserter(tensors));
  tensors.insert(
      tensors.end(),
      {read("k_scale", "f32", {"1"}, "Multiplies the keys").when("fp8"),
       read("v_scale", "f32", {"1"}, "Multiplies the values").when("fp8"),
       read("sinks", "f32", {"heads"}).when("sinks"),
       read("alibi_slopes", "f32", {"batch", "heads"}).when("alibi"),
       read("scale", "f32", {"1"}, "In place of the scalar, and of any sign")
           .optional()});
  return tensors;
}

} // namespace

const Declaration &declarePagedAttention() {
  static const Declaration declared =
      declare<PagedAttentionProblem>(about(), signature());
  return declared;
}

Signature batchTensors() {
  return {read("block_table", "i32", {"batch", "max_pages"},
               "Each sequence's pages, in order")
              .anyRowStride(),
          read("seq_lens", "i32", {"batch"},
               "Each sequence's keys, with those of its queries"),
          read("cu_seqlens_q", "i32", {"batch + 1"},
               "Where each sequence's queries start, and the last end"),
          written("lse", "f32", {"heads", "tokens"})
              .when("lse")
              .filledWith(-INFINITY)};
}

void PagedProblem::addCache(Parameters &list) {
  using enum DataType;
  list.integer("page_size", pageSize, {1, 1 << 16}, "The tokens in a page")
      .required();
  list.type("kv_dtype", cacheType, {BF16, F16, F8E4M3, F8E4M3Fnuz},
            "Of the cache; fp8 and fp8-fnuz name the last two")
      .byDefault("--dtype",
                 [this] { return std::string(nameOf(attention.type)); });
}

int64_t PagedProblem::headsInTile(int64_t height) const {
  if (height > mostSplitRows)
    return 1;
  int64_t parts = divideUp(group(), height);
  return group() % parts == 0 ? group() / parts : group();
}

Coding PagedProblem::coding() const {
  if (cacheType == DataType::F8E4M3)
    return Coding::E4M3;
  return cacheType == DataType::F8E4M3Fnuz ? Coding::E4M3Fnuz : Coding::None;
}

/// Servers give each sequence of a captured graph as many tokens, or none.
Expr PagedProblem::hasFewRows(int64_t rowsOfToken, int64_t most) {
  Expr tokens = Expr::named("tokens"), batch = Expr::named("batch");
  return tokens <= batch || (isEqual(tokens % max(batch, 1), 0) &&
                             tokens * rowsOfToken <= batch * most);
}

Expr PagedProblem::mayPrefill() const {
  return latent ? 0 : isEqual(hasFewRows(1, mostSplitRows), 0);
}

void PagedProblem::check() const {
  attention.check();
  if (coding() == Coding::None && cacheType != attention.type)
    badInput("kv-dtype is ", nameOf(cacheType), "; it must be the dtype, ",
             nameOf(attention.type), ", or fp8 or fp8-fnuz");
}

Parameters PagedAttentionProblem::parameters() {
  Parameters list;
  attention.addHeads(list);
  addCache(list);
  attention.addMask(list);
  attention.addScores(list);
  list.schedule(attention.schedule);
  return list;
}

std::shared_ptr<Reference> PagedAttentionProblem::reference() const {
  return pagedReference(*this, *this);
}

} // namespace kernelgen

//===- Operation.cpp - Attention over a latent cache ----------------------===//

#include "Operation.h"

#include "Operations/PagedAttention/Reference.h"

namespace kernelgen {
namespace {

About about() {
  return {.name = "mla",
          .summary = "DeepSeek's latent attention, over a paged cache",
          .description = R"(
[`paged-attention`](#paged-attention) with one KV head of 576 columns, whose first 512 are also
the values. `q` has absorbed the keys' projection, and the caller projects `out`. The scale
has no default, since it follows from the model's unabsorbed width and its YaRN factor.)",
          .size = "keys",
          .kernels = R"(mla_[0-9]+x[0-9]+x[0-9]+)",
          .examples = {"--heads 16 --page-size 64 --scale 0.125"},
          .extremes =
              {"--heads 128 --page-size 1 --scale 0.07 --kv-dtype fp8 --lse"},
          .scheduleFields = {"tile", "waves", "slots", "ahead", "atom",
                             "persistent"}};
}

Signature signature() {
  Signature tensors{read("q", "dtype", {"tokens", "heads", "576"})
                        .strided({maxStride, maxStride}),
                    read("kv_cache", "kv_dtype", {"pages", "page_size", "576"})
                        .strided({maxStride, maxKeyStride}),
                    written("out", "dtype", {"tokens", "heads", "512"})
                        .strided({maxStride, maxStride})
                        .filledWith(0)};
  std::ranges::copy(batchTensors(), std::back_inserter(tensors));
  tensors.push_back(
      read("kv_scale", "f32", {"1"}, "Multiplies the cache").when("fp8"));
  return tensors;
}

} // namespace

const Declaration &declareMla() {
  static const Declaration declared = declare<MlaProblem>(about(), signature());
  return declared;
}

MlaProblem::MlaProblem() {
  latent = true;
  attention.kvHeads = 1;
  attention.headDim = 576;
  attention.valueDim = 512;
}

Parameters MlaProblem::parameters() {
  Parameters list;
  list.integer("heads", attention.heads, {1, maxHeads}, "Query heads")
      .required();
  list.type("dtype", attention.type, {DataType::BF16, DataType::F16},
            "Of q and out");
  addCache(list);
  list.positive("scale", attention.scale, "Multiplies the scores").required();
  list.flag("lse", attention.lse, "Also give each row's log-sum-exp");
  list.schedule(attention.schedule);
  return list;
}

std::shared_ptr<Reference> MlaProblem::reference() const {
  return pagedReference(*this, *this);
}

} // namespace kernelgen

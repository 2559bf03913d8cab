//===- Operation.cpp - A product for each head ----------------------------===//

#include "Operation.h"

#include "Operations/Attention/Operation.h"
#include "kernelgen/Operation/Format.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen {

const Declaration &declareHeadGemm() {
  std::vector<int64_t> strides{maxKeyStride, maxStride};
  static const Declaration declared = declare<HeadGemmProblem>(
      {.name = "head-gemm",
       .summary = "A matrix product for each head",
       .description = R"(
`out[:, h] = a[:, h] · b[h]ᵀ`, in f32 and rounded once. Around [`mla`](#mla), one takes the
queries into the latent space, and another takes the result out of it. Their weights
are the two parts of `kv_b_proj`, the first transposed. Strides are multiples of 16 bytes.)",
       .size = "m",
       .kernels = R"(head_gemm_[0-9]+x[0-9]+x[0-9]+)",
       .examples = {"--heads 4 --n 512 --k 128 --tile SMALL",
                    "--heads 3 --n 72 --k 200 --dtype fp16"},
       .extremes = {"--heads 1|1024 --n 8 --k 8 --tile SMALL"},
       .scheduleFields = {"tile", "waves", "slots", "band", "ahead", "atom",
                          "persistent", "split", "cluster"}},
      {read("a", "dtype", {"m", "heads", "k"}).strided(strides),
       read("b", "dtype", {"heads", "n", "k"}),
       written("out", "dtype", {"m", "heads", "n"}).strided(strides)});
  return declared;
}

Parameters HeadGemmProblem::parameters() {
  constexpr Limits row{rowGranule, 1 << 14, rowGranule};
  Parameters list;
  list.integer("heads", heads, {1, maxHeads}, "Products").required();
  list.integer("n", n, row, "Rows of each head's b").required();
  list.integer("k", k, row, "Columns of a and b").required();
  list.type("dtype", type, {DataType::BF16, DataType::F16}, "Of every tensor");
  list.schedule(schedule);
  return list;
}

void HeadGemmProblem::check() const {
  if (int64_t width = heads * std::max(n, k); width > maxKeyStride)
    badInput("heads is ", heads, ", which makes a token's row ", width,
             " wide; it must be at most ", maxKeyStride);
}

} // namespace kernelgen

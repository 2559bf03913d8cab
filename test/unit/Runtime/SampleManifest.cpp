//===- SampleManifest.cpp - A manifest for tests --------------------------===//

#include "SampleManifest.h"

namespace kernelgen {

Manifest sampleManifest() {
  using enum Argument::Kind;
  Expr m = Expr::named("m");
  Launch split{"split",
               {m, 1, 1},
               {{Tensor, "a"},
                {I32, "", m * 2},
                {Workspace, "parts"},
                {Tensor, "bias"},
                {I32, "", Expr::named("has_bias")}}};
  Launch sum{
      "sum", {1, 1, 1}, {{Tensor, "out"}, {Workspace, "flags"}, {I64, "", m}}};
  Launch whole{"whole", {2, ceilDiv(m, 32768), 1}, {{I32, "", m * 2}}};

  Manifest manifest{"kernel-gen test", R"({"kind":"sample"})"};
  manifest.tensors = {
      makeTensor("a", TensorRole::Input, DataType::BF16, {"m", "8"}),
      makeTensor("bias", TensorRole::Input, DataType::BF16, {"4"}),
      makeTensor("out", TensorRole::Output, DataType::F32, {"m", "4"})};
  manifest.tensors[1].optional = true;
  manifest.targets = {
      makeTarget({{"m", INT32_MAX}},
                 {{"small",
                   m <= 16,
                   "few rows",
                   16,
                   {{"flags", 4}, {"parts", m * 100}},
                   {split, sum}},
                  {"large", 1, "many rows", 64, {{"rows", m * 10}}, {whole}}})};
  return manifest;
}

} // namespace kernelgen

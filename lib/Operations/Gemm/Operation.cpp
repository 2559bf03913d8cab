//===- Operation.cpp - A dense matrix product -----------------------------===//

#include "Operation.h"

#include "kernelgen/Operation/Recording.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

About about() {
  return {
      .name = "gemm",
      .summary = "A dense matrix product",
      .description = R"(
`out = act(a · bᵀ + bias) + residual`, in f32 and rounded once. `--weights` takes the
[formats](formats.md#dense-layers) that `moe` does. `--dtype int8` builds an [INT8 linear layer](formats.md#int8-linear-layers),
whose sum is exact: `out = fma(sum * a_scale, b_scale, bias)` in f32.)",
      .size = "m",
      .kernels = R"(gemm_([0-9]+x[0-9]+x[0-9]+|input|pack_|widen))",
      .examples = {"--n 1024 --k 1024",
                   ("--dtype int8 --n 128 --k 5376|33024 --m 1 --input bf16 "
                    "--act swiglu --rotate 256"),
                   "--n 77 --k 360 --dtype fp16 --tile 64x128x64",
                   "--n 48 --k 64 --m 1 --gated --out-act situ --out-f32",
                   ("--n 256 --k 384 --m 1 --weights int4_g128 --zero-points "
                    "--gated --residual"),
                   "--n 200 --k 256 --m 1 --weights nvfp4|fp8_static",
                   "--n 24 --k 96 --m 1024 --weights int4 --zero-points"},
      .extremes = {"--n 1 --k 8"},
      .scheduleFields = {"tile", "waves", "slots", "band", "ahead", "atom",
                         "persistent", "split", "cluster"}};
}

Signature signature() {
  return {
      read("x", "input", {"m", "input_cols"}).when("quantises"),
      read("a", "dtype", {"m", "k"}).when("quantises == 0 && quantised == 0"),
      read("a_scale", "f32", {"m"}).when("integer && quantises == 0"),
      read("a_codes", "a_code_type", {"m", "k"}).when("quantised"),
      read("a_scales", "a_scale_type", {"m", "a_scale_cols"})
          .when("quantised && static == 0"),
      read("b", "codes", {"n", "code_cols"}),
      read("b_scale", "f32", {"scales"}).when("integer"),
      read("b_scale", "scale_type", {"scale_rows", "scale_cols"})
          .when("scaled"),
      read("b_zero", "u8", {"n", "scale_cols"}).when("zero_points"),
      read("b_global_scale", "f32", {"1 + gated"}).when("nvfp4"),
      read("b_input_scale", "f32", {"1"}).when("static"),
      read("b_order", "i32", {"k"}, "The column of a for each of b")
          .when("permuted"),
      read("bias", "bias_type", {"n"}).optional(),
      read("residual", "dtype", {"m", "out_cols"}).when("residual"),
      written("out", "result", {"m", "out_cols"}).when("residual == 0"),
      written("out", "result", {"m", "out_cols"})
          .when("residual")
          .inPlaceOf("residual")};
}

void addOutput(Parameters &list, GemmProblem &p) {
  constexpr const char *floats = "--dtype bf16 or fp16";
  auto ofFloats = [&p] { return !p.isInteger(); };
  list.flag(
          "gated", p.gated,
          "The rows of b are the gate's, then up's, and out is act(gate) · up")
      .onlyWith(floats, ofFloats)
      .addedLater();
  addRecording(list, "epilogue", p.epilogue,
               "A Python function of x, or of gate and up, as the activation")
      .onlyWith(floats, ofFloats);
  list.word("out_act", p.outActivation, activationNames,
            "The activation of the result, or of its gate")
      .byDefault("none, or silu if --gated",
                 [&p] {
                   return std::string(p.gated && p.epilogue.empty() ? "silu"
                                                                    : "none");
                 })
      .onlyWith(floats, ofFloats)
      .addedLater();
  list.positive("clamp", p.bounds.clamp,
                "Clamp gate and up at this, and then activate")
      .orNone()
      .onlyWith("--gated", [&p] { return p.gated; })
      .addedLater();
  p.bounds.addCaps(list, [&p] { return p.outActivation == Activation::Situ; });
  list.flag("residual", p.residual, "Add the tensor residual last")
      .onlyWith(floats, ofFloats)
      .addedLater();
  list.flag("out_f32", p.outF32, "Leave out in f32, as a router's logits are")
      .onlyWith(floats, ofFloats)
      .addedLater();
}

} // namespace

const Declaration &declareGemm() {
  static const Declaration declared =
      declare<GemmProblem>(about(), signature());
  return declared;
}

Parameters GemmProblem::parameters() {
  using enum DataType;
  auto ofIntegers = [this] { return isInteger(); };
  auto ofInput = [this] { return input.has_value(); };
  Parameters list;
  list.integer("n", n, {1, 1 << 30}, "Rows of b").required();
  list.integer("k", k, {rowGranule, maxRowLength, rowGranule},
               "Columns of a and b")
      .required();
  list.integer("m", rows, {}, "Build only the plan for this many rows of a")
      .wantedSizes();
  list.type("dtype", type, {BF16, F16, I8}, "Of a and b");
  addFormat(list, weights, type, /*isAddedLater=*/true);
  list.flag("quantised", quantised,
            "Take a_codes and a_scales, as rms-norm --quantise gives them")
      .onlyWith("--weights with 8-bit activations",
                [this] { return specOf(weights).canStoreActivations(); })
      .addedLater();
  list.flag("permuted", permuted,
            "The columns of b are in the order b_order, as GPTQ may leave them")
      .onlyWith("--weights with 16-bit activations",
                [this] {
                  return weights != Format::Plain &&
                         !specOf(weights).activations.isQuantised();
                })
      .addedLater();
  list.type("out_dtype", outType, {F32, BF16, F16}, "Of out and bias")
      .onlyWith("--dtype int8", ofIntegers)
      .attribute("out_type");
  list.flag("single_scale", singleScale, "b_scale is one number")
      .onlyWith("--dtype int8", ofIntegers);
  list.type("input", input, {F32, BF16, F16}, "Quantise a from x of this type")
      .onlyWith("--dtype int8", ofIntegers)
      .attribute("input_type")
      .stored("input.dtype")
      .addedLater();
  list.word("act", activation, inputActivationNames,
            "Activate x first; swiglu takes rows of gate, then up")
      .onlyWith("--input", ofInput)
      .attribute("activation")
      .stored("input.activation");
  list.oneOf("rotate", rotation, {16, 64, 256},
             "Then rotate each group of so many columns")
      .orNone()
      .onlyWith("--input", ofInput)
      .attribute("rotation")
      .stored("input.rotation");
  addOutput(list, *this);
  list.schedule(schedule);
  return list;
}

Settings GemmProblem::derived() const {
  const FormatSpec &spec = specOf(weights);
  auto name = [](DataType type) { return std::string(nameOf(type)); };
  return {{"integer", isInteger()},
          {"scaled", spec.weights.isQuantised()},
          {"nvfp4", spec.weights.scaling == Scaling::Nested},
          {"static", spec.activations.scaling == Scaling::Static},
          {"a_code_type", name(spec.storedType(type))},
          {"a_scale_type", name(spec.activations.scaleType(type))},
          {"a_scale_cols", spec.activations.scaleCols(k)},
          {"codes", name(spec.weights.codeType(type))},
          {"code_cols", spec.weights.codeCols(k)},
          {"scale_type", name(spec.weights.scaleType(type))},
          {"scale_rows", spec.weights.scaleRows(n)},
          {"scale_cols", spec.weights.scaleCols(k)},
          {"out_cols", outCols()},
          {"quantises", input.has_value()},
          {"input_cols", inputCols()},
          {"scales", singleScale ? 1 : n},
          {"bias_type", name(biasType())},
          {"result", name(resultType())}};
}

void GemmProblem::check() const {
  const FormatSpec &spec = specOf(format());
  if (isInteger() && weights != Format::Plain)
    badInput("weights is ", nameOf(weights), "; it needs --dtype bf16 or fp16");
  checkDepth("k", k, spec);
  int64_t blockRows =
      spec.weights.scaling == Scaling::Block ? spec.weights.reach : 1;
  if (gated && n % (2 * blockRows) != 0)
    badInput("n is ", n, "; to hold a gate and an up of ", spec.name,
             " weights, it must be a multiple of ", 2 * blockRows);
  if (gated)
    Formula::check("epilogue", epilogue, {"gate", "up"});
  else
    Formula::check("epilogue", epilogue, {"x"});
  if (!epilogue.empty() && (outActivation || bounds.clamp != 0))
    badInput("epilogue is given; it excludes out-act and clamp");
  if (gated && !outActivation && epilogue.empty())
    badInput("out-act is none; a gate needs an activation");
  if (!gated && outActivation == Activation::Situ)
    badInput("out-act is situ; it needs --gated");
  if (outF32 && residual)
    badInput("out-f32 is true; it excludes residual");
  if (rotation != 0 && k % rotation != 0)
    badInput("k is ", k, "; it must be a multiple of the rotation's group, ",
             rotation);
}

} // namespace kernelgen

//===- Operation.h - A dense matrix product ---------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_GEMM_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_GEMM_OPERATION_H

#include "kernelgen/Operation/Format.h"
#include "kernelgen/Operation/Problem.h"

namespace kernelgen {

const Declaration &declareGemm();
void planGemm(Planner &planner);

/// Swiglu takes rows twice as long: the gate's half, then up's.
enum class InputActivation { None, Swiglu, GeluTanh };
inline constexpr EnumNames<InputActivation, 3> inputActivationNames{
    {"none", "swiglu", "gelu_tanh"}};

/// out = a b^T + bias.
struct GemmProblem {
  DataType type = DataType::BF16;
  int64_t n = 0;
  int64_t k = 0;
  /// These apply to I8 alone.
  DataType outType = DataType::BF16;
  /// `b_scale` is one number, not one for each column.
  bool singleScale = false;
  /// With this, `a` and `a_scale` are made from floats `x` of that type: each
  /// row is activated, rotated and quantised, all in f32.
  std::optional<DataType> input;
  InputActivation activation = InputActivation::None;
  /// Unless 0, each run of this many columns is multiplied by a Kronecker power
  /// of H4 and divided by the run's square root. H4 is all ones but for -1 on
  /// its anti-diagonal.
  int64_t rotation = 0;
  int64_t rows = 0;
  std::string schedule;

  bool isInteger() const { return type == DataType::I8; }
  Format format() const { return isInteger() ? Format::Int8 : Format::Plain; }
  /// The type of `bias` and `out`.
  DataType resultType() const { return isInteger() ? outType : type; }
  int64_t inputCols() const {
    return activation == InputActivation::Swiglu ? 2 * k : k;
  }

  Parameters parameters() {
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
    list.type("out_dtype", outType, {F32, BF16, F16}, "Of out and bias")
        .onlyWith("--dtype int8", ofIntegers)
        .attribute("out_type");
    list.flag("single_scale", singleScale, "b_scale is one number")
        .onlyWith("--dtype int8", ofIntegers);
    list.type("input", input, {F32, BF16, F16},
              "Quantise a from x of this type")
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
    list.schedule(schedule);
    return list;
  }

  static constexpr auto declaration = declareGemm;
  void check() const;
  Settings derived() const;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_GEMM_OPERATION_H

//===- Operation.h - A dense matrix product ---------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_GEMM_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_GEMM_OPERATION_H

#include "kernelgen/Operation/Activation.h"
#include "kernelgen/Operation/Format.h"
#include "kernelgen/Operation/Problem.h"

namespace kernelgen {

const Declaration &declareGemm();
void planGemm(Planner &planner);

/// Swiglu takes rows twice as long: the gate's half, then up's.
enum class InputActivation { None, Swiglu, GeluTanh };
inline constexpr EnumNames<InputActivation, 3> inputActivationNames{
    {"none", "swiglu", "gelu_tanh"}};

/// out = act(a b^T + bias) + residual.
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
  /// These apply to the 16-bit types alone.
  Format weights = Format::Plain;
  /// `a` comes as codes and scales.
  bool quantised = false;
  /// Column j of `b` multiplies column `b_order[j]` of `a`.
  bool permuted = false;
  /// The rows of `b` are the gate's, then up's.
  bool gated = false;
  std::optional<Activation> outActivation;
  GateBounds bounds;
  /// A Formula in place of the activation.
  std::string epilogue;
  bool residual = false, outF32 = false;

  int64_t rows = 0;
  std::string schedule;

  bool isInteger() const { return type == DataType::I8; }
  Format format() const { return isInteger() ? Format::Int8 : weights; }
  int64_t matrices() const { return gated ? 2 : 1; }
  int64_t outCols() const { return n / matrices(); }
  DataType biasType() const { return isInteger() ? outType : type; }
  DataType resultType() const { return outF32 ? DataType::F32 : biasType(); }
  int64_t inputCols() const {
    return activation == InputActivation::Swiglu ? 2 * k : k;
  }

  Parameters parameters();

  static constexpr auto declaration = declareGemm;
  void check() const;
  Settings derived() const;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_GEMM_OPERATION_H

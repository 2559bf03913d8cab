//===- Operation.h - Root-mean-square normalisation -------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_RMSNORM_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_RMSNORM_OPERATION_H

#include "kernelgen/Operation/Format.h"
#include "kernelgen/Operation/Problem.h"

namespace kernelgen {

const Declaration &declareRmsNorm();
void planRmsNorm(Planner &planner);

struct RmsNormProblem {
  DataType type = DataType::BF16;
  int64_t cols = 0;
  double eps = 1e-6;
  bool residual = false, unitOffset = false;
  Format quantise = Format::Plain;

  bool quantises() const { return quantise != Format::Plain; }

  Parameters parameters() {
    using enum DataType;
    Parameters list;
    list.integer("cols", cols, {1, maxRowLength}, "Elements in a row")
        .required();
    list.type("dtype", type, {F32, BF16, F16}, "Of every tensor");
    list.nonNegative("eps", eps, "Added to the mean square");
    list.flag("residual", residual,
              "Add x to the tensor residual, and normalise that");
    list.flag("unit_offset", unitOffset,
              "The factor is 1 + weight, as in Gemma");
    addQuantise(list);
    return list;
  }

  void addQuantise(Parameters &list);

  static constexpr auto declaration = declareRmsNorm;
  void check() const;
  Settings derived() const;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_RMSNORM_OPERATION_H

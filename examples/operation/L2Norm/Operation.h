//===- Operation.h - Rows of a given length ---------------------*- C++ -*-===//

#ifndef KERNELGEN_EXAMPLES_OPERATION_L2NORM_OPERATION_H
#define KERNELGEN_EXAMPLES_OPERATION_L2NORM_OPERATION_H

#include "kernelgen/Operation/Format.h"
#include "kernelgen/Operation/Problem.h"

namespace kernelgen {

const Declaration &declareL2Norm();
void planL2Norm(Planner &planner);

struct L2NormProblem {
  DataType type = DataType::BF16;
  int64_t cols = 0;
  double length = 1;

  Parameters parameters() {
    Parameters list;
    list.integer("cols", cols, {1, maxRowLength}, "Elements in a row")
        .required();
    list.type("dtype", type, {DataType::F32, DataType::BF16}, "Of x and out");
    list.positive("length", length, "Of each row of out");
    return list;
  }

  static constexpr auto declaration = declareL2Norm;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_EXAMPLES_OPERATION_L2NORM_OPERATION_H

//===- Operation.h - Softmax along each row ---------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_SOFTMAX_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_SOFTMAX_OPERATION_H

#include "kernelgen/Operation/Format.h"
#include "kernelgen/Operation/Problem.h"

namespace kernelgen {

const Declaration &declareSoftmax();
void planSoftmax(Planner &planner);

struct SoftmaxProblem {
  DataType type = DataType::BF16;
  int64_t cols = 0;
  std::string exp2 = "auto";

  Parameters parameters() {
    using enum DataType;
    Parameters list;
    list.integer("cols", cols, {1, maxRowLength}, "Elements in a row")
        .required();
    list.type("dtype", type, {F32, BF16, F16}, "Of both tensors");
    list.exp2(exp2);
    return list;
  }

  static constexpr auto declaration = declareSoftmax;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_SOFTMAX_OPERATION_H

//===- Reference.h - The router, plainly, and logits to try -----*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ROUTE_REFERENCE_H
#define KERNELGEN_LIB_OPERATIONS_ROUTE_REFERENCE_H

#include "Operation.h"

#include "kernelgen/Reference/Trial.h"

namespace kernelgen {

struct Choice {
  /// Best first.
  std::vector<int32_t> ids;
  std::vector<float> weights;
  /// No rounding error in f32 could change the ids, or their order.
  bool isClear = true;
};

/// `bias` is empty unless the router has one.
Choice plainRoute(const RouteProblem &problem, Row logits, Row bias);

/// Empty unless the router has a bias. It has few values, so that keys can tie.
std::vector<float> randomRouterBias(const RouteProblem &problem,
                                    Random &random);

/// Logits whose choice is clear: ordinary ones, or of the given kind if such
/// can be found. The kinds have ties, are all equal, or lie far from 0.
std::vector<float> clearLogits(const RouteProblem &problem, Row bias,
                               int64_t kind, Random &random);

Verdict checkRoute(const Program &program, const RouteProblem &problem,
                   int64_t tokens, Random &random,
                   const InvocationOptions &options = {});

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ROUTE_REFERENCE_H

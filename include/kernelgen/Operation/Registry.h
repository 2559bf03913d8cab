//===- Registry.h - Every operation -----------------------------*- C++ -*-===//

#ifndef KERNELGEN_OPERATION_REGISTRY_H
#define KERNELGEN_OPERATION_REGISTRY_H

#include "kernelgen/Operation/Problem.h"

#include <span>

namespace kernelgen {

/// In the order of lib/Operations/Operations.def.
std::span<const Declaration *const> allOperations();

/// Throws if there is none of that name.
const Declaration &operationNamed(std::string_view name);

/// Reads Manifest::problem. Throws unless it is a problem without faults.
Problem problemFromJson(std::string_view text);

/// For Python, the manual and the tests: a list with an object for each.
std::string operationsToJson();

} // namespace kernelgen

#endif // KERNELGEN_OPERATION_REGISTRY_H

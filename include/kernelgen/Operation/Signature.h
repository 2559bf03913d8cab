//===- Signature.h - The tensors of an operation's calls --------*- C++ -*-===//

#ifndef KERNELGEN_OPERATION_SIGNATURE_H
#define KERNELGEN_OPERATION_SIGNATURE_H

#include "kernelgen/Operation/Parameter.h"
#include "kernelgen/Runtime/Manifest.h"

namespace kernelgen {

/// One of the caller's tensors. Whatever else kernels name is workspace.
struct TensorRule {
  std::string name;
  TensorRole role;
  /// A type, or the name of a setting that holds one.
  std::string type;
  /// Expressions over settings and run-time sizes.
  std::vector<std::string> shape;
  std::string help;

  /// These each state one fact, and can be chained.
  /// Only problems for which that expression over settings is not 0 have it.
  TensorRule &when(std::string expression);
  /// A call may leave it out; or must bring it exactly when it brings `other`.
  TensorRule &optional(std::string other = "");
  /// It comes exactly when the optional `other` does not.
  TensorRule &unless(std::string other);
  /// Each dimension but the last may have a stride up to its limit, which is as
  /// aligned as a contiguous row would be.
  TensorRule &strided(std::vector<int64_t> limits);
  /// Rows may start at any element.
  TensorRule &anyRowStride();
  /// This output may be the very tensor that is given as that input.
  TensorRule &inPlaceOf(std::string input);
  /// A call may leave elements unwritten. Whoever allocates it fills it so.
  TensorRule &filledWith(float value);

  std::string condition = "1", with, without, replaces;
  bool isOptional = false, isUnaligned = false;
  std::vector<int64_t> maxStrides;
  std::optional<float> fill;
};

using Signature = std::vector<TensorRule>;

TensorRule read(std::string name, std::string type,
                std::vector<std::string> shape, std::string help = "");
TensorRule written(std::string name, std::string type,
                   std::vector<std::string> shape, std::string help = "");
/// Read, and then written.
TensorRule updated(std::string name, std::string type,
                   std::vector<std::string> shape, std::string help = "");

/// The tensors that a problem with those settings has.
std::vector<TensorSpec> tensorsOf(const Signature &signature,
                                  const Settings &settings);

} // namespace kernelgen

#endif // KERNELGEN_OPERATION_SIGNATURE_H

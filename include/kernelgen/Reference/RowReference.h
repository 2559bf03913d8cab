//===- RowReference.h - The reference of an operation on rows ---*- C++ -*-===//

#ifndef KERNELGEN_REFERENCE_ROWREFERENCE_H
#define KERNELGEN_REFERENCE_ROWREFERENCE_H

#include "kernelgen/Reference/Reference.h"

namespace kernelgen {

/// For an operation whose tensors are floats, and either have a row for each of
/// its size or serve all rows alike. Given one row's plain version, it makes
/// every trial: each plan, with and without gaps between rows, aligned or not.
class RowReference : public Reference {
public:
  using Reference::Reference;

  /// By name, a row of each tensor; or all of one that has no rows.
  using Rows = std::map<std::string, std::vector<float>>;

  /// Writes the outputs, which start as zeros, and any updated tensor. What it
  /// writes is rounded to the tensor's type afterwards.
  virtual void compute(Rows &rows) const = 0;
  /// May turn an input's row, which is noise, into a harder one.
  virtual void harden(std::string_view name, int64_t index,
                      std::span<float> row) const {}
  /// Against `compute`.
  virtual Tolerance ownTolerance(const TensorSpec &output) const {
    return toleranceFor(output);
  }

  /// Judges an output by its rows. One that is not floats needs its own way.
  virtual void judge(Invocation &call, const TensorSpec &output,
                     const std::function<Rows(int64_t)> &computed,
                     Verdict &verdict) const;

  void verify(Verifier &verifier) const override;
  Verdict check(const Program &program, const CallContents &contents,
                Random &random) const override;

private:
  struct Case {
    int64_t rows;
    Spacing inputs, outputs;
  };
  TensorLayouts layoutsOf(const Case &given) const;
  Verdict run(const Program &program, const CallSizes &sizes, Random &random,
              const InvocationOptions &options) const;
};

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_ROWREFERENCE_H

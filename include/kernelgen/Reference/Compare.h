//===- Compare.h - Judging an output ----------------------------*- C++ -*-===//
//
// docs/verify.md gives the rules and the reasons for them.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_REFERENCE_COMPARE_H
#define KERNELGEN_REFERENCE_COMPARE_H

#include "kernelgen/Reference/Plain.h"

#include <string>

namespace kernelgen {

/// The most relative error that a row may have. It is 0 for integers.
double toleranceOf(DataType type);

/// The judgement on the rows of a run, gathered one row at a time.
class Verdict {
public:
  /// `actual` holds elements of the floating-point `type`. Errors are relative
  /// to the root mean square of `expected`, or to `leastScale` if that is more.
  /// Only what exceeds `doubt`, a root mean square too, counts as error.
  void judgeRow(std::string_view tensor, int64_t row, DataType type,
                std::span<const std::byte> actual, Row expected,
                double tolerance, double leastScale = 0, double doubt = 0);

  /// Judges a tensor of integers as one row, which must be exact.
  void judgeIntegers(std::string_view tensor, DataType type,
                     std::span<const std::byte> actual,
                     std::span<const std::byte> expected);

  /// For a row that the reference could not afford.
  void requireFinite(std::string_view tensor, int64_t row, DataType type,
                     std::span<const std::byte> actual);

  /// Says where in the problem the failure is, unless that has been said.
  void locate(const std::function<std::string()> &describe);

  /// Keeps the first reason.
  void fail(const std::string &reason);

  bool passed() const { return firstFailure.empty(); }
  const std::string &failure() const { return firstFailure; }
  int64_t rows() const { return rowsJudged; }
  int64_t wrongRows() const { return rowsWrong; }
  /// The greatest relative error of a row; infinite if one had no such measure.
  double error() const { return worstError; }
  double tolerance() const { return widestTolerance; }

private:
  void count(double error, const std::string &fault);

  std::string firstFailure;
  bool located = false;
  int64_t rowsJudged = 0;
  int64_t rowsWrong = 0;
  double worstError = 0;
  double widestTolerance = 0;
};

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_COMPARE_H

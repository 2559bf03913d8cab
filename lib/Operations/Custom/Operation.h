//===- Operation.h - A kernel that a user wrote in Python -------*- C++ -*-===//
//
// It has no line in Operations.def: each recording is a declaration of its own.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_OPERATIONS_CUSTOM_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_CUSTOM_OPERATION_H

#include "kernelgen/Operation/Problem.h"
#include "kernelgen/Operation/Recording.h"

#include <set>

namespace kernelgen {

inline constexpr std::string_view customName = "custom";
/// A position plus a tile is then still an i32.
inline constexpr int64_t maxCustomSize = (int64_t{1} << 31) - (1 << 20);
/// A plan whose name ends so serves rows that are multiples of `rowMultiple`.
inline constexpr std::string_view vectorsSuffix = "_vectors";
inline constexpr int64_t rowMultiple = 8;

/// The same text gives the same object, until the process ends.
const Declaration &declareCustom(const std::string &kernel);
/// From a file that kernelgen.language wrote: the kernel, and its lines.
Problem readCustom(std::string_view text, const std::string &source);
void planCustom(Planner &planner);

struct RecordedKernel {
  /// Or null. Its word is empty, or "gemm" or "attention", a colon and a type.
  /// Its operands are three sizes, and then the call's flops.
  const recorded::Statement *tile() const;
  /// One for each launch.
  std::vector<const recorded::Statement *> grids() const;

  std::string text, name;
  /// The values of its compiled-in parameters, which only Python reads.
  std::string settings;
  /// With the workspace, which no caller sees.
  std::vector<TensorSpec> tensors;
  std::set<std::string> workspace;
  /// The run-time sizes, and those of them that are the length of some row.
  std::vector<std::string> sizeNames, rowNames;
  /// See Verdict::judgeRow. A tolerance of 0 is that of each output's type.
  double tolerance = 0, leastScale = 0;
  recorded::Block block;
  /// The values that are known before a launch, from the run-time sizes and
  /// `tile_m`, `tile_n` and `tile_k`.
  std::map<size_t, Expr> sizes;
  /// Those that only choose the tile, and so need not fit an i32.
  std::set<size_t> unused;
  const Declaration *declaration = nullptr;
};

struct CustomProblem {
  std::shared_ptr<const RecordedKernel> recorded;
  std::string kernel;
  std::vector<std::pair<std::string, double>> scalars;
  /// No result depends on them, so tuning outlives an edit of a comment.
  std::string lines;
  std::string schedule;

  Parameters parameters();
  void check() const;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_CUSTOM_OPERATION_H

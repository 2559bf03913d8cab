//===- Reference.h - What results must be, and cost -------------*- C++ -*-===//

#ifndef KERNELGEN_REFERENCE_REFERENCE_H
#define KERNELGEN_REFERENCE_REFERENCE_H

#include "kernelgen/Operation/Problem.h"
#include "kernelgen/Reference/Trial.h"
#include "kernelgen/Reference/Work.h"

namespace kernelgen {

class Verifier;

/// The elements along all axes whose sizes are fixed.
int64_t widthOf(const TensorSpec &tensor);

/// A call to make up.
struct Workload {
  /// Of the operation's run-time size.
  int64_t size = 0;
  int64_t batch = 1;
  /// Experts for each token, where the problem does not say.
  int64_t topK = 8;
  uint64_t seed = 0;
  /// Packs the weights, if a plan for packed ones serves the size.
  bool pack = true;
  /// For finding faults and not for timing, so some inputs may be out of range.
  bool isAwkward = false;
};

/// What decides how much work a call is. It must not outlive its Dispatcher.
struct CallContents {
  CallSizes sizes;
  /// Inputs of i32, by name. One that does not matter may be left out.
  std::map<std::string, std::vector<int32_t>> indices;

  /// These give 0 and none for what the call lacks.
  int64_t size(std::string_view name) const;
  std::span<const int32_t> indicesOf(const std::string &name) const;
};

/// What one run met.
struct Coverage {
  int64_t fullTiles = 0;
  int64_t partialTiles = 0;
  int64_t emptyExperts = 0;

  void addRows(int64_t rows, int64_t tileRows) {
    fullTiles += rows / tileRows;
    partialTiles += rows % tileRows != 0;
  }
};

/// See Verdict::judgeRow.
struct Tolerance {
  double error = 0, leastScale = 0;
};

/// Of one problem. One that works row by row can start from RowReference.
class Reference {
public:
  explicit Reference(const Problem &problem) : problem(problem) {}
  virtual ~Reference() = default;

  /// Runs trials that together meet every edge of one plan.
  virtual void verify(Verifier &verifier) const = 0;
  /// Runs a call on seeded data, and judges its outputs.
  virtual Verdict check(const Program &program, const CallContents &contents,
                        Random &random) const = 0;
  /// Against outputs that someone else computed.
  virtual Tolerance toleranceFor(const TensorSpec &output) const;

  /// By default, a call that has the size and nothing else of note.
  virtual CallContents contentsOf(const Dispatcher &dispatcher,
                                  const Workload &workload) const;
  virtual std::optional<Coverage> coverageOf(const CallContents &contents,
                                             int64_t tileRows) const {
    return std::nullopt;
  }

  /// Counts the matrix products of a launch whose kernel has that tile.
  virtual void addProducts(Stage &stage, Tile tile,
                           const CallContents &contents) const {}
  /// How much of that tensor any kernel would have to touch, from 0 to 1.
  virtual double shareOf(const TensorSpec &tensor,
                         const CallContents &contents) const {
    return 1;
  }

  /// For `bench` and for `tune`: from decode to prefill.
  virtual std::vector<int64_t> usualSizes() const;
  virtual int64_t leastSizeToTune() const { return 1; }
  virtual Workload workloadToTune(int64_t size) const { return {size}; }
  /// A tuned size speaks for the calls in which all of these are near it.
  virtual std::vector<Expr> extents() const;

protected:
  /// For an operation on sequences, and for any other.
  static void checkBatch(const Workload &workload);
  void checkNoBatch(const Workload &workload) const;

  Problem problem;
};

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_REFERENCE_H

//===- OnlineSoftmax.h - A weighted mean, tile by tile ----------*- C++ -*-===//
//
// Each row keeps a peak that its weights are relative to. The peak moves only
// when a score passes it by a wide margin, so most steps rescale nothing.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_KIT_ONLINESOFTMAX_H
#define KERNELGEN_KIT_ONLINESOFTMAX_H

#include "kernelgen/Builder/KernelBuilder.h"

namespace kernelgen {

class OnlineSoftmax {
public:
  /// For each row. A loop carries it as `Vals`.
  struct State {
    /// Near the greatest score so far, unscaled.
    Val peak;
    /// Of the weights, in a part for each thread; and of the weighted values.
    Val sum, values;

    static State of(const Vals &carried) {
      return {carried[0], carried[1], carried[2]};
    }
    Vals carried() const { return {peak, sum, values}; }
  };

  /// What some of a row's scores come to. It can be stored, and merged with the
  /// others' in any order.
  struct Partial {
    /// A score of this size, after scaling, has the weight 2^lift. It is
    /// finite.
    Val peak;
    Val sum, values;

    static Partial of(const Vals &carried) {
      return {carried[0], carried[1], carried[2]};
    }
    Vals carried() const { return {peak, sum, values}; }
  };

  struct Result {
    /// Zeros for a row that had no score above -inf.
    Val mean;
    /// The natural logarithm of the denominator.
    Val lse;
  };

  /// Scores are multiplied by `scale`, which is above 0. Weights are rounded to
  /// `type` for their product.
  OnlineSoftmax(KernelBuilder &k, Val scale, DataType type);

  State start(const Layout &scores, const Layout &values) const;

  /// Whether several waves hold parts of one row.
  static bool sharesRows(const Layout &scores);

  /// `addProduct(weights, sums)` gives the sums plus the weighted values. Waves
  /// that share rows meet before it. `greatest` saves a call of `greatestOf`.
  State update(const State &before, Val scores,
               llvm::function_ref<Val(Val, Val)> addProduct,
               std::optional<Val> greatest = {}) const;
  /// Among each thread's part of a row.
  static Val greatestOf(Val scores);

  Partial close(const State &state) const;
  static Partial merge(llvm::ArrayRef<Partial> parts);
  /// A sink is a score, already scaled, that joins only the denominator. The
  /// mean is multiplied by `factor`.
  Result finish(const Partial &all, std::optional<Val> sink = {},
                Val factor = 1.0) const;

private:
  KernelBuilder &k;
  Val scale;
  /// The scale for powers of two.
  Val unit;
  DataType type;
  /// A new peak gives its score the weight 2^lift, and stays until a score
  /// passes it by `margin`.
  double lift;
  Val margin;
};

} // namespace kernelgen

#endif // KERNELGEN_KIT_ONLINESOFTMAX_H

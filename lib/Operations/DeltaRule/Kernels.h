//===- Kernels.h - The kernels of the delta rule ----------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_DELTARULE_KERNELS_H
#define KERNELGEN_LIB_OPERATIONS_DELTARULE_KERNELS_H

#include "Batch.h"

namespace kernelgen {

/// The columns of a tile that holds so many.
int64_t coverOf(int64_t width);
inline bool fillsTiles(const DeltaProblem &p) {
  return p.keyDim == coverOf(p.keyDim) && p.valueDim == coverOf(p.valueDim);
}

/// What all of them read and write.
class DeltaBuilder : public KernelBuilder {
protected:
  DeltaBuilder(const Site &site, const DeltaProblem &problem, unsigned waves);

  /// For work down the columns. A thread's rows are neighbours, and waves stand
  /// side by side, each on a `strip` of columns, before they share rows.
  Layout stacked(Point shape, int64_t vector, int64_t strip) const;

  /// One value head of one sequence.
  struct Head {
    Batch::Entry entry;
    Val number;
  };
  /// Of q or k; and of v, z or out.
  Memory keyRows(const Tensor &tensor, const Head &head) const;
  Memory valueRows(const Tensor &tensor, const Head &head) const;
  Memory stateOf(const Head &head, Val slot, Val isWanted,
                 int64_t firstRow = 0) const;

  /// Workgroups take each head of each tile of that height, in the sequences
  /// that run and are longer than `passedOver`.
  void forTile(int64_t height, int64_t passedOver,
               llvm::function_ref<void(const Head &, Val row)> body);

  /// The gates of a tile of tokens, from `row` on. Past the sequence's end both
  /// are 0, which changes no state.
  class Gates {
  public:
    explicit Gates(DeltaBuilder &k);
    /// Logarithms to the base 2: a column, or for each channel from `col` on.
    Val decays(const Head &head, const Layout &layout, Val row, Val col) const;
    Val rates(const Head &head, const Layout &layout, Val row) const;

  private:
    Val columnOf(const Tensor &tensor, const Head &head, const Layout &layout,
                 Val row) const;
    Val zeroPastEnd(Val gates, const Head &head, Val row) const;

    DeltaBuilder &k;
    Tensor g, beta;
    std::optional<Tensor> logRates, biases;
    std::optional<Val> bound;
  };

  /// What follows the rule, on whole rows of its rounded result.
  class GatedNorm {
  public:
    explicit GatedNorm(DeltaBuilder &k);
    /// Its weight times its gate, which need not wait for the result.
    Val gains(const Head &head, const Layout &layout, Val row) const;
    Val operator()(Val rows, Val gains) const;

  private:
    DeltaBuilder &k;
    Tensor z, weight;
    Val eps;
  };

  const DeltaProblem &p;
  const Batch batch;
};

/// Token by token, for every sequence or for all but the prompts. It also
/// zeroes the rows that no sequence runs. A workgroup takes a strip of a head's
/// columns, or with `wholeHeads` all of them.
void buildSteps(const Site &site, const DeltaProblem &problem,
                bool takesPrompts, bool wholeHeads);

/// Prompts, in chunks of that length. The first does all that needs no state,
/// for every chunk at once. The second carries the state over a prompt's
/// chunks.
void buildChunks(const Site &site, const DeltaProblem &problem, int64_t length);
void buildScan(const Site &site, const DeltaProblem &problem, int64_t length);
/// Where a head is split among workgroups, another kernel normalises. The scan
/// always does so, and the steps if a state is large.
bool splitsHeads(const DeltaProblem &problem);
void buildNorm(const Site &site, const DeltaProblem &problem);

/// The tokens of a chunk, or none if the matrix unit cannot take the problem.
std::optional<int64_t> chunkLength(const DeltaProblem &problem,
                                   const Architecture &arch);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_DELTARULE_KERNELS_H

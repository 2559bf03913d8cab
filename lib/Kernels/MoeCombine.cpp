//===- MoeCombine.cpp - Bringing a token's slots together -----------------===//

#include "Kernels.h"

#include "kernelgen/Support/Math.h"

#include <bit>

namespace kernelgen {
namespace {

constexpr int64_t vector = 8;
constexpr int64_t mostThreads = 256;

/// Gives each workgroup a piece of one token's row, a vector to a thread.
struct RowBuilder : KernelBuilder {
  RowBuilder(mlir::ModuleOp module, llvm::StringRef name, const MoeProblem &p)
      : KernelBuilder(module, name, wavesFor(module, p.hidden)),
        layout(coalesced({1, threads() * vector}, vector)),
        token(blockId(0).to(DataType::I64)),
        col(blockId(1) * (threads() * vector)),
        hints{.rowsInside = true,
              .colsInside = p.hidden % (threads() * vector) == 0} {
    setGrid({tokens, divideUp(p.hidden, threads() * vector)});
    out = tensor("out", p.type, {tokens, p.hidden})
              .view(token * p.hidden, 1, p.hidden, 0);
  }

  static unsigned wavesFor(mlir::ModuleOp module, int64_t cols) {
    int64_t threads = std::bit_ceil<uint64_t>(cols / vector);
    return divideUp(std::min(threads, mostThreads),
                    kg::targetOf(module).arch().waveSize);
  }

  Val zeros() { return constant(DataType::F32, 0).broadcast(layout); }
  void write(Val tile) const { out->store(tile, 0, col, hints); }

  Expr tokens = Expr::named("tokens");
  Layout layout;
  Val token, col;
  Hints hints;
  std::optional<Memory> out;
};

} // namespace

void buildMoeCombine(mlir::ModuleOp module, llvm::StringRef name,
                     const MoeProblem &p) {
  RowBuilder k(module, name, p);
  int64_t count = p.slotsPerToken();
  Memory ids = slotExperts(k, p).view(k.token * count, 1, count, 0);
  Memory slots =
      k.tensor("slot_out", p.type, {k.tokens * count, p.hidden})
          .view(k.token * (count * p.hidden), count, p.hidden, p.hidden);

  // A fixed order of summing gives the same bits on every run. Stage 2 wrote
  // nothing for a slot without an expert, so that reads as out of bounds.
  Val sum = k.zeros();
  for (int64_t choice = 0; choice < count; ++choice) {
    Val routed = inRange(ids.loadNumber(0, choice, inside), p.heldExperts());
    Val row = select(routed, k.constant(DataType::I32, choice), -1)
                  .broadcast(k.layout.collapsed(Col));
    Hints hints{.colsInside = k.hints.colsInside, .nontemporal = true};
    sum = sum + slots.load(k.layout, row, k.col, hints).to(DataType::F32);
  }
  k.write(sum);
}

void buildMoeClear(mlir::ModuleOp module, llvm::StringRef name,
                   const MoeProblem &p) {
  RowBuilder k(module, name, p);
  k.write(k.zeros());
}

} // namespace kernelgen

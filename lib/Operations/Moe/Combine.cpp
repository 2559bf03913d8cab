//===- Combine.cpp - Bringing a token's picks together --------------------===//

#include "Kernels.h"

#include "kernelgen/Kit/Rows.h"
#include "kernelgen/Support/Math.h"

#include <bit>

namespace kernelgen {
namespace {

constexpr int64_t vector = 8;
constexpr int64_t mostThreads = 256;

/// Gives each workgroup one chunk of one token's row.
struct ChunkBuilder : RowBuilder {
  ChunkBuilder(const Site &site, int64_t cols)
      : RowBuilder(site, Expr::named("tokens"), coverOf(site, cols)),
        chunk{coalesced(cover.chunk, vector), blockId(1) * cover.chunk[Col],
              cols % cover.chunk[Col] == 0, /*isLast=*/true},
        out(rowsOf(tensor("out"))) {
    setGrid({Expr::named("tokens"), divideUp(cols, cover.chunk[Col])});
  }

  static RowCover coverOf(const Site &site, int64_t cols) {
    int64_t threads =
        std::clamp<int64_t>(std::bit_ceil<uint64_t>(cols / vector),
                            site.arch().waveSize, mostThreads);
    return {cols, vector, {1, threads * vector}};
  }

  Val zeros() { return constant(DataType::F32, 0).broadcast(chunk.layout); }

  Chunk chunk;
  Memory out;
};

} // namespace

void buildMoeCombine(const Site &site, const MoeProblem &p) {
  ChunkBuilder k(site, p.hidden);
  int64_t count = p.picksPerToken();
  Val token = k.blockId(0).to(DataType::I64);
  Memory ids = pickExperts(k, p).view(token * count, 1, count, 0);
  Memory picks =
      k.tensor("pick_out", p.type, {Expr::named("tokens") * count, p.hidden})
          .view(token * (count * p.hidden), count, p.hidden, p.hidden);

  // A fixed order of summing gives the same bits on every run. Stage 2 wrote
  // nothing for a pick without an expert, so that reads as out of bounds.
  Val sum = k.zeros();
  for (int64_t choice = 0; choice < count; ++choice) {
    Val routed = inRange(ids.loadNumber(0, choice, inside), p.heldExperts());
    Val row = select(routed, k.constant(DataType::I32, choice), -1)
                  .broadcast(k.chunk.layout.collapsed(Col));
    Hints hints{.colsInside = k.chunk.isWhole, .nontemporal = true};
    sum = sum +
          picks.load(k.chunk.layout, row, k.chunk.col, hints).to(DataType::F32);
  }
  k.chunk.store(k.out, sum);
}

void combineColumns(KernelBuilder &k, const MoeProblem &p, const Tensor &picks,
                    int64_t parts, Val col, int64_t width) {
  constexpr int64_t mostInFlight = 16;
  int64_t terms = p.picksPerToken() * parts;
  int64_t inFlight = divideUp(terms, divideUp(terms, mostInFlight));
  int64_t height =
      std::clamp<int64_t>(k.threads() * vector / width, 1, decodeRows);
  Layout layout = k.coalesced({height, width}, vector);
  Val tokens = k.size(Expr::named("tokens"), decodeRows);
  Memory ids =
      pickExperts(k, p, /*isUnsorted=*/true).matrix(tokens, p.picksPerToken());
  auto rowsOfTerm = [&](Val term) {
    return picks.view(term.to(DataType::I64) * p.hidden,
                      select(term < terms, tokens, 0), p.hidden,
                      terms * p.hidden);
  };
  Memory out = k.tensor("out").matrix(tokens, p.hidden);

  k.loop(0, tokens, height, [&](Val row) {
    // What no expert wrote is read too, so that no load waits for another.
    auto add = [&](Val first, const Vals &sums) -> Vals {
      Val sum = sums[0];
      for (int64_t i = 0; i < inFlight; ++i) {
        Val id = ids.load(layout.collapsed(Col), row, (first + i) / parts);
        Val term = rowsOfTerm(first + i).load(layout, row, col);
        sum = sum + select(id >= 0, term.to(DataType::F32), 0.0);
      }
      return {sum};
    };
    Val zeros = k.constant(DataType::F32, 0).broadcast(layout);
    out.store(k.loop(0, terms, inFlight, {zeros}, add)[0], row, col);
  });
}

void buildMoeClear(const Site &site, const MoeProblem &p) {
  ChunkBuilder k(site, p.hidden);
  k.chunk.store(k.out, k.zeros());
}

} // namespace kernelgen

//===- Scan.cpp - Carrying a state over a prompt's chunks -----------------===//

#include "Chunked.h"

#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

using enum DataType;

/// Narrow waves that stage the next chunk in their registers have few left.
bool lacksRegisters(const Architecture &arch) {
  return arch.staging == Staging::Registers && arch.waveSize == 32;
}

/// In shared memory. Some of that is kept for the result on its way out, and
/// for padding.
int64_t stepsThatFit(const DeltaProblem &p, int64_t length,
                     const Architecture &arch) {
  int64_t cols = 3 * coverOf(p.keyDim) + length + scanCols;
  return arch.sharedBytes * 3 / 4 / (length * cols * bytesOf(p.type));
}

/// Everything is transposed here, so that the state is the left operand of its
/// products, and stays in the registers that sum it.
class ScanBuilder : public ChunkedBuilder {
public:
  ScanBuilder(const Site &site, const DeltaProblem &problem, int64_t length)
      : ChunkedBuilder(site, problem, length, scanCols), v(tensor("v")),
        out(tensor("out")), scale(scalar("scale")),
        piece(lacksRegisters(site.arch()) ? std::min<int64_t>(depth, 64)
                                          : depth),
        stateLayout(sumsOf({scanCols, piece})),
        layout(sumsOf({scanCols, length})) {
    int64_t parts = divideUp(p.valueDim, scanCols);
    setGrid({Expr::named("batch") * (p.valueHeads * parts)});
    Val item = blockId(0) / parts;
    Head head{batch.at(item / p.valueHeads), item % p.valueHeads};
    when(head.entry.runs & (head.entry.tokens.count > mostDecodeTokens),
         [&] { addPrompt(head, blockId(0) % parts * scanCols); });
  }

private:
  /// A chunk's tiles: those that all share, and then each piece's.
  enum Common : uint8_t { Scores, Values, Fades, CommonTiles };
  enum OfPiece : uint8_t { Keys, Queries, LateKeys, PieceTiles };

  void addPrompt(const Head &head, Val col) {
    const Batch::Entry &entry = head.entry;
    Vals state;
    for (int64_t row = 0; row < depth; row += piece)
      state.push_back(stateOf(head, entry.slot, entry.resumes)
                          .load(stateLayout.transposed(), row, col)
                          .transpose());
    // If there might be none, the first state would stay in registers too.
    Val chunks = max((entry.tokens.count + (length - 1)) / length, 1);
    state = stream(
        chunks,
        std::clamp<int64_t>(stepsThatFit(p, length, target().arch()), 1, 2),
        /*ragged=*/false, state,
        [&](Val chunk) { return fetch(head, chunk, col); },
        [&](Val chunk, const Memories &tiles, const Vals &before) {
          return addChunk(tiles, before, [&](Val result) {
            valueRows(out, head).store(result, chunk * length, col);
          });
        });
    // With views of their own, runs of rows share a few offsets. All of those
    // that loaded the state would stay in registers throughout.
    int64_t run = stateLayout.part({scanCols, 16}) ? 16 : 32;
    for (int64_t row = 0; row < p.keyDim; row += run)
      stateOf(head, entry.slot, entry.runs, row)
          .store(state[row / piece]
                     .extract({0, row % piece}, {scanCols, run})
                     .transpose(),
                 0, col);
  }

  Memories fetch(const Head &head, Val chunk, Val col) {
    Memory rows = rowsOf(head, chunk * length);
    Hints whole{.colsInside = true};
    // A copy engine takes a row of fades for each wave, though fewer are
    // wanted.
    Memories tiles{
        rows.fetch({length, length}, 0, scores, whole),
        valueRows(v, head).fetch({length, scanCols}, chunk * length, col,
                                 {.colsInside = p.valueDim % scanCols == 0}),
        fadesOf(head).fetch({waves(), fadeWidth}, chunk * fadeRows, 0, whole)};
    for (int64_t first = 0; first < depth; first += piece) {
      for (auto [tensor, part] : {std::pair(&k, keys), {&q, queries}})
        tiles.push_back(
            copiesKeys
                ? rows.fetch({length, piece}, 0, part + first, whole)
                : keyRows(*tensor, head)
                      .fetch({length, piece}, chunk * length, first, whole));
      tiles.push_back(rows.fetch({length, piece}, 0, lateKeys + first, whole));
    }
    return tiles;
  }

  /// Where products run beside the lanes, each step here has one to wait for
  /// and another that keeps the matrix unit busy.
  Vals addChunk(const Memories &tiles, Vals state,
                llvm::function_ref<void(Val)> write) {
    auto tileOf = [&](size_t index, OfPiece kind) {
      return tiles[CommonTiles + index * PieceTiles + kind];
    };
    auto faded = [&](Val sums, FadeRow row) {
      return copiesKeys ? sums
                        : sums * tiles[Fades].load(layout.collapsed(Row), +row,
                                                   0, inside);
    };
    Val recalled = zeros(layout), seen = zeros(layout), values;
    for (auto [index, part] : llvm::enumerate(state)) {
      Val rounded = part.roundNumbersTo(p.type);
      recalled = multiply(rounded, tileOf(index, Keys), recalled);
      if (index + 1 == state.size())
        values = tiles[Values].transpose().load(layout, 0, 0, inside);
      seen = multiply(rounded, tileOf(index, Queries), seen);
    }
    Val errors = (values.to(F32) - faded(recalled, OfKeys)).to(p.type);
    Val result = multiply(errors, tiles[Scores], faded(seen, OfQueries));

    Layout line = stateLayout.collapsed(Row);
    for (auto [index, part] : llvm::enumerate(state)) {
      Val fade =
          p.channelDecay
              ? tiles[Fades].load(line, 0, index * piece, inside)
              : tiles[Fades].load(line.collapsed(Col), +OfState, 0, inside);
      part = multiply(errors, tileOf(index, LateKeys).transpose(), part * fade);
    }
    result = (result * scale).to(p.type).transpose();
    // Warpgroups can store a transpose as it is, with more addresses.
    write(target().arch().atoms.front().isWarpgroup() && fillsTiles(p)
              ? result
              : result.convert(coalesced({length, scanCols}, 8)));
    return state;
  }

  Tensor v, out;
  Val scale;
  /// The rows of the state that are an operand at once.
  int64_t piece;
  Layout stateLayout, layout;
};

} // namespace

std::optional<int64_t> chunkLength(const DeltaProblem &problem,
                                   const Architecture &arch) {
  // A wave holds its part of the state twice: as sums, and as an operand.
  if (problem.keyDim > 128)
    return std::nullopt;
  if (lacksRegisters(arch))
    return 16;
  return stepsThatFit(problem, 64, arch) >= 2 ? 64 : 32;
}

void buildScan(const Site &site, const DeltaProblem &problem, int64_t length) {
  ScanBuilder(site, problem, length);
}

} // namespace kernelgen

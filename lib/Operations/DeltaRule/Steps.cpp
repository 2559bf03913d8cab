//===- Steps.cpp - The delta rule, token by token -------------------------===//
//
// A workgroup holds one head's state in its registers, so it reads that once
// and writes it once.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"

#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

using enum DataType;

/// In numbers of the state.
constexpr int64_t cacheLine = 32;

class StepsBuilder : public DeltaBuilder {
public:
  StepsBuilder(const Site &site, const DeltaProblem &problem, bool takesPrompts)
      : DeltaBuilder(site, problem, site.wavesOf(threadsFor(problem))),
        layout(stacked(partOf(p), 4, cacheLine)), q(tensor("q")),
        k(tensor("k")), v(tensor("v")), out(tensor("out")),
        scale(scalar("scale")), gates(*this) {
    if (p.norm && !splitsHeads(p))
      norm.emplace(*this);
    setGrid({(Expr::named("batch") + 1) * p.valueHeads,
             divideUp(p.valueDim, layout.shape()[Col])});
    col = splitsHeads(p) ? blockId(1) * layout.shape()[Col] : 0;
    Val number = blockId(0) % p.valueHeads;
    auto run = [&](const Batch::Entry &entry) {
      if (takesPrompts)
        return addSequence({entry, number});
      when(entry.tokens.count <= mostDecodeTokens,
           [&] { addSequence({entry, number}); });
    };
    batch.visit(blockId(0) / p.valueHeads, run, [&](const Sequence &tokens) {
      loop(0, tokens.count, layout.shape()[Row], [&](Val row) {
        tokens.headOf(out, number, p.valueDim)
            .store(constant(F32, 0).broadcast(layout), row, col);
      });
    });
  }

  /// Of a head's state, for one workgroup.
  static Point partOf(const DeltaProblem &p) {
    constexpr int64_t mostWords = 1 << 14;
    int64_t rows = coverOf(p.keyDim);
    return {rows, std::min(coverOf(p.valueDim), mostWords / rows)};
  }

private:
  static int64_t threadsFor(const DeltaProblem &p) {
    auto [rows, cols] = partOf(p);
    return std::clamp<int64_t>(rows * cols / 32, 64, 256);
  }

  void addSequence(const Head &head) {
    const Batch::Entry &entry = head.entry;
    Hints once{.colsInside = p.valueDim % layout.shape()[Col] == 0,
               .nontemporal = true};
    auto step = [&](Val token, const Vals &before) -> Vals {
      Val state = addToken(head, token, before[0]);
      if (p.slots.keepStates)
        stateOf(head, batch.slotAfter(entry, token), entry.runs)
            .store(state, 0, col, once);
      return {state};
    };
    Val first =
        stateOf(head, entry.slot, entry.resumes).load(layout, 0, col, once);
    Val last = loop(0, entry.tokens.count, 1, {first}, step)[0];
    if (!p.slots.keepStates)
      stateOf(head, entry.slot, entry.runs).store(last, 0, col, once);
  }

  /// q is taken against the state before the update, and against the update
  /// itself, so that neither sum over the waves waits for the other.
  Val addToken(const Head &head, Val token, Val state) {
    auto load = [&](const Tensor &tensor, const Layout &as) {
      return keyRows(tensor, head)
          .load(as, token, 0, {.rowsInside = true})
          .to(F32);
    };
    // Each wave holds all of these, and sums them alone.
    int64_t depth = layout.shape()[Row];
    Layout line = coalesced(
        {1, depth}, std::max<int64_t>(depth / target().arch().waveSize, 1));
    Val wholeQ = load(q, line), wholeK = load(k, line);
    auto factorOf = [&](Val row) {
      return p.l2norm ? ((row * row).sum(Col) + l2normEps).rsqrt() : Val(1.0);
    };
    Val qFactor = factorOf(wholeQ) * scale, kFactor = factorOf(wholeK);
    Val overlap = (wholeQ * wholeK).sum(Col) * kFactor;

    Layout across = layout.collapsed(Col).transposed();
    Val query = load(q, across).transpose();
    Val key = load(k, across).transpose() * kFactor;
    Val value =
        valueRows(v, head)
            .load(layout.collapsed(Row), token, col, {.rowsInside = true})
            .to(F32);
    state =
        state * gates.decays(head, across, token, 0).flushingExp2().transpose();
    Val seen = (state * query).sum(Row);
    Val change =
        (value - (state * key).sum(Row)) * gates.rates(head, across, token);
    Val result = fma(change, overlap, seen) * qFactor;
    valueRows(out, head).store(norm ? (*norm)(result.to(p.type), head, token)
                                    : result,
                               token, col, {.rowsInside = true});
    return fma(key.broadcast(layout), change, state);
  }

  Layout layout;
  Tensor q, k, v, out;
  Val scale, col;
  Gates gates;
  std::optional<GatedNorm> norm;
};

class NormBuilder : public DeltaBuilder {
public:
  NormBuilder(const Site &site, const DeltaProblem &problem)
      : DeltaBuilder(site, problem, site.wavesOf(256)) {
    constexpr int64_t height = 32;
    Tensor out = tensor("out");
    GatedNorm norm(*this);
    Layout layout = coalesced({height, coverOf(p.valueDim)}, 8);
    forTile(height, splitsHeads(p) ? 0 : mostDecodeTokens,
            [&](const Head &head, Val row) {
              Memory rows = valueRows(out, head);
              rows.store(norm(rows.load(layout, row, 0), head, row), row, 0);
            });
  }
};

} // namespace

bool splitsHeads(const DeltaProblem &problem) {
  return StepsBuilder::partOf(problem)[Col] < problem.valueDim;
}

void buildNorm(const Site &site, const DeltaProblem &problem) {
  NormBuilder(site, problem);
}

void buildSteps(const Site &site, const DeltaProblem &problem,
                bool takesPrompts) {
  StepsBuilder(site, problem, takesPrompts);
}

} // namespace kernelgen

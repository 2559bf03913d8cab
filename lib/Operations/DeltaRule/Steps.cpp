//===- Steps.cpp - The delta rule, token by token -------------------------===//
//
// A wave holds some columns of one head's state in its registers, so it reads
// them once, writes them once, and needs no other wave's sums. Only the norm
// wants a whole head in one workgroup.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"

#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

using enum DataType;

/// The neighbours that a thread has, along a row and down a column.
constexpr int64_t vector = 4;

/// Of the part of a head's state that one workgroup takes.
Layout partOf(const DeltaProblem &p, const Architecture &arch,
              bool wholeHeads) {
  constexpr int64_t mostThreadRows = 16, cacheLine = 32, simds = 4;
  /// For 64 words of the state, with their queries and keys.
  constexpr int64_t threadRegisters = 160;
  Point shape{coverOf(p.keyDim), cacheLine}, held{1, 1};
  if (wholeHeads)
    shape[Col] = coverOf(p.valueDim);
  int64_t lanesDown = std::max<int64_t>(shape[Row] / mostThreadRows, 8);
  Layout layout;
  auto grow = [&](TileBits &bits, Axis axis, int64_t factor) {
    for (; factor > 1; factor /= 2, held[axis] *= 2)
      bits.push_back({axis, log2Of(held[axis])});
  };
  grow(layout.registers, Col, vector);
  grow(layout.registers, Row, vector);
  grow(layout.lanes, Col, arch.waveSize / lanesDown);
  grow(layout.lanes, Row, lanesDown);
  grow(layout.registers, Row, shape[Row] / held[Row]);
  // While one workgroup computes, another on its unit must be loading. Where
  // two would not fit, half as many waves hold the queries and keys, if
  // they need no registers for decays or bounds.
  int64_t waves = shape[Col] / held[Col];
  if (2 * waves * threadRegisters > simds * arch.registersPerSimd &&
      !p.channelDecay && fillsTiles(p))
    grow(layout.registers, Col, 2);
  grow(layout.waves, Col, shape[Col] / held[Col]);
  return layout;
}

class StepsBuilder : public DeltaBuilder {
public:
  StepsBuilder(const Site &site, const DeltaProblem &problem,
               const Layout &layout, bool takesPrompts)
      : DeltaBuilder(site, problem, 1 << layout.waves.size()), layout(layout),
        q(tensor("q")), k(tensor("k")), v(tensor("v")), out(tensor("out")),
        scale(scalar("scale")), gates(*this) {
    if (p.norm && !splitsHeads(p))
      norm.emplace(*this);
    // A head's parts share rows of memory, so they run side by side.
    int64_t parts = divideUp(p.valueDim, layout.shape()[Col]);
    setGrid({(Expr::named("batch") + 1) * (p.valueHeads * parts)});
    col = parts > 1 ? blockId(0) % parts * layout.shape()[Col] : 0;
    Val item = blockId(0) / parts, number = item % p.valueHeads;
    auto run = [&](const Batch::Entry &entry) {
      if (takesPrompts)
        return addSequence({entry, number});
      when(entry.tokens.count <= mostDecodeTokens,
           [&] { addSequence({entry, number}); });
    };
    batch.visit(item / p.valueHeads, run, [&](const Sequence &tokens) {
      int64_t cols = layout.shape()[Col];
      Layout few = coalesced({divideUp(threads(), cols), cols}, 1);
      loop(0, tokens.count, few.shape()[Row], [&](Val row) {
        tokens.headOf(out, number, p.valueDim)
            .store(constant(F32, 0).broadcast(few), row, col);
      });
    });
  }

private:
  void addSequence(const Head &head) {
    const Batch::Entry &entry = head.entry;
    Hints once{.colsInside = p.valueDim % layout.shape()[Col] == 0,
               .nontemporal = true};
    // Loads ahead, and views for runs of rows, take scalar registers. AMD's
    // descriptors leave none to spare, and make both needless.
    bool hasPointers = target().arch().vendor != Vendor::Amd;
    // Runs need none of the addresses that loaded the state, which would stay
    // in registers throughout.
    int64_t run = hasPointers ? vector << llvm::count_if(
                                    layout.lanes,
                                    [](TileBit bit) { return bit.axis == Row; })
                              : layout.shape()[Row];
    auto keep = [&](Val state, Val slot) {
      for (int64_t row = 0; row < p.keyDim; row += run)
        stateOf(head, slot, entry.runs, row)
            .store(state.extract({row, 0}, {run, layout.shape()[Col]}), 0, col,
                   once);
    };
    // It carries the state, and then any inputs that were asked for a step
    // ahead. The first token's are thus on their way together with the state.
    auto step = [&](Val token, const Vals &carried) {
      Vals inputs = hasPointers ? Vals(carried.begin() + 1, carried.end())
                                : inputsOf(head, token);
      Vals next{addToken(head, token, inputs, carried[0])};
      if (p.slots.keepStates)
        keep(next[0], batch.slotAfter(entry, token));
      if (hasPointers)
        next.append(when(token + 1 < entry.tokens.count, inputs,
                         [&] { return inputsOf(head, token + 1); }));
      return next;
    };
    Vals carried{
        stateOf(head, entry.slot, entry.resumes).load(layout, 0, col, once)};
    if (hasPointers)
      carried.append(inputsOf(head, constant(I32, 0)));
    Val last = loop(0, entry.tokens.count, 1, carried, step)[0];
    if (!p.slots.keepStates)
      keep(last, entry.slot);
  }

  Val rowOf(const Tensor &tensor, const Head &head, Val token,
            const Layout &as) const {
    return keyRows(tensor, head)
        .load(as, token, 0, {.rowsInside = true})
        .to(F32);
  }
  Layout across() const { return layout.collapsed(Col).transposed(); }

  /// All that a token needs from memory.
  enum Input : uint8_t { Decay, Rate, Value, QFactor, KFactor, Overlap, Gains };
  Vals inputsOf(const Head &head, Val token) {
    // Each wave holds the whole of q and k, and sums them alone.
    int64_t depth = layout.shape()[Row];
    Layout line = coalesced(
        {1, depth}, std::max<int64_t>(depth / target().arch().waveSize, 1));
    Val query = rowOf(q, head, token, line), key = rowOf(k, head, token, line);
    Val value =
        valueRows(v, head)
            .load(layout.collapsed(Row), token, col, {.rowsInside = true})
            .to(F32);
    Val gains = norm ? norm->gains(head, value.layout(), token) : Val();
    auto factorOf = [&](Val row) {
      return p.l2norm ? ((row * row).sum(Col) + l2normEps).rsqrt()
                      : constant(F32, 1);
    };
    Vals inputs{gates.decays(head, across(), token, 0).flushingExp2(),
                gates.rates(head, across(), token),
                value,
                factorOf(query) * scale,
                factorOf(key),
                (query * key).sum(Col)};
    if (norm)
      inputs.push_back(gains);
    return inputs;
  }

  /// q is taken against the state before the update, and against the update
  /// itself, so that neither sum waits for the other.
  Val addToken(const Head &head, Val token, const Vals &given, Val state) {
    Val query = rowOf(q, head, token, across()).transpose(),
        key = rowOf(k, head, token, across()).transpose();
    state = state * given[Decay].transpose();
    Val seen = (state * query).sum(Row), recalled = (state * key).sum(Row);
    // This is for k as it was given.
    Val change = (given[Value] - recalled * given[KFactor]) *
                 (given[Rate] * given[KFactor]);
    Val result = fma(change, given[Overlap], seen) * given[QFactor];
    valueRows(out, head).store(norm ? (*norm)(result.to(p.type), given[Gains])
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
              Val result = rows.load(layout, row, 0);
              rows.store(norm(result, norm.gains(head, layout, row)), row, 0);
            });
  }
};

} // namespace

bool splitsHeads(const DeltaProblem &problem) {
  constexpr int64_t mostWords = 1 << 14;
  return coverOf(problem.keyDim) * coverOf(problem.valueDim) > mostWords;
}

void buildNorm(const Site &site, const DeltaProblem &problem) {
  NormBuilder(site, problem);
}

void buildSteps(const Site &site, const DeltaProblem &problem,
                bool takesPrompts, bool wholeHeads) {
  StepsBuilder(site, problem, partOf(problem, site.arch(), wholeHeads),
               takesPrompts);
}

} // namespace kernelgen
